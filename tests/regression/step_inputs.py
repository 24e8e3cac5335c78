"""The fixed inputs of the result-version cases. No step runs to produce them, so changes cannot cascade."""

import shutil
from itertools import product
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

from tests.regression.archives import read_scp
from tests.regression.commands import write_lines
from tests.regression.corpus_layouts import write_corpus_layouts
from tests.regression.released_cases import unpack_fixtures


def read_rows(path):
    return [line.split() for line in path.read_text().splitlines()]


def write_packed_audio(root, split):
    """Write the layout of `sv pack-audio`: an ark of 16-bit WAV entries, wav.scp and utt2num_samples."""
    directory, locations, lengths = root / "packed" / split, [], []
    directory.mkdir(parents=True)
    shutil.copyfile(root / "data" / split / "utt2spk", directory / "utt2spk")
    with (directory / "wav.ark").open("wb") as ark:
        for key, source in read_rows(root / "data" / split / "wav.scp"):
            samples, sample_rate = soundfile.read(root / source, dtype="int16")
            soundfile.write(root / "entry.wav", samples, sample_rate, "PCM_16")
            ark.write(f"{key} ".encode())
            locations.append(f"{key} packed/{split}/wav.ark:{ark.tell()}")
            lengths.append(f"{key} {len(samples)}")
            ark.write((root / "entry.wav").read_bytes())
    write_lines(directory / "wav.scp", locations)
    write_lines(directory / "utt2num_samples", lengths)


def write_microphone_study(directory):
    """Write the layout of `sv split-arrays`, and scores whose noise increases with the microphone index."""
    random, scores = np.random.RandomState(0), []
    arrays = [f"s{speaker}-{index}" for speaker, index in product(range(4), range(3))]
    trials = [(first, second, int(first[:2] == second[:2])) for first, second in product(arrays[::3], arrays)]
    write_lines(directory / "array-trials", (f"{first} {second} {label}" for first, second, label in trials))
    write_lines(directory / "utt2spk", (f"{array}-{index} {array[:2]}" for array, index in product(arrays, range(3))))
    for index in range(3):
        rows = [(f"{first}-{index} {second}-{index}", label) for first, second, label in trials]
        write_lines(directory / f"trials-{index}", (f"{pair} {label}" for pair, label in rows))
        scores += [f"{pair} {label + random.normal(0, 0.4 + index**2 / 2):.5f}" for pair, label in rows]
    write_lines(directory / "scores", scores)


def write_triphone_contexts(root):
    """Give each utterance seeded random phone contexts. The fixture's are all silence, which allows no tree split."""
    random, alignments, shape = np.random.RandomState(0), {}, (5, 5, 5, 3)  # left, center, right, state
    for key, triphones in read_scp(root / "alignments/triphones/triphones.scp").items():
        _, center, _, state = np.unravel_index(triphones, shape)
        left, right = random.randint(2, 5, 2)
        alignments[key] = np.ravel_multi_index((left, center, right, state), shape).astype(np.int32)
    directory = root / "alignments/contexts"
    directory.mkdir()
    kaldiio.save_ark(str(directory / "triphones.ark"), alignments, scp=str(directory / "triphones.scp"))


def write_prompted_corpus(root):
    for name in ("wav.scp", "utt2spk", "text", "spk2gender"):
        rows = read_rows(root / "data/eval" / name) + read_rows(root / "data/train" / name)
        write_lines(root / "data/all" / name, map(" ".join, rows))


def write_silent_corpus(root):
    """Write data/with-silence: the evaluation set and one silent recording."""
    soundfile.write(root / "silence.wav", np.zeros(8000), 8000, "PCM_16")
    for name, line in {"wav.scp": "e3/silence silence.wav", "utt2spk": "e3/silence e3"}.items():
        write_lines(root / "data/with-silence" / name, [*map(" ".join, read_rows(root / "data/eval" / name)), line])


def write_condition_tables(root):
    """Write the tables that `sv extract` adds to the embeddings, with seeded random values."""
    random, keys = np.random.RandomState(0), [key for key, _ in read_rows(root / "data/eval/utt2spk")]
    write_lines(root / "conditions/utt2dur", (f"{key} {random.uniform(1, 8):.2f}" for key in keys))
    write_lines(root / "conditions/utt2bandwidth", (f"{key} {random.choice([4000, 8000])}" for key in keys))


def write_step_inputs():
    """Fill the current directory, because the fixtures' scp files hold relative paths."""
    root = Path.cwd()
    unpack_fixtures(root)
    for split in ("train", "eval"):
        write_packed_audio(root, split)
    write_microphone_study(root / "study")
    write_triphone_contexts(root)
    write_prompted_corpus(root)
    write_condition_tables(root)
    write_silent_corpus(root)
    write_lines(root / "speakers", ["e0", "e2"])
    write_lines(root / "array-trials", ["e0/0.wav e0/0.wav 1", "e0/0.wav e1/0.wav 0"])
    write_corpus_layouts(root / "corpora", root / "audio/eval/e0/0/0.wav")
