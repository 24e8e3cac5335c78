"""Factor analysis on Baum-Welch statistics: total variability (Dehak et al., TASLP 2011).

An utterance's means are m_c + T_c w, with w ~ N(0, I). Statistics and loadings are kept whitened by
each Gaussian's covariance, so diagonal and full models share all the maths.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from sv.methods.mixtures.gmm import MIN_COUNT, MIN_WEIGHT, Gmm, Moments
from sv.methods.mixtures.symmetric import CACHE_CELLS, Packing, inverse_cholesky, solve_definite
from sv.methods.processor import Array, Processor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BATCH_CELLS = 1 << 26  # in one batch's statistics, or its packed precisions
RESIDUAL_COUNT = 10  # frames for each dimension, before a covariance is re-estimated
MAX_SHRINK = 0.2


class Statistics(NamedTuple):
    counts: np.ndarray  # (gaussians,)
    sums: np.ndarray  # (gaussians, dim)


def baum_welch(frames: np.ndarray, posteriors: "csr_array", ends: np.ndarray) -> list[Statistics]:
    """The statistics of consecutive utterances, from any posteriors (frames, gaussians)."""
    from scipy.sparse import csc_array

    # Each utterance gets its own range of Gaussians, so that one product serves them all.
    count, size = posteriors.shape[1], len(ends) * posteriors.shape[1]
    rows = posteriors.indices + np.repeat(np.arange(0, size, count), np.diff(posteriors.indptr[ends], prepend=0))
    sums = csc_array((posteriors.data, rows, posteriors.indptr), (size, len(frames))) @ frames
    counts = np.bincount(rows, posteriors.data, size)
    return list(map(Statistics, counts.reshape(-1, count), sums.reshape(len(ends), count, -1)))


@dataclass(frozen=True)
class Subspace:
    gaussians: Gmm
    loadings: np.ndarray  # (gaussians, dim, rank), float32, whitened

    @classmethod
    def random(cls, gaussians: Gmm, rank: int, rng: np.random.Generator) -> Self:
        loadings = rng.standard_normal((*gaussians.means.shape, rank), np.float32)
        loadings *= 0.2 / max(1, rank) ** 0.5
        return cls(gaussians, loadings)

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]


class Inference(NamedTuple):
    """About one batch of utterances."""

    counts: Array  # (utterances, gaussians)
    sums: Array  # (utterances, gaussians * dim), centred and whitened
    factors: Array  # (utterances, rank): posterior means
    moments: Array  # (utterances, packed): E[w w']
    evidence: float


class Sums(NamedTuple):
    """Over utterances, with v = [w, 1]."""

    second: np.ndarray  # (gaussians, packed): N_c E[w w']
    first: np.ndarray  # (gaussians, rank + 1): N_c v
    cross: np.ndarray  # (gaussians * dim, rank + 1): F_c v'
    prior_second: np.ndarray  # (packed,): E[w w']
    prior_first: np.ndarray  # (rank + 1,): v
    evidence: float


class FactorPosterior(Packing):
    """w | statistics has precision L = I + sum_c N_c T_c' T_c and mean L^-1 T' F."""

    def __init__(self, model: Subspace, processor: Processor) -> None:
        super().__init__(model.rank, processor)
        count, dim, rank = model.loadings.shape
        self.model, self.loadings = model, processor.put(model.loadings)
        self._means = processor.put(model.gaussians.means.astype(np.float32))
        self._whiteners = processor.put(model.gaussians.whiteners.astype(np.float32))
        self._identity = self.pack(processor.put(np.eye(rank, dtype=np.float32)[None]))
        self.batch_size = int(np.clip(BATCH_CELLS // max(count * dim, rank * rank // 2), 16, 512))
        self.grams = processor.zeros(count, len(self._packed))

        def fill(block: slice) -> None:
            self.grams[block] = self.pack(self.loadings[block].mT @ self.loadings[block])

        processor.each(fill, count, self.block)

    def covariances(self, counts: Array) -> Array:
        """L^-1 (utterances, rank, rank), which depends on the counts (utterances, gaussians) alone."""
        precisions, xp = self.unpack(counts @ self.grams + self._identity), self.processor.xp
        root = inverse_cholesky(precisions, xp.zeros_like(precisions), xp)
        return root.mT @ root

    def means(self, utterances: Iterable[Statistics]) -> Iterator[Array]:
        """E[w] (utterances, rank), in order and in batches."""
        return (self._solve(*self._prepare(*batch)[2:]) for batch in self._batches(utterances))

    def infer(self, utterances: Iterable[Statistics]) -> Iterator[Inference]:
        """All that EM needs, in order and in batches. The next batch reuses a batch's memory."""
        return (self._invert(*self._prepare(*batch)) for batch in self._batches(utterances))

    def _batches(self, utterances: Iterable[Statistics]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        shape = self.model.gaussians.means.shape
        counts, sums = (
            np.empty((self.batch_size, shape[0]), np.float32),
            np.empty((self.batch_size, *shape), np.float32),
        )
        filled = 0
        for statistics in utterances:
            counts[filled], sums[filled] = statistics
            filled = (filled + 1) % self.batch_size
            if not filled:
                yield counts, sums
        if filled:
            yield counts[:filled], sums[:filled]

    def _prepare(self, raw_counts: np.ndarray, raw_sums: np.ndarray) -> tuple[Array, Array, Array, Array]:
        """N, the centred and whitened F, T' F, and L - I packed."""
        processor, xp, size, rank = self.processor, self.processor.xp, len(raw_counts), self.model.rank
        counts, sums = processor.put(raw_counts), processor.put(raw_sums)

        def whiten(block: slice) -> None:
            centred = sums[:, block] - counts[:, block, None] * self._means[block]
            sums[:, block] = (centred.swapaxes(0, 1) @ self._whiteners[block].mT).swapaxes(0, 1)

        def scale(block: slice) -> None:
            sums[block] -= xp.einsum("uc,cd->ucd", counts[block], self._means)
            sums[block] *= self._whiteners

        if self.model.gaussians.is_full:
            processor.each(whiten, counts.shape[1], CACHE_CELLS // (size * sums.shape[2]))
        else:
            processor.each(scale, size, CACHE_CELLS // 2 // (counts.shape[1] * sums.shape[2]))
        flat = sums.reshape(size, -1)
        factors, packed = processor.zeros(size, rank), processor.zeros(size, self.grams.shape[1])
        processor.add_product(factors, flat, self.loadings.reshape(-1, rank))
        processor.add_product(packed, counts, self.grams)
        return counts, flat, factors, packed

    def _solve(self, factors: Array, packed: Array) -> Array:
        def solve(block: slice) -> None:
            precisions = self.unpack(packed[block] + self._identity)
            factors[block] = solve_definite(precisions, factors[block, :, None], self.processor.xp)[..., 0]

        self.processor.each(solve, len(factors), 2 * self.block)
        return factors

    def _invert(self, counts: Array, sums: Array, factors: Array, packed: Array) -> Inference:
        processor, xp, rank = self.processor, self.processor.xp, self.model.rank

        def invert(block: slice) -> float:
            stacked = processor.zeros(block.stop - block.start, rank + 1, rank)
            packed[block] += self._identity
            root = inverse_cholesky(self.unpack(packed[block]), stacked[:, :rank], xp)  # L^-1 = root' root
            white = root @ factors[block, :, None]
            factors[block] = stacked[:, rank] = (white.mT @ root)[:, 0]
            packed[block] = self.pack(stacked.mT @ stacked)
            return float(0.5 * (white**2).sum(dtype=xp.float64) + xp.log(xp.einsum("nii->ni", root)).sum())

        evidence = sum(processor.map(invert, processor.blocks(len(factors), self.block)))
        return Inference(counts, sums, factors, packed, evidence)


def improve(
    model: Subspace, utterances: Iterable[Statistics], processor: Processor, totals: Moments | None = None
) -> tuple[Subspace, float]:
    """One EM iteration."""
    return maximise(model, expect(model, utterances, processor), processor, totals)


def expect(model: Subspace, utterances: Iterable[Statistics], processor: Processor) -> Sums:
    xp, (count, dim, rank) = processor.xp, model.loadings.shape
    posterior = FactorPosterior(model, processor)
    second, first = processor.zeros(*posterior.grams.shape), processor.zeros(count, rank + 1)
    cross = processor.zeros(count * dim, rank + 1)
    prior_second, prior_first, evidence = np.zeros(second.shape[1]), np.zeros(rank + 1), 0.0
    for batch in posterior.infer(utterances):
        extended = xp.concatenate([batch.factors, xp.ones_like(batch.factors[:, :1])], axis=1)
        processor.add_product(second, batch.counts.T, batch.moments)
        processor.add_product(cross, batch.sums.T, extended)
        first += batch.counts.T @ extended
        prior_second += processor.get(batch.moments.sum(axis=0))
        prior_first += processor.get(extended.sum(axis=0))
        evidence += batch.evidence
    return Sums(processor.get(second), processor.get(first), processor.get(cross), prior_second, prior_first, evidence)


def maximise(model: Subspace, sums: Sums, processor: Processor, totals: Moments | None) -> tuple[Subspace, float]:
    """Estimate T and m, then take the minimum-divergence step (Brummer, 2009).

    With the `totals` of all the frames, and a model as full or diagonal as they are, the covariances become
    those of the residuals. Returns the new model, and the old one's log-likelihood per frame: exact with
    `totals`, and otherwise up to a constant.
    """
    xp, (count, dim, rank), packing = processor.xp, model.loadings.shape, Packing(model.rank, processor)
    (second, first, cross), (prior_second, prior_first, evidence) = map(processor.put, sums[:3]), sums[3:]
    old, cross = model.gaussians, cross.reshape(count, dim, rank + 1)
    occupancy = processor.get(first[:, rank]).astype(np.float64)
    if totals:
        scatters = _whitened_scatters(old, totals)
        log_scales = old.log_peaks - np.log(old.weights.clip(min=MIN_WEIGHT))
        evidence += occupancy @ log_scales - 0.5 * np.einsum("cdd->" if old.is_full else "cd->", scatters)
    else:
        white_means = (old.whiteners @ old.means[..., None])[..., 0] if old.is_full else old.whiteners * old.means
        evidence += np.sum((processor.get(cross[..., rank]) + 0.5 * occupancy[:, None] * white_means) * white_means)

    # The factors' own mean and covariance move into the model, and the prior is N(0, I) again.
    prior_mean = prior_first[:rank] / prior_first[rank]
    covariance = processor.get(packing.unpack(processor.put(prior_second[None]))[0]) / prior_first[rank]
    absorb = np.eye(rank + 1)
    absorb[:rank] = np.column_stack([np.linalg.cholesky(covariance - np.outer(prior_mean, prior_mean)), prior_mean])
    absorbing = processor.put(absorb.astype(np.float32))
    loadings, shifts = np.empty_like(model.loadings), np.empty((count, dim))

    def solve(block: slice) -> None:
        normal = processor.zeros(block.stop - block.start, rank + 1, rank + 1)
        normal[:, :rank, :rank] = packing.unpack(second[block])
        normal[:, rank] = normal[:, :, rank] = first[block]
        for rare in np.flatnonzero(occupancy[block] < MIN_COUNT):  # These keep their parameters.
            normal[rare] = processor.put(np.eye(rank + 1, dtype=np.float32))
            cross[block][rare, :, :rank], cross[block][rare, :, rank] = processor.put(model.loadings[block][rare]), 0
        root = inverse_cholesky(normal, xp.zeros_like(normal), xp)
        explained = cross[block] @ root.mT
        solved = processor.get(explained @ root @ absorbing)
        loadings[block], shifts[block] = solved[..., :rank], solved[..., rank]
        if totals:
            scatters[block] -= processor.get(explained @ explained.mT if old.is_full else (explained**2).sum(axis=2))

    processor.each(solve, count, packing.block)
    shifts = np.linalg.solve(old.whiteners, shifts[..., None])[..., 0] if old.is_full else shifts / old.whiteners
    new = Gmm(old.weights, old.means + shifts, _residuals(old, scatters, occupancy) if totals else old.covariances)
    if totals:  # The loadings are stored whitened, so they follow the covariances.
        change = new.whiteners @ np.linalg.inv(old.whiteners) if old.is_full else new.whiteners / old.whiteners
        for gaussian, own in enumerate(change.astype(np.float32)):
            loadings[gaussian] = own @ loadings[gaussian] if old.is_full else own[:, None] * loadings[gaussian]
    return Subspace(new, loadings), evidence / occupancy.sum()


def _whitened_scatters(gaussians: Gmm, totals: Moments) -> np.ndarray:
    """Of the frames about each Gaussian's mean."""
    means, counts = gaussians.means, totals.counts[:, None]
    if not gaussians.is_full:
        return (totals.second - 2 * totals.first * means + counts * means**2) / gaussians.covariances
    half = (totals.first - counts * means / 2)[..., None] * means[:, None]
    return gaussians.whiteners @ (totals.second - half - half.mT) @ gaussians.whiteners.mT


def _residuals(old: Gmm, scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Covariances from whitened residual scatters. None shrinks much in one step, and a rare Gaussian's stays."""
    rare = counts < RESIDUAL_COUNT * old.dim
    if not old.is_full:
        ratios = (scatters / counts.clip(min=1)[:, None]).clip(min=MAX_SHRINK)
        return old.covariances * np.where(rare[:, None], 1, ratios)
    ratios, axes = np.linalg.eigh(scatters / counts.clip(min=1)[:, None, None])
    axes = np.linalg.solve(old.whiteners, axes)
    return axes * np.where(rare[:, None], 1, ratios.clip(min=MAX_SHRINK))[:, None] @ axes.mT
