"""Enrolled speakers in one safetensors file: a row for each recording, and the digest of the extractor."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sv.errors import UserError
from sv.files.atomic import write_whole

FORMATS = "1", "2"  # Format 1 has no bandwidths and no speech detectors.


class GalleryRows(NamedTuple):
    names: list[str]  # (recordings,)
    vectors: np.ndarray  # (recordings, dim)
    speech_seconds: np.ndarray  # (recordings,)
    bandwidths: np.ndarray  # (recordings,): Hz, or NaN if unknown, which is stored as 0
    speech_detectors: list[str | None]  # (recordings,): None if unknown

    def select_rows(self, rows: list[int]) -> "GalleryRows":
        names, detectors = [self.names[row] for row in rows], [self.speech_detectors[row] for row in rows]
        return GalleryRows(names, self.vectors[rows], self.speech_seconds[rows], self.bandwidths[rows], detectors)

    def concatenate_rows(self, other: "GalleryRows") -> "GalleryRows":
        return GalleryRows(
            self.names + other.names,
            np.concatenate([self.vectors, other.vectors]),
            np.concatenate([self.speech_seconds, other.speech_seconds]),
            np.concatenate([self.bandwidths, other.bandwidths]),
            self.speech_detectors + other.speech_detectors,
        )


def read_gallery(path: Path) -> tuple[str, GalleryRows]:
    """Return the extractor's digest and the rows."""
    if not path.is_file():
        raise UserError(f"{path} is not a gallery file; sv enroll makes one")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if (version := metadata["gallery"]) not in FORMATS:
                raise UserError(f"{path} has format {version}, but this version of sv reads {' and '.join(FORMATS)}")
            names = json.loads(file.get_tensor("names").tobytes())
            vectors, seconds = file.get_tensor("vectors"), file.get_tensor("seconds")
            bandwidths, detectors = np.zeros(len(names)), [None] * len(names)
            if version != "1":
                bandwidths = file.get_tensor("bandwidths")
                detectors = json.loads(file.get_tensor("speech_detectors").tobytes())
            if not vectors.shape[:-1] == seconds.shape == bandwidths.shape == (len(names),) == (len(detectors),):
                raise ValueError
            bandwidths = np.where(bandwidths > 0, bandwidths, np.nan)
            return metadata["extractor"], GalleryRows(names, vectors, seconds, bandwidths, list(detectors))
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise UserError(f"{path} is not a gallery, or is damaged") from None


def write_gallery(path: Path, extractor_digest: str, rows: GalleryRows) -> None:
    arrays = {
        "names": _encode_json(rows.names),
        "vectors": rows.vectors,
        "seconds": rows.speech_seconds,
        "bandwidths": np.nan_to_num(rows.bandwidths),
        "speech_detectors": _encode_json(rows.speech_detectors),
    }
    write_whole(path.resolve(), save(arrays, {"gallery": FORMATS[-1], "extractor": extractor_digest}))


def _encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
