"""Baum-Welch statistics of groups of recordings: global ones from a UBM, or local ones from a word HMM."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from sv.errors import UserError
from sv.files.alignments import FrameTable
from sv.files.models import write_part
from sv.files.tables import read_table
from sv.methods.acoustic.tied import SILENCE
from sv.methods.mixtures.gmm import Gmm
from sv.methods.mixtures.jfa import Group, Recording
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.mixtures.settings import Selection
from sv.methods.processor import Processor
from sv.stages.enrolled import speech
from sv.stages.frames import Frames
from sv.stages.ubm import as_arrays, load_ubm, ubm_origin
from sv.stages.words import WORDS, WordHmm


@dataclass(frozen=True)
class GroupReader:
    path: Path
    codebook: Gmm
    origin: str | None
    hmm: WordHmm | None
    selection: Selection
    _alignments: dict[Path, FrameTable] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path, selection: Selection, local: bool = True) -> Self:
        """`path` is a UBM or, if `local` allows it, a word HMM."""
        if local and (path / "hmm.yaml").exists():
            hmm = WordHmm.load(path)
            return cls(path, hmm.mixture.codebook, hmm.origin, hmm, selection)
        return cls(path, load_ubm(path).diagonal(), ubm_origin(path), None, selection)

    def save(self, folder: Path) -> None:
        if self.hmm:
            self.hmm.save(folder)
        else:
            write_part(folder, "ubm", {"origin": self.origin}, as_arrays(ubm=self.codebook))

    @property
    def vocabulary_size(self) -> int:
        return len(self.hmm.words) if self.hmm else 1

    def require(self, frames: Frames) -> None:
        folder = frames.folder
        frames.require(self.codebook.dim, self.origin, self.path)
        if self.hmm and folder not in self._alignments:
            if not (folder / WORDS).exists() or read_table(folder / WORDS) != self.hmm.state_words:
                raise UserError(f"{folder} was not aligned with the HMM of {self.path}; use sv align-words")
            self._alignments[folder] = FrameTable(folder, "ali.scp")

    def read(self, frames: Frames, groups: Iterable[Sequence[str]]) -> Iterator[Group]:
        self.require(frames)
        ubm, selection = Responsibilities(self.codebook, Processor()), self.selection

        def recording(key: str) -> Recording:
            if not self.hmm:
                own = speech(frames, key)
                posteriors = ubm.posteriors(own, selection.num_gselect, selection.min_post)[0]
                return Recording(own, posteriors, np.zeros(len(own), int))
            features, states = frames.aligned(key, self._alignments[frames.folder], senones=False)
            own, states, mixture = features[states != SILENCE], states[states != SILENCE], self.hmm.mixture
            return Recording(own, mixture.posteriors(own, states, selection.min_post), mixture.words(states))

        for keys in groups:
            yield Group.of(list(map(recording, keys)), self.codebook)
