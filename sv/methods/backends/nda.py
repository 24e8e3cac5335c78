"""Nearest-neighbour discriminant analysis (Sadjadi, Ganapathy and Pelecanos, Odyssey 2016)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sv.methods.backends.protocol import BackendSettings, row_norms
from sv.methods.backends.statistics import diagonalise, regularise, speaker_statistics
from sv.methods.backends.transforms import COVARIANCE_FLOOR, Lda

CELLS = 1 << 23  # similarities in memory at a time


@dataclass(frozen=True)
class Nda(Lda):
    """LDA in which local means replace the speakers' means, so it follows multimodal classes."""

    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings) -> Self:
        counts, _, scatter = speaker_statistics(vectors, speakers)
        between, local = neighbour_scatters(vectors, speakers, settings.nda_neighbours, settings.nda_alpha)
        within = regularise(local, len(vectors) - len(counts)) if settings.nda_local_within else scatter
        matrix = diagonalise(within / len(vectors), between, COVARIANCE_FLOOR)[0][: settings.lda_dim]
        return cls(matrix, -matrix @ vectors.mean(axis=0, dtype=np.float64))


def neighbour_scatters(
    vectors: np.ndarray, speakers: np.ndarray, neighbours: int, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sums (dim, dim) of w (x - M)(x - M)' with M the mean of x's nearest neighbours by cosine: among
    all other speakers, and (with w = 1) among its own.

    w = min(a, b) / (a + b), where a and b are the distances to the last neighbour of each kind, raised
    to `alpha`. It is large near a boundary. A speaker's only utterance serves only as a neighbour.
    """
    vectors = vectors[np.argsort(speakers, kind="stable")]
    units, counts = vectors / row_norms(vectors), np.bincount(speakers)
    ends = np.repeat(np.cumsum(counts), counts)
    starts = ends - np.repeat(counts, counts)
    between, within = np.zeros((2, vectors.shape[1], vectors.shape[1]))
    step = max(64, CELLS // len(vectors))
    for first in range(0, len(vectors), step):
        similarities = units[first : first + step] @ units.T
        gaps = np.zeros((2, len(similarities), vectors.shape[1]))
        for place, row in enumerate(range(first, first + len(similarities))):
            own, similarity = slice(starts[row], ends[row]), similarities[place]
            if (mates := own.stop - own.start - 1) < 1:
                continue
            similarity[row] = -np.inf
            near, near_distance = _nearest(similarity[own], min(neighbours, mates))
            similarity[own] = -np.inf
            far, far_distance = _nearest(similarity, min(neighbours, len(vectors) - mates - 1))
            a, b = near_distance**alpha, far_distance**alpha
            gaps[0, place] = (vectors[row] - vectors[far].mean(axis=0)) * (min(a, b) / (a + b)) ** 0.5
            gaps[1, place] = vectors[row] - vectors[own][near].mean(axis=0)
        between += gaps[0].T @ gaps[0]
        within += gaps[1].T @ gaps[1]
    return between, within


def _nearest(similarity: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The `count` most similar, and the cosine distance to the last of them."""
    chosen = similarity.argpartition(-count)[-count:]
    return chosen, max(1 - float(similarity[chosen[0]]), 1e-7)
