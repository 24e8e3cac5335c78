"""Batches of positive definite matrices (batch, rank, rank). They are worked on by halves, so that nearly all the
work is batched float32 products.
"""

from types import ModuleType

import numpy as np

from sv.methods.processor import Array, Processor

CACHE_CELLS = 1 << 19
SMALL = 8  # Smaller halves are not worth the calls.


class Packing:
    """Symmetric matrices, stored as their lower triangles."""

    def __init__(self, rank: int, processor: Processor) -> None:
        lower, self.processor = np.tril_indices(rank), processor
        places = np.zeros((rank, rank), np.int64)
        places[lower] = places.T[lower] = np.arange(len(lower[0]))
        self._packed, self._unpacked = processor.put(lower[0] * rank + lower[1]), processor.put(places)
        self.block = CACHE_CELLS // max(1, rank) ** 2

    def pack(self, matrices: Array) -> Array:
        return self.processor.columns(matrices.reshape(len(matrices), -1), self._packed)

    def unpack(self, packed: Array) -> Array:
        return self.processor.columns(packed, self._unpacked)


def inverse_cholesky(matrices: Array, out: Array, xp: ModuleType) -> Array:
    """The inverses of the Cholesky factors, into `out`, which holds zeros. `matrices` is overwritten."""
    half = matrices.shape[-1] // 2
    if half < SMALL:
        out[:] = xp.linalg.inv(xp.linalg.cholesky(matrices))
        return out
    upper = inverse_cholesky(matrices[:, :half, :half], out[:, :half, :half], xp)
    negated = _eliminate(matrices, upper)
    lower = inverse_cholesky(matrices[:, half:, half:], out[:, half:, half:], xp)
    out[:, half:, :half] = lower @ (negated @ upper)
    return out


def solve_definite(matrices: Array, columns: Array, xp: ModuleType) -> Array:
    """matrices^-1 columns (batch, rank, 1), with less work than the whole inverse. `matrices` is overwritten."""
    half = matrices.shape[-1] // 2
    if half < 2 * SMALL:
        return xp.linalg.solve(matrices, columns)
    leading = matrices[:, :half, :half]
    upper = inverse_cholesky(leading, xp.zeros_like(leading), xp)
    negated, white = _eliminate(matrices, upper), upper @ columns[:, :half]
    rest = solve_definite(matrices[:, half:, half:], columns[:, half:] + negated @ white, xp)
    return xp.concatenate([upper.mT @ (white + negated.mT @ rest), rest], axis=1)


def _eliminate(matrices: Array, upper: Array) -> Array:
    """Given the leading half's inverse factor, make the trailing half its Schur complement.

    Returns minus the factor's lower left corner.
    """
    half = upper.shape[-1]
    corner = matrices[:, half:, :half] @ upper.mT
    negated = -corner  # With two different arrays numpy also takes its faster, general product.
    matrices[:, half:, half:] += negated @ corner.mT
    return negated
