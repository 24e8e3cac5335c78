"""Spliced frames, reduced by LDA and rotated by MLLT (Gales, 1999) to suit diagonal Gaussians."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from sv.errors import UserError
from sv.methods.acoustic.fmllr import apply_affine, optimise_rows
from sv.methods.acoustic.settings import Projecting
from sv.methods.backends.statistics import diagonalise
from sv.methods.mixtures.gmm import Moments, one_hot

GROUP = 128  # utterances at a time
MLLT_ROUNDS = 20


@dataclass(frozen=True)
class Projection:
    matrix: np.ndarray  # (dim, spliced + 1), with an offset
    splice: int

    @classmethod
    def fit(cls, utterances: Sequence[np.ndarray], labels: Sequence[np.ndarray], settings: Projecting) -> Self:
        """Each frame is labelled with its HMM state."""
        classes, size = max(map(np.max, labels)) + 1, utterances[0].shape[1] * (2 * settings.splice + 1)
        if settings.dim > size:
            raise UserError(f"dim={settings.dim} is more than the {size} dimensions of the spliced frames")

        def groups() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for start in range(0, len(labels), GROUP):
                spliced = [splice(frames, settings.splice) for frames in utterances[start : start + GROUP]]
                yield np.concatenate(spliced), np.concatenate(labels[start : start + GROUP])

        counts, sums, scatter = np.zeros(classes), np.zeros((classes, size)), np.zeros((size, size))
        for frames, states in groups():
            counts += np.bincount(states, minlength=classes)
            sums += one_hot(states, classes).T @ frames
            scatter += frames.T @ frames
        mean = sums.sum(axis=0) / counts.sum()
        explained = (sums.T / counts.clip(min=1)) @ sums / counts.sum()
        lda = diagonalise(scatter / counts.sum() - explained, explained - np.outer(mean, mean), 1e-6)[0][: settings.dim]
        matrix = np.column_stack([lda, -lda @ mean])
        moments = (Moments.of(apply_affine(matrix, x), one_hot(y, classes), full=True) for x, y in groups())
        gaussians = reduce(Moments.add, moments).estimate()
        return cls(mllt(gaussians.weights, gaussians.covariances) @ matrix, settings.splice)

    @property
    def input_dim(self) -> int:
        return (self.matrix.shape[1] - 1) // (2 * self.splice + 1)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return apply_affine(self.matrix, splice(frames, self.splice))


def splice(frames: np.ndarray, reach: int) -> np.ndarray:
    """Each frame with its neighbours; the end frames repeat."""
    times = (np.arange(len(frames))[:, None] + np.arange(-reach, reach + 1)).clip(0, len(frames) - 1)
    return frames[times].reshape(len(frames), -1)


def mllt(weights: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The matrix under which the covariances (classes, dim, dim) lose least by being diagonal."""
    rotation = np.eye(covariances.shape[1])
    for _ in range(MLLT_ROUNDS):
        variances = ((rotation @ covariances) * rotation).sum(axis=2)
        quadratic = np.tensordot(weights / variances.T, covariances, 1)
        rotation = optimise_rows(rotation, quadratic, np.zeros_like(rotation), 1.0, 5)
    return rotation
