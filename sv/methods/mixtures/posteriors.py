"""Which Gaussians explain each frame."""

from typing import TYPE_CHECKING

import numpy as np

from sv.methods.mixtures.gmm import Gmm, Moments
from sv.methods.processor import Array, Processor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CELLS = 1 << 19  # frames times Gaussians in one block
MIN_BLOCK = 256
TILE = 32
LOG_FLOOR = -60.0  # keeps subnormal numbers, which are slow, out of the posteriors


def expand(frames: np.ndarray) -> np.ndarray:
    """[x, x^2, 1], on which a diagonal Gaussian's log density is linear."""
    dim = frames.shape[1]
    powers = np.empty((len(frames), 2 * dim + 1), np.float32)
    powers[:, :dim], powers[:, -1] = frames, 1
    np.square(frames, out=powers[:, dim:-1])
    return powers


class Responsibilities:
    """A GMM made ready on a processor. Full Gaussians are scored only where the diagonal `selector` ranks them high."""

    def __init__(self, gmm: Gmm, processor: Processor, selector: Gmm | None = None) -> None:
        self.gmm, self.processor = gmm, processor
        self.coefficients = processor.put((selector or gmm.diagonal()).coefficients)
        self.block = max(MIN_BLOCK, CELLS // len(gmm))
        if gmm.is_full:
            self.means = processor.put(gmm.means.astype(np.float32))
            self.whiteners = processor.put(np.ascontiguousarray(gmm.whiteners.mT, np.float32))

    def exact_moments(self, frames: np.ndarray) -> Moments:
        """For a diagonal model, with no selection or pruning."""
        processor, xp, dim = self.processor, self.processor.xp, frames.shape[1]
        sums, log_likelihood = processor.zeros(2 * dim + 1, len(self.gmm)), 0.0
        for block in processor.blocks(len(frames), self.block):
            powers = processor.put(expand(frames[block]))
            densities = powers @ self.coefficients
            peaks = xp.amax(densities, axis=1, keepdims=True)
            densities -= peaks
            xp.exp(xp.clip(densities, LOG_FLOOR, 0.0, out=densities), out=densities)
            totals = xp.einsum("tc->t", densities)[:, None]
            powers /= totals
            sums += powers.T @ densities
            log_likelihood += float((peaks + xp.log(totals)).sum(dtype=xp.float64))
        moments = processor.get(sums).T.astype(np.float64)
        return Moments(moments[:, -1], moments[:, :dim], moments[:, dim:-1], log_likelihood)

    def posteriors(self, frames: np.ndarray, count: int, min_post: float) -> tuple["csr_array", float]:
        """Posteriors (frames, gaussians) over the best `count`, and the log-likelihood under those scored.

        They are pruned and renormalised as by Kaldi's gmm-global-get-post or, for a full model, by its
        fgmm-global-gselect-to-post.
        """
        from scipy.sparse import csr_array

        full, count = self.gmm.is_full, min(count, len(self.gmm))
        blocks = self.processor.blocks(len(frames), self.block)
        parts = [self._select(frames, block, count, 0 if full else min_post) for block in blocks]
        cells, scores = map(np.concatenate, zip(*parts, strict=True))
        rows, gaussians = np.divmod(cells, len(self.gmm))
        if full:
            scores = self._full_scores(frames, rows, gaussians)
        starts = np.append(0, np.cumsum(np.bincount(rows)))[:-1]
        peaks = np.maximum.reduceat(scores, starts)
        shares = np.exp(scores - peaks[rows])
        totals = np.add.reduceat(shares, starts)
        kept = np.flatnonzero(shares >= np.minimum(min_post * totals, 1)[rows])
        rows, shares = rows[kept], shares[kept]
        starts = np.append(0, np.cumsum(np.bincount(rows)))
        shares /= np.add.reduceat(shares, starts[:-1])[rows]
        log_likelihood = float((peaks + np.log(totals)).sum(dtype=np.float64))
        return csr_array((shares, gaussians[kept], starts), (len(frames), len(self.gmm))), log_likelihood

    def _select(self, frames: np.ndarray, block: slice, count: int, min_post: float) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices and diagonal scores of the cells that may be kept. A threshold is cheaper than a sort."""
        processor, xp = self.processor, self.processor.xp
        scores = processor.put(expand(frames[block])) @ self.coefficients

        def reaching(threshold: Array) -> Array:
            return xp.where((scores >= threshold[:, None]).reshape(-1))[0]

        if min_post:  # Few come this close to the best, so they seldom need ranking.
            close = xp.amax(scores, axis=1) + float(np.log(min_post))
            cells = reaching(close)
            if (crowded := xp.bincount(cells // len(self.gmm)) > count).any():
                close[crowded] = processor.nth_largest(scores[crowded], count)
                cells = reaching(close)
        else:
            cells = reaching(processor.nth_largest(scores, count))
        return processor.get(cells) + block.start * len(self.gmm), processor.get(scores.reshape(-1)[cells])

    def _full_scores(self, frames: np.ndarray, rows: np.ndarray, gaussians: np.ndarray) -> np.ndarray:
        """Pairs are laid out in tiles that each belong to one Gaussian, and become one batched product."""
        processor, counts = self.processor, np.bincount(gaussians)
        tiles, order = -(-counts // TILE), np.argsort(gaussians, kind="stable")
        padding = tiles * TILE - counts
        slots = np.empty(len(rows), np.int64)
        slots[order] = np.arange(len(rows)) + (np.cumsum(padding) - padding)[gaussians[order]]
        members = np.zeros((tiles.sum(), TILE), np.int64)
        members.reshape(-1)[slots] = rows
        source, tiled, owners = map(processor.put, (frames, members, np.repeat(np.arange(len(tiles)), tiles)))
        distances = processor.zeros(*members.shape)
        for block in processor.blocks(len(members), 32):
            white = (source[tiled[block]] - self.means[owners[block], None]) @ self.whiteners[owners[block]]
            distances[block] = processor.xp.einsum("ntd,ntd->nt", white, white)
        return (self.gmm.log_peaks[gaussians] - 0.5 * processor.get(distances).reshape(-1)[slots]).astype(np.float32)
