"""Stands in for the step make-features in the rsr2015 benchmark: random frames with words, speakers and sessions."""

import zlib

import numpy as np

from sv.files.ark import write_entry
from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputDir
from sv.stages.features import FeatureSettings

SOUNDS, SOUNDS_IN_A_WORD, RANK = 128, 12, 30
WORD_FRAMES, PAUSE_FRAMES = (35, 55), (5, 25)  # which make 39 hours of the whole of part III


def main(data_dir: Input, out_dir: OutputDir, settings: FeatureSettings) -> None:
    data, rng, shape = DataDir.read(data_dir), np.random.default_rng(0), (SOUNDS, settings.dim)
    centres, subspaces = 0.45 * rng.standard_normal(shape), 0.03 * rng.standard_normal((2, *shape, RANK))
    centres[:, 0] = np.where(np.arange(SOUNDS) < SOUNDS_IN_A_WORD, -3, 1)  # The first sounds are silence.
    words = {str(digit): rng.integers(SOUNDS_IN_A_WORD, SOUNDS, SOUNDS_IN_A_WORD) for digit in range(10)}

    def offset(name: str, subspace: np.ndarray) -> np.ndarray:
        return subspace @ np.random.default_rng(zlib.crc32(name.encode())).standard_normal(RANK)

    def pause() -> np.ndarray:
        return rng.integers(SOUNDS_IN_A_WORD, size=rng.integers(*PAUSE_FRAMES))

    places, session, path = {}, "", out_dir.absolute() / "feats.ark"
    with path.open("wb") as ark:
        for key in sorted(key for key in data.utt2spk if "@" not in key):
            if key[:7] != session:
                session = key[:7]
                means = (centres + offset(key[:4], subspaces[0]) + offset(session, subspaces[1])).astype(np.float32)
            sounds = [pause()]
            for word in data.tables["text"][key].split():
                along = np.linspace(0, SOUNDS_IN_A_WORD, rng.integers(*WORD_FRAMES), endpoint=False, dtype=int)
                sounds += [words[word][along], pause()]
            frames = means[np.concatenate(sounds)]
            places[key] = f"{path}:{write_entry(ark, key, frames + rng.standard_normal(frames.shape, np.float32))}"
    data.with_frames({"feats.scp": {key: places[key.partition("@")[0]] for key in data.utt2spk}}).write(out_dir)
