"""Feature-space MLLR (Gales, 1998): one affine transform that makes a speaker's frames likely under a GMM."""

from typing import TYPE_CHECKING

import numba
import numpy as np

from sv.methods.acoustic.settings import Adapting
from sv.methods.mixtures.gmm import Gmm

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BLOCK = 2048
RIDGE = 1e-9


class Fmllr:
    """Maximises beta log|det A| + sum_i (w_i . k_i - w_i G_i w_i' / 2) over the rows w_i of [A b]."""

    def __init__(self, target: Gmm, settings: Adapting) -> None:
        self.settings, dim = settings, target.dim
        self.precisions = (1 / target.covariances).astype(np.float32)
        self.scaled_means = (target.means / target.covariances).astype(np.float32)
        # The prior is frames drawn from the target itself, for which the identity is best.
        weights = settings.prior_frames * target.weights[:, None] / target.covariances  # (gaussians, dim)
        extended = np.column_stack([target.means, np.ones(len(target))])
        self.prior_linear = (weights * target.means).T @ extended
        self.prior_quadratic = (weights.T[:, None] * extended.T) @ extended
        self.prior_quadratic[:, np.arange(dim), np.arange(dim)] += weights.T @ target.covariances

    def estimate(self, frames: np.ndarray, posteriors: "csr_array") -> np.ndarray:
        """[A b], (dim, dim + 1), from frames and their posteriors over the target's Gaussians."""
        dim, total = frames.shape[1], posteriors.sum() + self.settings.prior_frames
        transform = np.eye(dim, dim + 1)
        if total < max(self.settings.fmllr_min_count, dim + 1):
            return transform
        extended = np.column_stack([frames, np.ones(len(frames), np.float32)])
        linear = self.prior_linear + (posteriors @ self.scaled_means).T @ extended
        quadratic, precisions = self.prior_quadratic.copy(), posteriors @ self.precisions
        for start in range(0, len(frames), BLOCK):
            block = extended[start : start + BLOCK]
            quadratic += (precisions[start : start + BLOCK].T[:, None] * block.T.copy()) @ block
        return optimise_rows(transform, quadratic, linear, float(total), self.settings.fmllr_num_iters)


def apply_affine(transform: np.ndarray, frames: np.ndarray) -> np.ndarray:
    transform = transform.astype(np.float32)
    return frames @ transform[:, :-1].T + transform[:, -1]


def optimise_rows(
    transform: np.ndarray, quadratic: np.ndarray, linear: np.ndarray, count: float, iterations: int
) -> np.ndarray:
    """Improve `transform` (dim, n) row by row, given G (dim, n, n), k (dim, n) and beta."""
    ridge = RIDGE * np.einsum("ijj->i", quadratic)[:, None, None] * np.eye(quadratic.shape[1])
    inverses = np.linalg.inv(quadratic + ridge)
    cofactors = np.linalg.inv(transform[:, : len(transform)]).T.copy()
    return _sweep(transform.copy(), cofactors, inverses, (inverses @ linear[..., None])[..., 0], count, iterations)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sweep(
    transform: np.ndarray, cofactors: np.ndarray, inverses: np.ndarray, free: np.ndarray, count: float, iterations: int
) -> np.ndarray:
    """Row i becomes a p_i G_i^-1 + free_i, with p_i its cofactors and free_i = k_i G_i^-1."""
    dim, size = transform.shape
    direction = np.empty(size)
    for step in range(iterations * dim):
        row = step % dim
        own = cofactors[row].copy()
        for column in range(size):
            direction[column] = _dot(own, inverses[row, column])
        a, b = _dot(own, direction), _dot(own, free[row])
        root = np.sqrt(b * b + 4 * a * count)
        scale = ((root if b >= 0 else -root) - b) / (2 * a)  # Of the two roots, this has the larger determinant.
        for column in range(size):
            transform[row, column] = scale * direction[column] + free[row, column]
        # Sherman-Morrison keeps the cofactors, the rows of A^-T, up to date.
        own /= _dot(own, transform[row])
        for other in range(dim):
            overlap = _dot(cofactors[other], transform[row]) - (other == row)
            for column in range(dim):
                cofactors[other, column] -= overlap * own[column]
    return transform


@numba.njit(cache=True, nogil=True, fastmath=True)
def _dot(short: np.ndarray, long: np.ndarray) -> float:
    total = 0.0
    for index in range(len(short)):
        total += short[index] * long[index]
    return total
