"""Kaldi's per-frame tables in binary archives: alignments (integer vectors) and posteriors.

Both are runs of five-byte records: a 4, and then a 32-bit number.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sv.errors import UserError
from sv.files.ark import find_ark, split_location
from sv.files.tables import read_table, read_text

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SIZE_FILE = "num_senones"
MAX_SENONES = 100_000
_RECORD = np.dtype([("size", "u1"), ("value", "<i4")])


def encode_alignment(labels: np.ndarray) -> bytes:
    return _encode(np.append(len(labels), labels))


def encode_posteriors(posteriors: "csr_array") -> bytes:
    """The number of frames, and for each its number of pairs, and the pairs of index and probability."""
    frames, sizes = posteriors.shape[0], np.diff(posteriors.indptr)
    values = np.empty(1 + frames + 2 * posteriors.nnz, np.int32)
    pairs = 2 + np.repeat(np.arange(frames), sizes) + 2 * np.arange(posteriors.nnz)
    values[0], values[1 + np.arange(frames) + 2 * posteriors.indptr[:-1]] = frames, sizes
    values[pairs], values[pairs + 1] = posteriors.indices, posteriors.data.astype("<f4").view("<i4")
    return _encode(values)


class FrameTable:
    """An scp file, or a folder that holds one of this name."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path / name if path.is_dir() else path
        if self.path.suffix.lower() in (".ark", ".gz"):
            raise UserError(f"{path}: expected an scp; have Kaldi write ark,scp:{name[:-4]}.ark,{name}")
        self.index = read_table(self.path)
        size_file = self.path.parent / SIZE_FILE
        stated = read_text(size_file).strip() if size_file.exists() else "0"
        if not (stated.isdecimal() and float(stated) <= MAX_SENONES):
            raise UserError(f"{size_file}: expected one whole number, of at most {MAX_SENONES:,}")
        self.stated_size = int(stated) or None

    def alignment(self, key: str) -> np.ndarray:
        count = int(self._read(key, 1)[0])
        labels = self._read(key, 1 + count)[1:]
        if len(labels) != count or labels.min(initial=0) < 0:
            raise self._damaged(key)
        return labels

    def senones(self, key: str) -> np.ndarray:
        """An alignment whose labels must be senones."""
        labels, limit = self.alignment(key), self.stated_size or MAX_SENONES
        if labels.max(initial=0) >= limit or self.path.name == "triphones.scp":
            raise UserError(f"{self.path}: expected senones under {limit}, from sv tie-senones or Kaldi's ali-to-pdf")
        return labels

    def posteriors(self, key: str, classes: int) -> "csr_array":
        from scipy.sparse import csr_array

        if (frames := int(self._read(key, 1)[0])) < 0:
            raise self._damaged(key)
        limit = 1 + 12 * frames
        while True:  # The length is not stated, so read more until every frame is there.
            values = self._read(key, limit, check=False)
            place, numbers = 1, values.data
            starts: list[int] = []
            while len(starts) < frames and 0 < place < len(values):
                starts.append(place)
                place += 1 + 2 * max(0, numbers[place])
            if len(starts) == frames and place <= len(values):
                break
            if len(values) < limit:
                raise self._damaged(key)
            limit *= 4
        pairs = np.delete(values[:place], [0, *starts]).reshape(-1, 2)
        indices, shares = pairs[:, 0].copy(), pairs[:, 1].copy().view("<f4")
        # An alignment's small integers read as subnormal numbers.
        if values[starts].min(initial=0) < 0 or not ((shares >= 0) & (shares < 1e3)).all() or shares.sum() < 1e-20:
            raise self._damaged(key)
        if indices.min() < 0 or indices.max() >= classes:
            raise UserError(f"{self.path}: {key} has a senone outside the model's {classes}")
        return csr_array((shares, indices, np.append(0, np.cumsum(values[starts]))), (frames, classes))

    def _read(self, key: str, count: int, check: bool = True) -> np.ndarray:
        """Up to `count` numbers from the start of an entry."""
        if key not in self.index:
            raise UserError(f"{self.path} has no line for {key}")
        name, offset = split_location(self.index[key])
        ark = find_ark(name, self.path.parent)
        with ark.open("rb") as file:
            file.seek(offset or 0)
            content = file.read(min(2 + _RECORD.itemsize * max(1, count), ark.stat().st_size))
        if not content.startswith(b"\0B\4") or len(content) < 2 + _RECORD.itemsize:
            raise self._damaged(key)
        records = np.frombuffer(content, _RECORD, (len(content) - 2) // _RECORD.itemsize, 2)
        if check and (records["size"] != 4).any():
            raise self._damaged(key)
        return records["value"].astype(np.int32)

    def _damaged(self, key: str) -> UserError:
        return UserError(f"{self.path}: the entry of {key} is cut short, or not in Kaldi's binary form of this table")


def _encode(values: np.ndarray) -> bytes:
    records = np.empty(len(values), _RECORD)
    records["size"], records["value"] = 4, values
    return b"\0B" + records.tobytes()
