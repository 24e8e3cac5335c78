"""Back-end scoring, cohort normalization and calibration of enrollment and test embeddings."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sv.methods.backends.backend import Backend
from sv.methods.backends.protocol import row_norms
from sv.methods.backends.scoring import Normalisation, Trials, cohort_statistics, normalise, score
from sv.methods.backends.statistics import group_means
from sv.methods.calibration import Calibration, quality_features
from sv.methods.condition_calibration import CalibrationInputs, ConditionCalibration
from sv.methods.conditions import Conditions
from sv.methods.metrics import Cost


class SpeakerEmbeddings(NamedTuple):
    """The sides of trials. A side is one recording, or the enrollment recordings of one speaker."""

    vectors: np.ndarray  # (sides, dim): mean embeddings
    conditions: Conditions

    @classmethod
    def from_recordings(
        cls,
        vectors: np.ndarray,
        speech_seconds: np.ndarray,
        bandwidths: np.ndarray,
        side_indices: np.ndarray | None = None,
    ) -> Self:
        """Group recordings by `side_indices` (recordings,). By default each recording is a side."""
        if side_indices is not None:
            vectors = group_means(vectors, side_indices).astype(np.float32)
        return cls(vectors, Conditions.from_recordings(speech_seconds, bandwidths, side_indices))


def compute_quality_measures(
    backend: Backend, vectors: np.ndarray, counts: np.ndarray, seconds: np.ndarray, cohort: np.ndarray, top: int
) -> np.ndarray:
    """Return (sides, 3): seconds, embedding norm, and the mean of the `top` scores against a transformed `cohort`."""
    factors = backend.scorer.factors(backend.transform(vectors), counts, cohort)
    top_mean = cohort_statistics(*factors, min(top, len(cohort)))[0]
    return np.column_stack([seconds, row_norms(vectors), top_mean])


class TrialSides(NamedTuple):
    enrollment: SpeakerEmbeddings
    test: SpeakerEmbeddings
    enrollment_rows: np.ndarray  # (trials,)
    test_rows: np.ndarray  # (trials,)

    def get_conditions(self) -> tuple[Conditions, Conditions]:
        """Return the conditions of both sides, with one row per trial."""
        enrollment = self.enrollment.conditions.select_rows(self.enrollment_rows)
        return enrollment, self.test.conditions.select_rows(self.test_rows)


@dataclass(frozen=True)
class TrialScorer:
    backend: Backend
    cohort: np.ndarray | None  # transformed
    normalization: Normalisation | None
    top: int  # the number of cohort scores in a quality measure
    calibration: Calibration | ConditionCalibration | None

    def compute_scores(self, sides: TrialSides) -> np.ndarray:
        trials = Trials(
            self.backend.transform(sides.enrollment.vectors),
            sides.enrollment.conditions.recording_counts,
            self.backend.transform(sides.test.vectors),
            sides.enrollment_rows,
            sides.test_rows,
        )
        scores = score(self.backend.scorer, trials)
        if self.normalization and self.cohort is not None:
            return normalise(scores, self.backend.scorer, trials, self.cohort, self.normalization)
        return scores

    def compute_llrs(self, scores: np.ndarray, sides: TrialSides) -> np.ndarray:
        assert self.calibration
        quality = np.empty((len(scores), 0))
        if self.calibration.uses_quality:
            enrollment_measures = self._measure_quality(sides.enrollment)[sides.enrollment_rows]
            quality = quality_features(enrollment_measures, self._measure_quality(sides.test)[sides.test_rows])
        if isinstance(self.calibration, Calibration):
            return self.calibration(scores[:, None], quality)
        return self.calibration.compute_llrs(CalibrationInputs(scores[:, None], quality, *sides.get_conditions()))

    def _measure_quality(self, embeddings: SpeakerEmbeddings) -> np.ndarray:
        assert self.cohort is not None
        seconds, counts = embeddings.conditions.speech_seconds, embeddings.conditions.recording_counts
        return compute_quality_measures(self.backend, embeddings.vectors, counts, seconds, self.cohort, self.top)


def compute_bayes_threshold(llrs: np.ndarray, cost: Cost) -> float:
    """Return the value that the highest of the candidates' `llrs` must reach for accepting it to minimize the cost.

    `cost.prior` is divided equally among the candidates, and the remainder is that of an unknown speaker.
    """
    unknown_log_odds = np.log(len(llrs) * (1 - cost.prior) / cost.prior)
    return float(np.logaddexp.reduce([unknown_log_odds, *np.sort(llrs)[:-1]]) + np.log(cost.false_alarm / cost.miss))
