"""Two-covariance PLDA (Ioffe, ECCV 2006), trained and scored as in Kaldi."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sv.methods.backends.protocol import BackendSettings, Scorer
from sv.methods.backends.statistics import diagonalise, speaker_statistics

COVARIANCE_FLOOR = 1e-12
BLOCK = 2048


@dataclass(frozen=True)
class Plda(Scorer):
    """u = basis (x - mean) has covariance I within a speaker, and diag(psi) between speakers."""

    mean: np.ndarray  # (dim,)
    basis: np.ndarray  # (dim, dim)
    psi: np.ndarray  # (dim,)

    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings) -> Self:
        counts, means, scatter = speaker_statistics(vectors, speakers)
        mean, n = means.mean(axis=0), counts[:, None]
        basis, psi = np.eye(len(mean)), np.ones(len(mean))
        for _ in range(settings.num_em_iters):
            # In the current basis each speaker's posterior is diagonal: (speakers, dim) throughout.
            observed = (means - mean) @ basis.T
            variance = psi / (1 + n * psi)
            centres = n * variance * observed
            residuals = observed - centres
            between = (centres.T @ centres + np.diag(variance.sum(axis=0))) / len(counts)
            within = basis @ scatter @ basis.T + (n * residuals).T @ residuals + np.diag(counts @ variance)
            change, psi = diagonalise(within / len(vectors), between, COVARIANCE_FLOOR)
            basis = change @ basis
        return cls(mean, basis, psi)

    @property
    def input_dim(self) -> int:
        return len(self.mean)

    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log N(t; g e, v) - log N(t; 0, 1 + psi), with g = n psi / (1 + n psi) and v = 1 + g / n.

        The columns are: the cross term, the enrolment's own terms, and the test's own term for each n.
        """
        sizes, size_of = np.unique(counts, return_inverse=True)
        n, psi, dim = sizes[:, None], self.psi, len(self.psi)
        gain = n * psi / (1 + n * psi)  # (sizes, dim)
        variance = 1 + gain / n
        constant = 0.5 * np.log((1 + psi) / variance).sum(axis=1)
        enrol_precision, cross, enrol_weights, test_precision, test_weights = (
            array.astype(np.float32)
            for array in (
                1 / (psi + 1 / n),
                gain / variance,
                -0.5 * gain**2 / variance,
                1 / (psi + 1),
                0.5 * (1 / (1 + psi) - 1 / variance),
            )
        )
        left = np.zeros((len(enrol), dim + 1 + len(sizes)), np.float32)
        for start in range(0, len(enrol), BLOCK):
            rows, size = left[start : start + BLOCK], size_of[start : start + BLOCK]
            u = self._project(enrol[start : start + BLOCK], enrol_precision[size])
            rows[:, :dim] = u * cross[size]
            rows[:, dim] = np.vecdot(u * u, enrol_weights[size]) + constant[size]
            rows[np.arange(len(rows)), dim + 1 + size] = 1
        right = np.empty((len(test), left.shape[1]), np.float32)
        for start in range(0, len(test), BLOCK):
            rows = right[start : start + BLOCK]
            rows[:, :dim] = u = self._project(test[start : start + BLOCK], test_precision)
            rows[:, dim] = 1
            rows[:, dim + 1 :] = (u * u) @ test_weights.T
        return left, right

    def _project(self, vectors: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Kaldi's --normalize-length: scale u to the Mahalanobis length that the model expects."""
        u = (vectors - self.mean.astype(np.float32)) @ self.basis.T.astype(np.float32)
        u *= np.sqrt(u.shape[1] / np.vecdot(u * u, precision).clip(min=1e-20))[:, None]
        return u
