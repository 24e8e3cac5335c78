"""Whole tables of vectors, from an scp or an ark."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from sv.errors import UserError, some
from sv.files.ark import find_ark, load_array, read_ark, write_archive
from sv.files.ids import name_missing
from sv.files.tables import read_table, read_text


@dataclass(frozen=True)
class Embeddings:
    path: Path
    ids: pl.Series
    vectors: np.ndarray  # (ids, dim), float32

    def rows(self, ids: pl.Series) -> np.ndarray:
        """Where each of `ids` is. A missing one is an error."""
        return find_rows(ids, self.ids, f"{self.path} has no embedding for")


def find_rows(ids: pl.Series, known: pl.Series, complaint: str) -> np.ndarray:
    ids, known = ids.cast(pl.Categorical), known.cast(pl.Categorical)
    wanted, codes = (names.to_physical().to_numpy() for names in (ids, known))
    row_of = np.full(max(wanted.max(initial=0), codes.max(initial=0)) + 1, -1, np.int32)
    row_of[codes] = np.arange(len(codes))
    if (rows := row_of[wanted]).min(initial=0) < 0:
        raise UserError(
            f"{complaint} {name_missing(ids.filter(rows < 0).unique(maintain_order=True).to_list(), known)}"
        )
    return rows


def read_embeddings(path: Path) -> Embeddings:
    """An scp, an ark, or a folder that has embeddings.scp."""
    if path.is_dir():
        path = path / "embeddings.scp"
    if path.suffix.lower() in (".ark", ".txt"):
        ids, vectors = _stack(path, read_ark(path))
    else:
        ids, vectors = _gather(path) or _stack(
            path, ((key, load_array(place, path.parent)) for key, place in read_table(path).items())
        )
    if ids.n_unique() < len(ids):
        raise UserError(f"{path}: the id {ids.filter(ids.is_duplicated())[0]} appears twice")
    if not (finite := np.isfinite(np.einsum("nd,nd->n", vectors, vectors))).all():
        raise UserError(f"{path}: NaN or infinity in the embedding of {some(ids.filter(~finite))}")
    return Embeddings(path, ids, vectors)


def write_embeddings(folder: Path, ids: Iterable[str], vectors: np.ndarray) -> None:
    write_archive(folder, "embeddings", zip(ids, vectors, strict=True))


def _stack(path: Path, entries: Iterable[tuple[str, np.ndarray]]) -> tuple[pl.Series, np.ndarray]:
    ids: list[str] = []
    vectors: list[np.ndarray] = []
    for key, array in entries:
        if not array.size or array.size != array.shape[-1]:
            raise UserError(f"{path}: {key} has shape {array.shape}, but an embedding is one vector")
        if vectors and array.size != vectors[0].size:
            raise UserError(f"{path}: {key} has {array.size} dimensions, but {ids[0]} has {vectors[0].size}")
        ids.append(key)
        vectors.append(array.reshape(-1))
    if not ids:
        raise UserError(f"{path}: no embeddings")
    return pl.Series(ids), np.array(vectors, dtype=np.float32)


def _gather(scp: Path) -> tuple[pl.Series, np.ndarray] | None:
    """The fast path: binary float vectors of one size, copied out of each ark at once."""
    if not scp.is_file():  # A pipe cannot be read a second time.
        return None
    lines = pl.Series([read_text(scp).strip()]).str.split("\n").explode()
    words = lines.str.splitn(" ", 2).struct.rename_fields(["id", "place"]).struct.unnest()
    index = words["place"].str.splitn(":", 2).struct.rename_fields(["ark", "offset"]).struct.unnest()
    index = index.with_columns(pl.col("offset").cast(pl.UInt64, strict=False)).with_row_index("row")
    if any(index.null_count().row(0)) or lines.str.contains(r"^[ #]|\t|  ").any():
        return None
    if (first := load_array(words["place"][0], scp.parent)).ndim != 1:
        return None
    dim = len(first)
    header = np.frombuffer(b"\0BFV \4" + struct.pack("<i", dim), np.uint8)
    size = len(header) + 4 * dim
    vectors = np.empty((len(index), dim), np.float32)
    for (name,), entries in index.group_by("ark"):
        ark = find_ark(name, scp.parent)
        offsets, rows = entries["offset"].to_numpy(), entries["row"].to_numpy()
        if not dim or int(offsets.max()) + size > ark.stat().st_size:
            return None
        records = sliding_window_view(np.memmap(ark, np.uint8, "r"), size)
        for start in range(0, len(rows), 1024):
            block = records[offsets[start : start + 1024]]
            if (block[:, : len(header)] != header).any():
                return None
            vectors[rows[start : start + 1024]] = block[:, len(header) :].view("<f4")
    return words["id"], vectors
