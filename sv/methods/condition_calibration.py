"""Calibration whose scale and offset depend on the conditions of a trial, with bounded likelihood ratios.

The condition-dependent scale and offset follow Ferrer and McLaren (ICASSP 2020), and the objective is the
prior-weighted cross-entropy of Brummer et al. (2007).
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from threadpoolctl import threadpool_limits

from sv.errors import UserError
from sv.methods.calibration import QUALITY_FEATURE_COUNT, CalibrationSettings, standardize_columns
from sv.methods.conditions import Conditions, Coverage, compute_condition_features
from sv.settings import Settings

STRICT_PRIOR = 0.01  # The objective is the mean over this prior and the configured one.
# On the squared weights of the standardized inputs, after division by the number of independent target trials.
SCALE_PENALTY, OFFSET_PENALTY = 2.0, 0.01
CURVATURE_RANGE = -0.5, 5.0
MAX_SCALE_WEIGHT = 1.0  # of a standardized feature; it keeps the line search from overflowing


class CalibrationInputs(NamedTuple):
    scores: np.ndarray  # (trials, systems)
    quality: np.ndarray  # (trials, measures); there may be no measures
    enrollment: Conditions  # one row per trial
    test: Conditions  # one row per trial

    def select_rows(self, rows: np.ndarray) -> "CalibrationInputs":
        sides = self.enrollment.select_rows(rows), self.test.select_rows(rows)
        return CalibrationInputs(self.scores[rows], self.quality[rows], *sides)

    def compute_features(self) -> np.ndarray:
        """Return the condition features, followed by the quality measures: (trials, features)."""
        return np.hstack([compute_condition_features(self.enrollment, self.test), self.quality])


class ConditionCalibration(Settings):
    """With f the features, clipped to the range of the fit:

    x = exp(f . scale_weights) * (scores . score_weights + f . offset_weights + bias)
    llr = apply_soft_bounds(x + curvature * softplus(x), min_llr, max_llr)

    The curvature gives high scores their own slope, because the two classes' scores have different variances.
    """

    speech_detector: str  # of the embeddings that it was fitted on
    coverage: Coverage
    min_llr: float
    max_llr: float
    score_weights: list[float]  # (systems,)
    scale_weights: list[float]  # (features,)
    offset_weights: list[float]  # (features,)
    bias: float
    curvature: float = Field(0.0, gt=-1)
    feature_minima: list[float]  # (features,)
    feature_maxima: list[float]  # (features,)
    uses_quality: bool

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        side = Conditions.from_recordings(np.ones(1), np.ones(1))
        feature_count = compute_condition_features(side, side).shape[1]
        if self.uses_quality:
            feature_count += QUALITY_FEATURE_COUNT
        for name in ("scale_weights", "offset_weights", "feature_minima", "feature_maxima"):
            if len(getattr(self, name)) != feature_count:
                raise ValueError(f"{name} has {len(getattr(self, name))} values, but {feature_count} are expected")
        return self

    @classmethod
    def fit(
        cls,
        inputs: CalibrationInputs,
        is_target: np.ndarray,
        session_pairs: np.ndarray,
        speech_detector: str,
        settings: CalibrationSettings,
    ) -> Self:
        """`session_pairs` (trials, 2) labels the recording session of each side, to count independent trials."""
        if is_target.all() or not is_target.any():
            raise UserError("the trials must include both targets and non-targets")
        target_count, nontarget_count = (
            count_independent_trials(session_pairs[mask]) for mask in (is_target, ~is_target)
        )
        features = inputs.compute_features()
        standard_scores, score_mean, score_deviation = standardize_columns(inputs.scores)
        standard_features, feature_mean, feature_deviation = standardize_columns(features)
        objective = CrossEntropyObjective(standard_scores, standard_features, is_target, target_count, settings)
        # By Laplace's rule of succession, n independent trials cannot show an error rate below 1 / (n + 2).
        llr_limits = -np.log(target_count + 2), np.log(nontarget_count + 2)
        with threadpool_limits(1):  # The products are too small for threads, which would also change the rounding.
            fitted = objective.minimize(*llr_limits)
        scale_weights = fitted.scale / feature_deviation
        gain = np.exp(-scale_weights @ feature_mean)
        score_weights, offset_weights = gain * fitted.score / score_deviation, gain * fitted.offset / feature_deviation
        return cls(
            speech_detector=speech_detector,
            coverage=Coverage.from_conditions(inputs.enrollment, inputs.test),
            min_llr=fitted.min_llr,
            max_llr=fitted.max_llr,
            score_weights=score_weights.tolist(),
            scale_weights=scale_weights.tolist(),
            offset_weights=offset_weights.tolist(),
            bias=gain * fitted.bias - score_weights @ score_mean - offset_weights @ feature_mean,
            curvature=fitted.curvature,
            feature_minima=features.min(axis=0).tolist(),
            feature_maxima=features.max(axis=0).tolist(),
            uses_quality=inputs.quality.shape[1] > 0,
        )

    def compute_llrs(self, inputs: CalibrationInputs) -> np.ndarray:
        """Return natural-log likelihood ratios (trials,)."""
        features = inputs.compute_features().clip(self.feature_minima, self.feature_maxima)
        shifted_scores = inputs.scores @ self.score_weights + features @ self.offset_weights + self.bias
        linear = np.exp(features @ self.scale_weights) * shifted_scores
        return apply_soft_bounds(linear + self.curvature * np.logaddexp(0, linear), self.min_llr, self.max_llr)


def apply_soft_bounds(llrs: np.ndarray, min_llr: float, max_llr: float) -> np.ndarray:
    """Return the ratios that result if a fraction exp(min_llr) of the targets score like non-targets, and a fraction
    exp(-max_llr) of the non-targets like targets, to first order. The map is increasing and lies between the bounds.
    """
    return np.logaddexp(llrs, min_llr) - np.logaddexp(0, llrs - max_llr)


def count_independent_trials(session_pairs: np.ndarray) -> int:
    """Trials between the same two sessions are not independent, so each row of `session_pairs` counts once."""
    ordered = np.sort(session_pairs, axis=1).astype(np.int64)
    return len(np.unique(ordered[:, 0] * (ordered.max() + 1) + ordered[:, 1]))


class _Parameters(NamedTuple):
    """Those of ConditionCalibration, for standardized scores and features."""

    score: np.ndarray  # (systems,)
    scale: np.ndarray  # (features,)
    offset: np.ndarray  # (features,)
    bias: float
    curvature: float
    min_llr: float
    max_llr: float


class CrossEntropyObjective:
    """The penalized cross-entropy of standardized `scores` (trials, systems) and `features` (trials, features)."""

    def __init__(
        self,
        scores: np.ndarray,
        features: np.ndarray,
        is_target: np.ndarray,
        independent_target_count: int,
        settings: CalibrationSettings,
    ) -> None:
        self.scores, self.features, self.is_target = scores, features, is_target
        self.signs = np.where(is_target, 1.0, -1.0)
        priors = np.array([[settings.prior], [STRICT_PRIOR]])
        entropies = -priors * np.log(priors) - (1 - priors) * np.log(1 - priors)
        class_weights = np.where(is_target, priors / is_target.sum(), (1 - priors) / (~is_target).sum())
        self.trial_weights = class_weights / entropies / len(priors)  # (priors, trials)
        self.prior_log_odds = np.log(priors / (1 - priors))  # (priors, 1)
        system_count, feature_count = scores.shape[1], features.shape[1]
        offset_penalty = max(settings.penalty, OFFSET_PENALTY / independent_target_count)
        self.penalties = np.repeat(
            [offset_penalty, SCALE_PENALTY / independent_target_count, offset_penalty, 0],
            [system_count, feature_count, feature_count, 4],
        )

    def minimize(self, min_llr: float, max_llr: float) -> _Parameters:
        """Start from the difference of the classes' mean scores, with no dependence on the conditions."""
        from scipy.optimize import minimize

        score_weights = self.scores[self.is_target].mean(axis=0) - self.scores[~self.is_target].mean(axis=0)
        zeros = np.zeros(self.features.shape[1])
        initial = np.hstack(_Parameters(score_weights, zeros, zeros, 0, 0, min_llr, max_llr))
        bounds = [(-np.inf, np.inf)] * len(score_weights) + [(-MAX_SCALE_WEIGHT, MAX_SCALE_WEIGHT)] * len(zeros)
        bounds += [(-np.inf, np.inf)] * (len(zeros) + 1) + [CURVATURE_RANGE, (min_llr, 0), (0, max_llr)]
        options = {"ftol": 1e-14, "gtol": 1e-7, "maxcor": 30}
        result = minimize(self.evaluate, initial, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
        return self._unpack(result.x)

    def evaluate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss at the concatenated parameters `vector`, and its gradient."""
        from scipy.special import expit

        parameters = self._unpack(vector)
        scales = np.exp(self.features @ parameters.scale)
        linear = scales * (self.scores @ parameters.score + self.features @ parameters.offset + parameters.bias)
        softplus = np.logaddexp(0, linear)
        unbounded = linear + parameters.curvature * softplus
        loss, llr_gradient = self._compute_cross_entropy(
            apply_soft_bounds(unbounded, parameters.min_llr, parameters.max_llr)
        )
        above_min, above_max = expit(unbounded - parameters.min_llr), expit(unbounded - parameters.max_llr)
        unbounded_gradient = llr_gradient * (above_min - above_max)
        linear_gradient = unbounded_gradient * (1 + parameters.curvature * expit(linear))
        shifted_gradient = linear_gradient * scales
        gradient = _Parameters(
            shifted_gradient @ self.scores,
            (linear_gradient * linear) @ self.features,
            shifted_gradient @ self.features,
            shifted_gradient.sum(),
            unbounded_gradient @ softplus,
            llr_gradient @ (1 - above_min),
            llr_gradient @ above_max,
        )
        return loss + self.penalties @ vector**2 / 2, np.hstack(gradient) + self.penalties * vector

    def _compute_cross_entropy(self, llrs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the mean over the priors, each relative to the prior's own entropy, and its gradient (trials,)."""
        from scipy.special import expit

        margins = self.signs * (llrs + self.prior_log_odds)
        loss = np.vdot(self.trial_weights, np.logaddexp(0, -margins))
        return float(loss), -self.signs * (self.trial_weights * expit(-margins)).sum(axis=0)

    def _unpack(self, vector: np.ndarray) -> _Parameters:
        system_count, feature_count = self.scores.shape[1], self.features.shape[1]
        score, scale, offset = np.split(vector[:-4], [system_count, system_count + feature_count])
        return _Parameters(score, scale, offset, *vector[-4:])
