"""Recording conditions that shift verification scores, and the range of them that a calibration covers."""

from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveFloat

from sv.settings import Settings

# Hz: a telephone channel, which also lacks the band below 300 Hz; other 8 kHz audio; 11 or 12 kHz; wide-band speech
BAND_KNOTS = 3750.0, 4000.0, 5750.0, 7250.0
COVERAGE_TOLERANCE = 0.1  # relative, beyond the extremes of the calibration data
SATURATION_SECONDS = 3.0  # Scores change little beyond this duration, so data that reaches it covers longer speech.


class Conditions(NamedTuple):
    """The conditions of trial sides. A side is one recording, or the enrollment recordings of one speaker."""

    speech_seconds: np.ndarray  # (sides,): summed over the recordings
    bandwidths: np.ndarray  # (sides,): in Hz, averaged over the recordings
    recording_counts: np.ndarray  # (sides,)
    band_weights: np.ndarray  # (sides, knots): those of `compute_band_weights`, averaged over the recordings

    @classmethod
    def from_recordings(
        cls, speech_seconds: np.ndarray, bandwidths: np.ndarray, side_indices: np.ndarray | None = None
    ) -> Self:
        """Group recordings by `side_indices` (recordings,). By default each recording is a side."""
        if side_indices is None:
            side_indices = np.arange(len(speech_seconds))
        counts = np.bincount(side_indices)

        def average_by_side(values: np.ndarray) -> np.ndarray:
            return np.bincount(side_indices, values) / counts

        band_weights = np.column_stack([average_by_side(weights) for weights in compute_band_weights(bandwidths).T])
        return cls(np.bincount(side_indices, speech_seconds), average_by_side(bandwidths), counts, band_weights)

    def select_rows(self, rows: np.ndarray) -> "Conditions":
        return Conditions(*(values[rows] for values in self))

    @property
    def mean_seconds(self) -> np.ndarray:
        return self.speech_seconds / self.recording_counts


def compute_condition_features(enrollment: Conditions, test: Conditions) -> np.ndarray:
    """Return the features (trials, 21) of trials whose sides have these conditions. They are symmetric in the sides.

    They are quality measure functions in the sense of Mandasari et al. (IEEE TASLP 2013). Each pair of bands has its
    own features, because a shared band limit raises scores and a one-sided one lowers them. Short speech weakens
    both effects.
    """
    sides = enrollment, test
    inverse_root_seconds = np.array([side.speech_seconds**-0.5 for side in sides])  # (2, trials)
    averaging = sum(1 - 1 / side.recording_counts for side in sides)
    first, second = enrollment.band_weights.T, test.band_weights.T
    band_pairs = list(combinations_with_replacement(range(len(BAND_KNOTS)), 2))[:-1]  # The last is the reference.
    pair_weights = np.array([first[i] * second[j] + first[j] * second[i] for i, j in band_pairs])  # (9, trials)
    interactions = pair_weights * inverse_root_seconds.sum(axis=0)
    return np.vstack([np.sort(inverse_root_seconds, axis=0), averaging, pair_weights, interactions]).T


def compute_band_weights(bandwidths: np.ndarray) -> np.ndarray:
    """Return the weights (recordings, knots) of BAND_KNOTS in the linear interpolation of `bandwidths`."""
    return np.column_stack([np.interp(bandwidths, BAND_KNOTS, indicator) for indicator in np.eye(len(BAND_KNOTS))])


class Coverage(Settings):
    """The seconds of speech and the bandwidths, in Hz, of the single recordings that a calibration is valid for."""

    min_seconds: PositiveFloat
    max_seconds: PositiveFloat | None
    min_bandwidth: PositiveFloat
    max_bandwidth: PositiveFloat

    @classmethod
    def from_conditions(cls, *sides: Conditions) -> Self:
        seconds = np.concatenate([side.mean_seconds for side in sides])
        bandwidths = np.concatenate([side.bandwidths for side in sides])
        max_seconds = None
        if seconds.max() < SATURATION_SECONDS:
            max_seconds = round(2 * float(seconds.max()), 2)
        return cls(
            min_seconds=round((1 - COVERAGE_TOLERANCE) * float(seconds.min()), 3),
            max_seconds=max_seconds,
            min_bandwidth=round((1 - COVERAGE_TOLERANCE) * float(bandwidths.min())),
            max_bandwidth=round((1 + COVERAGE_TOLERANCE) * float(bandwidths.max())),
        )

    def contains(self, speech_seconds: np.ndarray | float, bandwidths: np.ndarray | float) -> np.ndarray | bool:
        """Return whether each recording is covered."""
        has_duration = (self.min_seconds <= speech_seconds) & (speech_seconds <= (self.max_seconds or np.inf))
        return has_duration & (self.min_bandwidth <= bandwidths) & (bandwidths <= self.max_bandwidth)

    def __str__(self) -> str:
        duration = f"at least {self.min_seconds:.2f} s"
        if self.max_seconds:
            duration = f"{self.min_seconds:.2f} to {self.max_seconds:.2f} s"
        return f"{duration} of speech and a bandwidth of {self.min_bandwidth:.0f} to {self.max_bandwidth:.0f} Hz"
