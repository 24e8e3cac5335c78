"""Reading the stored features of a data dir."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sv.errors import BadAudio, UserError, some
from sv.files.alignments import FrameTable
from sv.files.ark import load_array
from sv.files.config import Tree, read_yaml
from sv.files.datadir import DataDir
from sv.files.utterances import Utterance
from sv.methods.features.pipeline import speech_frames

log = logging.getLogger(__name__)

RECORD = "features.yaml"
MAX_SILENT = 0.05


class Marked(NamedTuple):
    id: str
    speech: np.ndarray  # (speech frames, dim)
    marks: np.ndarray | None  # (all frames,): which ones those are


class Frames:
    def __init__(self, folder: Path, data: DataDir | None = None) -> None:
        self.folder, self.data = folder, data or DataDir.read(folder)
        if "feats.scp" not in self.data.tables:
            raise UserError(f"{folder} has no feats.scp; make one with sv make-features")
        self.ids = sorted(self.data.utt2spk)
        self.origin: str | None = read_record(folder).get("origin")
        self.dim = load_array(self.data.tables["feats.scp"][self.ids[0]], folder).shape[-1]

    def utterances(self) -> list[Utterance]:
        return [Utterance(key, self.data.utt2spk[key], self.data.tables["feats.scp"][key]) for key in self.ids]

    def all(self, key: str) -> np.ndarray:
        if key not in self.data.utt2spk:
            raise UserError(f"{self.folder} has no features for {key}")
        features = load_array(self.data.tables["feats.scp"][key], self.folder).astype(np.float32, copy=False)
        if features.shape[1:] != (self.dim,) or not np.isfinite(np.einsum("td->", features)):
            raise UserError(f"{self.folder}: the features of {key} are not a finite matrix of {self.dim} columns")
        return features

    def marks(self, key: str, frames: int) -> np.ndarray | None:
        """Which frames are speech, if there is a vad.scp."""
        if "vad.scp" not in self.data.tables:
            return None
        speech = load_array(self.data.tables["vad.scp"][key], self.folder) > 0
        if len(speech) != frames:
            raise UserError(f"{self.folder}: {key} has {frames} frames in feats.scp, but {len(speech)} in vad.scp")
        return speech

    def marked(self, key: str) -> Marked:
        features = self.all(key)
        marks = self.marks(key, len(features))
        return Marked(key, speech_frames(features, marks), marks)

    def aligned_ids(self, alignments: FrameTable) -> list[str]:
        """The utterances that have an alignment. Some may have failed, but not most."""
        ids = [key for key in self.ids if key in alignments.index]
        if 2 * len(ids) < len(self.ids):
            raise UserError(
                f"{alignments.path} covers only {len(ids)} of the {len(self.ids)} utterances of {self.folder}"
            )
        return ids

    def aligned(self, key: str, alignments: FrameTable, senones: bool = True) -> tuple[np.ndarray, np.ndarray]:
        features, labels = self.all(key), alignments.senones(key) if senones else alignments.alignment(key)
        if len(labels) != len(features):
            raise UserError(
                f"{key} has {len(features)} frames in {self.folder}, but {len(labels)} in {alignments.path}; "
                "both need one frame_shift and snip_edges"
            )
        return features, labels

    def entries(self, key: str, features: np.ndarray) -> dict[str, np.ndarray | int]:
        """What to store for new features on the same frames."""
        return feature_entries(features, self.marks(key, len(features)))

    def require(self, dim: int, made_by: str | None, owner: Path | None) -> None:
        """Make sure that these are the features that `owner` expects. Those from Kaldi have no known origin."""
        if self.dim != dim:
            raise UserError(f"{self.folder} has features of {self.dim} dimensions, but {owner} has {dim}")
        if self.origin and made_by and self.origin != made_by:
            raise UserError(f"the features of {self.folder} were not made in the same way as those of {owner}")


class TrainingFrames:
    """The speech of several data dirs, for a pass at a time. A few utterances may have none."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.sets = [Frames(folder) for folder in folders]
        self.first, self.skipped = self.sets[0], set[str]()
        for frames in self.sets:
            frames.require(self.first.dim, self.first.origin, self.first.folder)
        self.utterances = [(frames, key) for frames in self.sets for key in frames.ids]

    def read(self, order: Iterable[int] | None = None) -> Iterator[Marked]:
        for index in range(len(self.utterances)) if order is None else order:
            frames, key = self.utterances[index]
            try:
                yield frames.marked(key)
            except BadAudio:
                if key not in self.skipped:
                    log.warning(f"leaving out {key}, which has no speech")
                self.skipped.add(key)
                if len(self.skipped) > MAX_SILENT * len(self.utterances):
                    raise UserError(f"too many utterances have no speech: {some(sorted(self.skipped))}") from None


def feature_entries(features: np.ndarray, marks: np.ndarray | None) -> dict[str, np.ndarray | int]:
    """What a data dir stores about an utterance's frames, by table."""
    vad = {} if marks is None else {"vad.scp": marks.astype(np.float32)}
    return {"feats.scp": features, "utt2num_frames": len(features), **vad}


def origin(*makers: object) -> str:
    """A short name for a way of making features, from its settings or its model's bytes."""
    content = b"".join(maker if isinstance(maker, bytes) else repr(maker).encode() for maker in makers)
    return hashlib.sha256(content).hexdigest()[:16]


def read_record(folder: Path) -> Tree:
    return read_yaml(folder / RECORD) if (folder / RECORD).exists() else {}
