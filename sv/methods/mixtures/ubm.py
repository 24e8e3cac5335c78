"""Training a universal background model by EM."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from sv.errors import UserError
from sv.methods.mixtures.gmm import MIN_COUNT, Gmm, Moments
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.processor import Processor

CHUNK = 32768  # frames that a thread takes at a time
ITERATIONS_PER_SPLIT, ITERATIONS_AT_FULL_SIZE = 5, 20
NEGLIGIBLE = 1e-5  # posteriors that are not worth an outer product


def grow(frames: np.ndarray, size: int, processor: Processor, rng: np.random.Generator) -> Gmm:
    """A diagonal model of frames in memory, by splitting from one Gaussian."""
    if len(frames) < MIN_COUNT * size:
        raise UserError(f"{len(frames)} frames are too few for {size} Gaussians")
    gmm, chunks = Gmm.single(frames), np.array_split(frames, -(-len(frames) // CHUNK))
    while len(gmm) < size:
        gmm = gmm.split(size, rng)
        for _ in range(ITERATIONS_PER_SPLIT if len(gmm) < size else ITERATIONS_AT_FULL_SIZE):
            gmm = improve(gmm, chunks, processor)[0]
    return gmm


def improve(
    gmm: Gmm, chunks: Iterable[np.ndarray], processor: Processor, selector: Gmm | None = None, count: int = 20
) -> tuple[Gmm, float]:
    """One EM iteration: the new model, and the old one's log-likelihood per frame."""
    return maximise(gmm, expect(gmm, chunks, processor, selector, count))


def maximise(gmm: Gmm, total: Moments) -> tuple[Gmm, float]:
    return total.estimate(gmm), total.log_likelihood / total.counts.sum()


def expect(gmm: Gmm, chunks: Iterable[np.ndarray], processor: Processor, selector: Gmm | None, count: int) -> Moments:
    """A full model scores the `count` Gaussians that `selector` picks. With one selector throughout,
    the log-likelihood cannot fall.
    """
    responsibilities = Responsibilities(gmm, processor, selector)

    def selected_moments(frames: np.ndarray) -> Moments:
        posteriors, log_likelihood = responsibilities.posteriors(frames, count, NEGLIGIBLE)
        moments = Moments.of(frames, posteriors, full=True)
        moments.log_likelihood = log_likelihood
        return moments

    return reduce(
        Moments.add,
        processor.map(
            selected_moments if gmm.is_full else responsibilities.exact_moments, chunks, gmm.covariances.nbytes
        ),
    )
