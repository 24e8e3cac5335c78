"""Gaussian mixtures, and their re-estimation from weighted moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_VARIANCE = 1e-3  # these two as in Kaldi
MIN_COUNT = 10.0
MIN_WEIGHT = 1e-10
SPLIT_DISTANCE = 0.4  # in standard deviations


@dataclass(frozen=True)
class Gmm:
    weights: np.ndarray  # (gaussians,)
    means: np.ndarray  # (gaussians, dim)
    covariances: np.ndarray  # (gaussians, dim), or in full (gaussians, dim, dim)

    @classmethod
    def single(cls, frames: np.ndarray) -> Self:
        mean, variance = frames.mean(axis=0, dtype=np.float64), frames.var(axis=0, dtype=np.float64)
        return cls(np.ones(1), mean[None], variance[None].clip(min=MIN_VARIANCE))

    @property
    def is_full(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    def __len__(self) -> int:
        return len(self.weights)

    def diagonal(self) -> "Gmm":
        return Gmm(self.weights, self.means, np.einsum("cdd->cd", self.covariances).copy()) if self.is_full else self

    def full(self) -> "Gmm":
        return self if self.is_full else Gmm(self.weights, self.means, self.covariances[..., None] * np.eye(self.dim))

    @cached_property
    def whiteners(self) -> np.ndarray:
        """W with W covariance W' = I: lower triangles, or for a diagonal model just their diagonals."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances)) if self.is_full else self.covariances**-0.5

    @cached_property
    def log_peaks(self) -> np.ndarray:
        """The log of each weighted density at its mean."""
        scales = np.einsum("cdd->cd", self.whiteners) if self.is_full else self.whiteners
        return np.log(self.weights.clip(min=MIN_WEIGHT)) + np.log(scales / np.sqrt(2 * np.pi)).sum(axis=1)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """For a diagonal model, (2 dim + 1, gaussians): [x, x^2, 1] times this gives log weighted densities."""
        linear = self.means / self.covariances
        constant = self.log_peaks - 0.5 * (linear * self.means).sum(axis=1)
        return np.ascontiguousarray(np.column_stack([linear, -0.5 / self.covariances, constant]).T, np.float32)

    def split(self, size: int, rng: np.random.Generator) -> "Gmm":
        """Halve the heaviest diagonal Gaussians, up to `size` in all and at most doubling."""
        chosen = np.argsort(-self.weights, kind="stable")[: max(0, size - len(self))]
        weights, means = self.weights.copy(), self.means.copy()
        shift = SPLIT_DISTANCE * np.sqrt(self.covariances[chosen]) * rng.standard_normal(means[chosen].shape)
        weights[chosen] /= 2
        means[chosen] += shift / 2
        return Gmm(
            np.append(weights, weights[chosen]),
            np.concatenate([means, means[chosen] - shift]),
            np.concatenate([self.covariances, self.covariances[chosen]]),
        )


@dataclass
class Moments:
    """Sums over frames, weighted by each Gaussian's posterior."""

    counts: np.ndarray  # (gaussians,)
    first: np.ndarray  # (gaussians, dim)
    second: np.ndarray  # like Gmm.covariances
    log_likelihood: float = 0.0

    @classmethod
    def of(cls, frames: np.ndarray, posteriors: "csr_array", full: bool = False) -> Self:
        """From any posteriors (frames, gaussians)."""
        by_gaussian, frames = posteriors.T.tocsr(), frames.astype(np.float64)
        if not full:
            return cls(by_gaussian.sum(axis=1, dtype=np.float64), by_gaussian @ frames, by_gaussian @ frames**2)
        second = np.zeros((posteriors.shape[1], frames.shape[1], frames.shape[1]))
        for gaussian in np.flatnonzero(np.diff(by_gaussian.indptr)):
            entries = slice(*by_gaussian.indptr[gaussian : gaussian + 2])
            own = frames[by_gaussian.indices[entries]]
            np.matmul(own.T * by_gaussian.data[entries], own, out=second[gaussian])
        return cls(by_gaussian.sum(axis=1, dtype=np.float64), by_gaussian @ frames, second)

    def add(self, other: Self) -> Self:
        self.counts += other.counts
        self.first += other.first
        self.second += other.second
        self.log_likelihood += other.log_likelihood
        return self

    def as_tuple(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        return self.counts, self.first, self.second, self.log_likelihood

    def pooled(self) -> "Moments":
        counts, first, second = (array.sum(axis=0, keepdims=True) for array in (self.counts, self.first, self.second))
        return Moments(counts, first, second)

    def estimate(self, previous: Gmm | None = None) -> Gmm:
        """The most likely model. A Gaussian with too few frames keeps its `previous` shape, or takes all the data's."""
        counts = self.counts.clip(min=MIN_WEIGHT)[:, None]
        means = self.first / counts
        if self.second.ndim == 2:
            covariances = (self.second / counts - means**2).clip(min=MIN_VARIANCE)
            rare = self.counts < MIN_COUNT
        else:
            variances, axes = np.linalg.eigh(self.second / counts[..., None] - means[..., None] * means[:, None])
            covariances = axes * variances.clip(min=MIN_VARIANCE)[:, None] @ axes.mT
            rare = self.counts < max(MIN_COUNT, 2 * means.shape[1])
        if rare.any() and (previous or len(rare) > 1):
            kept, rows = (previous, rare) if previous else (self.pooled().estimate(), slice(None))
            means[rare], covariances[rare] = kept.means[rows], kept.covariances[rows]
        return Gmm(self.counts / self.counts.sum(), means, covariances)


def one_hot(labels: np.ndarray, classes: int) -> "csr_array":
    """An alignment as posteriors."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(labels), np.float32), labels, np.arange(len(labels) + 1)), (len(labels), classes))
