"""Kaldi's archives (ark) and their indexes (scp). Nothing is run or unpickled."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from kaldiio.matio import read_matrix_or_vector

from sv.errors import UserError
from sv.files.tables import write_table

MAX_OVERSHOOT = 3  # rows by which a range may outrun its matrix, as in Kaldi
_LOCATION = re.compile(r"(.+):(\d{1,13})")
_RANGED = re.compile(r"(.+:\d+)\[([^][]*)\]")
_BINARY = re.compile(rb"\0B([FD][VM]|CM[23]?) ")
_as_path = lru_cache(256)(Path)  # Parsing a path takes longer than reading a short utterance.


class _Bounded:
    """A file that refuses to read past its end, so that a damaged header allocates nothing."""

    def __init__(self, file: BinaryIO, start: int) -> None:
        self.file, self.left = file, os.fstat(file.fileno()).st_size - start

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise ValueError("cut short")
        self.left -= size
        return self.file.read(size)


def split_location(location: str) -> tuple[str, int | None]:
    """`path:offset` or a plain path."""
    match = _LOCATION.fullmatch(location)
    return (match[1], int(match[2])) if match else (location, None)


def files_named(locations: Iterable[str]) -> list[str]:
    """The paths of many locations, by one pass of one pattern."""
    text, offsets = re.subn(r"(?m):\d+(?:\[[^][\n]*\])?$", "", "\n".join(locations))
    paths = text.split("\n") if text else []
    return list(dict.fromkeys(paths)) if offsets else paths


def find_ark(name: str, folder: Path) -> Path:
    """The archive that an scp in `folder` names: at its stated place or, after a move, in `folder`."""
    stated = _as_path(name)
    return stated if stated.exists() or not (folder / stated.name).exists() else folder / stated.name


def relocate(scp: Path, old: Path, new: Path) -> bytes:
    """The content of an scp file, with the paths under `old` now under `new`."""
    return scp.read_bytes().replace(b" %s/" % bytes(old), b" %s/" % bytes(new))


def write_array(file: BinaryIO, array: np.ndarray) -> None:
    """A vector or matrix in Kaldi's binary form, without the leading binary mark."""
    array = np.ascontiguousarray(array, "<f8" if array.dtype == np.float64 else "<f4")
    kind = ("D" if array.itemsize == 8 else "F") + ("M " if array.ndim == 2 else "V ")
    file.write(kind.encode() + b"".join(struct.pack("<bi", 4, size) for size in array.shape))
    file.write(array.data)


def write_entry(ark: BinaryIO, key: str, value: np.ndarray | bytes) -> int:
    """Append an array, or the bytes of a WAV file. Returns the offset for the scp."""
    ark.write(f"{key} ".encode())
    offset = ark.tell()
    if isinstance(value, bytes):
        ark.write(value)
    else:
        ark.write(b"\0B")
        write_array(ark, value)
    return offset


def write_archive(folder: Path, name: str, entries: Iterable[tuple[str, np.ndarray | bytes]]) -> None:
    """NAME.ark and its NAME.scp."""
    path = folder.absolute() / f"{name}.ark"
    with path.open("wb") as ark:
        index = {key: f"{path}:{write_entry(ark, key, value)}" for key, value in entries}
    write_table(folder / f"{name}.scp", index)


def parse_text_array(text: bytes) -> np.ndarray:
    """What stands between Kaldi's brackets. A matrix starts on a new line."""
    rows = [row.split() for row in text.strip().splitlines()]
    array = np.array(rows, dtype=np.float64)
    return array if text.lstrip(b" \r").startswith(b"\n") else array.reshape(-1)


def read_array(file: BinaryIO) -> np.ndarray:
    """The binary, compressed or text array at the file's position."""
    start, head = file.tell(), file.read(64)
    file.seek(start)
    try:
        if _BINARY.match(head):
            return read_matrix_or_vector(_Bounded(file, start))
        if not head.lstrip().startswith(b"["):
            raise ValueError("no opening bracket")
        lines = [file.readline()]
        while lines[-1] and b"]" not in lines[-1]:
            lines.append(file.readline())
        if not (text := b"".join(lines).strip()).endswith(b"]"):
            raise ValueError("no closing bracket at the end of a line")
        return parse_text_array(text[1:-1])
    except (AssertionError, ValueError):
        raise UserError(f"{file.name}, byte {start}: not a Kaldi vector or matrix, or cut short") from None


def load_array(location: str, folder: Path) -> np.ndarray:
    """The array that a line of an scp in `folder` points to, or the part that a range such as [0:9,0:12] picks."""
    ranged = _RANGED.fullmatch(location) if location.endswith("]") else None
    name, offset = split_location(ranged[1] if ranged else location)
    ark = find_ark(name, folder)
    if not ranged:
        return _load(ark, offset)
    status = ark.stat()
    whole = _load_for_ranges(ark, offset, (status.st_ino, status.st_size, status.st_ctime_ns))
    return whole[_parse_ranges(ranged[2], whole.shape, location)].copy()


def _load(ark: Path, offset: int | None) -> np.ndarray:
    with ark.open("rb") as file:
        file.seek(offset or 0)
        return read_array(file)


@lru_cache(2)  # The segments of a recording follow each other, in feats.scp and in vad.scp.
def _load_for_ranges(ark: Path, offset: int | None, version: object) -> np.ndarray:
    return _load(ark, offset)


def _parse_ranges(text: str, shape: tuple[int, ...], location: str) -> tuple[slice, ...]:
    """Rows, and perhaps columns. Each is FIRST:LAST, counted from 0, or : for all."""
    slices = []
    for part, size, slack in zip(text.split(","), shape, (MAX_OVERSHOOT, 0), strict=False):
        if part == ":":
            slices.append(slice(None))
        elif ends := re.fullmatch(r"(\d{1,10}):(\d{1,10})", part):
            first, last = map(int, ends.groups())
            if first <= last < size + slack and first < size:
                slices.append(slice(first, last + 1))
    if len(slices) <= text.count(","):
        raise UserError(f"{location}: expected ranges FIRST:LAST that lie within the array's shape, {shape}")
    return tuple(slices)


def read_ark(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with path.open("rb") as file:
        while head := file.read(4096):
            if match := re.match(rb"\s*(\S+)[ \t]", head):
                file.seek(match.end() - len(head), 1)
                yield match[1].decode("utf-8-sig", "replace"), read_array(file)
            elif head.strip():
                raise UserError(f"{path}: not a Kaldi archive, or cut short")
