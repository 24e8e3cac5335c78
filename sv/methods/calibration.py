"""Calibration and fusion by logistic regression (Brummer et al., 2007), with quality measures
(Thienpondt et al., ICASSP 2021).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat

from sv.errors import UserError
from sv.settings import Settings

MAX_SECONDS = 20  # Longer speech is no more reliable.
PENALTY = 1e-4
QUALITY_FEATURE_COUNT = 6


class CalibrationSettings(Settings):
    prior: float = Field(0.5, gt=0, lt=1, description="the weight of the target trials in the fit")
    penalty: PositiveFloat = Field(PENALTY, description="on the squared weights of the standardised inputs")


def standardize_columns(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `features` (trials, inputs) with zero mean and unit variance, and the mean and deviation (inputs,)."""
    mean, deviation = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    deviation[deviation <= 1e-9 * np.abs(mean)] = np.inf  # A constant input gets no weight.
    return (features - mean) / deviation, mean, deviation


def fit_logistic(
    features: np.ndarray, is_target: np.ndarray, prior: float = 0.5, penalty: float = PENALTY
) -> tuple[np.ndarray, float]:
    """Weights and a bias that turn features (trials, inputs) into natural-log likelihood ratios.

    They minimise the prior-weighted mean cross-entropy plus penalty / 2 * |standardised weights|^2.
    """
    from sklearn.linear_model import LogisticRegression

    if is_target.all() or not is_target.any():
        raise UserError("the trials must include both targets and non-targets")
    standardized, mean, deviation = standardize_columns(features)
    trial_weights = np.where(is_target, prior / is_target.sum(), (1 - prior) / (~is_target).sum())
    # The default regularization strength is 1, so dividing the loss by `penalty` gives the same minimum.
    model = LogisticRegression(solver="newton-cholesky", tol=1e-8)
    weights = model.fit(standardized, is_target, trial_weights / penalty).coef_[0] / deviation
    return weights, float(model.intercept_[0] - weights @ mean - np.log(prior / (1 - prior)))


def quality_features(enrol: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Each side's seconds, embedding norm and top-cohort mean (trials, 3), to (trials, 6).

    These are the lesser and the greater of each measure, which also span their difference: for the
    first two, whose logarithms are taken, their ratio.
    """
    sides = np.stack([enrol, test])
    sides[..., :2] = np.log(sides[..., :2].clip(1e-20, [MAX_SECONDS, np.inf]))
    return np.hstack([sides.min(axis=0), sides.max(axis=0)])


@dataclass(frozen=True)
class Calibration:
    """llr = scores . score_weights + quality . quality_weights + bias"""

    score_weights: np.ndarray  # (systems,)
    quality_weights: np.ndarray  # (measures,); there may be none
    quality_range: np.ndarray  # (2, measures): as seen in training; nothing is known of the trend beyond it
    bias: np.ndarray  # ()

    @classmethod
    def fit(cls, scores: np.ndarray, quality: np.ndarray, is_target: np.ndarray, settings: CalibrationSettings) -> Self:
        weights, bias = fit_logistic(np.hstack([scores, quality]), is_target, settings.prior, settings.penalty)
        score_weights, quality_weights = np.split(weights, [scores.shape[1]])
        return cls(score_weights, quality_weights, np.stack([quality.min(0), quality.max(0)]), np.array(bias))

    @property
    def uses_quality(self) -> bool:
        return self.quality_weights.size > 0

    def __call__(self, scores: np.ndarray, quality: np.ndarray) -> np.ndarray:
        return scores @ self.score_weights + quality.clip(*self.quality_range) @ self.quality_weights + self.bias
