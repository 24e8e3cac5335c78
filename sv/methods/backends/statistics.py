"""Per-speaker statistics of embeddings, shared by LDA and PLDA."""

from typing import NamedTuple

import numpy as np

from sv.errors import UserError

BLOCK = 16384


class SpeakerStatistics(NamedTuple):
    counts: np.ndarray  # (speakers,)
    means: np.ndarray  # (speakers, dim)
    scatter: np.ndarray  # (dim, dim), about each speaker's own mean


def group_means(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Means (groups, dim) of vectors (n, dim). Groups are numbered from 0 without gaps."""
    counts = np.bincount(groups)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(counts)[:-1])
    return np.stack([vectors[rows].mean(axis=0, dtype=np.float64) for rows in members])


def speaker_statistics(vectors: np.ndarray, speakers: np.ndarray) -> SpeakerStatistics:
    counts, means = np.bincount(speakers), group_means(vectors, speakers)
    dim, freedom = vectors.shape[1], len(vectors) - len(counts)
    if len(counts) < 2 or not freedom:
        raise UserError("LDA and PLDA need two or more speakers, and some with several utterances")
    scatter = np.zeros((dim, dim))
    for start in range(0, len(vectors), BLOCK):
        deviations = vectors[start : start + BLOCK] - means[speakers[start : start + BLOCK]]
        scatter += deviations.T @ deviations
    if not np.trace(scatter):
        raise UserError("each speaker's embeddings are all equal; LDA and PLDA need different utterances")
    return SpeakerStatistics(counts, means, regularise(scatter, freedom))


def regularise(scatter: np.ndarray, freedom: int) -> np.ndarray:
    """With few degrees of freedom a scatter is near singular, and its null space would pass for perfect
    separation. Isotropic variance stands in for those missing from twice the dimension.
    """
    missing = max(0, 1 - freedom / (2 * len(scatter)))
    return (1 - missing) * scatter + missing * np.trace(scatter) / len(scatter) * np.eye(len(scatter))


def diagonalise(within: np.ndarray, between: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """A and psi, largest first, with A within A' = I and A between A' = diag(psi).

    Eigenvalues of `within` are floored at `floor` times the largest.
    """
    variances, axes = np.linalg.eigh(within)
    whiten = axes.T / np.sqrt(variances.clip(min=floor * variances[-1]))[:, None]
    psi, rotation = np.linalg.eigh(whiten @ between @ whiten.T)
    return (rotation.T @ whiten)[::-1], psi[::-1].clip(min=0)
