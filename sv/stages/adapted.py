"""Scoring with the GMM-UBM system."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from sv.methods.mixtures.adapted import FrameRatios, adapt
from sv.methods.mixtures.settings import Selection
from sv.stages.enrolled import CohortSettings, Enrolled, read_cohort, score_enrolled, speech
from sv.stages.frames import Frames
from sv.stages.groups import GroupReader
from sv.stages.jobs import Jobs


class Adaptation(Selection):
    relevance: PositiveFloat = Field(2.0, description="frames that move a mean halfway")
    top: PositiveInt = Field(5, description="Gaussians scored for each test frame")


class GmmUbmSettings(CohortSettings, Adaptation):
    pass


@dataclass(frozen=True)
class Adapter:
    reader: GroupReader
    relevance: float

    def models(self, frames: Frames, enrolments: Sequence[Sequence[str]]) -> np.ndarray:
        return np.stack([adapt(group, self.relevance) for group in self.reader.read(frames, enrolments)])

    def tests(self, frames: Frames, keys: Sequence[str]) -> np.ndarray:
        self.reader.require(frames)
        return np.fromiter((speech(frames, key) for key in keys), object, len(keys))


def score_gmm_ubm(
    ubm: Path, folder: Path, lists: Path, cohort: Sequence[Path] | None, out: Path, settings: GmmUbmSettings, jobs: Jobs
) -> None:
    reader, data = GroupReader.load(ubm, settings.only(Selection), local=False), Enrolled.read(folder, lists)
    scorer = FrameRatios(reader.codebook, settings.top)
    score_enrolled(Adapter(reader, settings.relevance), scorer, data, read_cohort(cohort, data), out, settings, jobs)
