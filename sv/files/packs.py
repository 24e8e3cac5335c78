"""Random access to packed audio: a data dir whose wav.scp points into archives of 16-bit WAV."""

from pathlib import Path

import numpy as np

from sv.errors import UserError
from sv.files import audio
from sv.files.ark import find_ark, split_location
from sv.files.datadir import DataDir
from sv.files.decoding import WAV_HEADER_BYTES
from sv.files.tables import read_table

LENGTHS = "utt2num_samples"


class Pack:
    """The index is held in arrays, which forked loaders share without copying."""

    def __init__(self, folder: Path, rate: int, utt2spk: Path | None = None) -> None:
        """`utt2spk` chooses utterances, and gives them other speakers."""
        data = DataDir.read(folder)
        speakers = read_table(utt2spk, single=True) if utt2spk else data.utt2spk
        if not speakers or not speakers.keys() <= data.utt2spk.keys():
            raise UserError(f"{utt2spk} must label utterances of {folder}, whose ids look like {min(data.utt2spk)}")
        if LENGTHS not in data.tables:
            raise UserError(f"{folder} is not packed; make it with sv pack-audio or sv pack-sounds")
        ids = sorted(speakers)
        sources = [data.tables["wav.scp"][key] for key in ids]
        if (found := audio.load(sources[0], folder)[1]) != rate:
            raise UserError(f"{folder} was packed at {found} Hz; pack it with sample_frequency={rate}")
        places, offsets = zip(*map(split_location, sources), strict=True)
        arks, self._ark_of = np.unique(places, return_inverse=True)
        self._arks = [find_ark(name, folder) for name in arks]
        self._offsets = np.array(offsets) + WAV_HEADER_BYTES
        self.lengths = np.array([int(data.tables[LENGTHS][key]) for key in ids])
        names, self.speakers = np.unique([speakers[key] for key in ids], return_inverse=True)
        self.speaker_names: list[str] = names.tolist()

    def read(self, index: int, start: int, count: int) -> np.ndarray:
        ark = self._arks[self._ark_of[index]]
        samples = np.fromfile(ark, "<i2", count, offset=self._offsets[index] + 2 * start)
        if len(samples) < count:
            raise UserError(f"{ark} is cut short; pack it again")
        return samples.astype(np.float32)
