"""Centring, LDA and length normalisation, as in Kaldi."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sv.methods.backends.protocol import BackendSettings, Transform, row_norms
from sv.methods.backends.statistics import diagonalise, speaker_statistics

COVARIANCE_FLOOR = 1e-6


@dataclass(frozen=True)
class Centre(Transform):
    mean: np.ndarray  # (dim,)

    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings) -> Self:
        return cls(vectors.mean(axis=0, dtype=np.float64))

    @property
    def input_dim(self) -> int:
        return len(self.mean)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - self.mean.astype(np.float32)


@dataclass(frozen=True)
class Lda(Transform):
    matrix: np.ndarray  # (reduced, dim)
    offset: np.ndarray  # (reduced,)

    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings) -> Self:
        counts, means, scatter = speaker_statistics(vectors, speakers)
        mean = counts @ means / len(vectors)
        between = (counts * (means - mean).T) @ (means - mean) / len(vectors)
        whitened = scatter / len(vectors) + settings.total_covariance_factor * between
        matrix = diagonalise(whitened, between, COVARIANCE_FLOOR)[0][: min(settings.lda_dim, len(counts) - 1)]
        return cls(matrix, -matrix @ mean)

    @property
    def input_dim(self) -> int:
        return self.matrix.shape[1]

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.matrix.T.astype(np.float32) + self.offset.astype(np.float32)


@dataclass(frozen=True)
class LengthNorm(Transform):
    """Scales to a length of sqrt(dim) (Garcia-Romero and Espy-Wilson, Interspeech 2011)."""

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return vectors * (vectors.shape[1] ** 0.5 / row_norms(vectors))
