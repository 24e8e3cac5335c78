"""Resampling speakers, because trials that share a speaker are not independent."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from sv.methods.metrics import Roc

BLOCK = 1 << 22  # trials
MAX_LEVELS = 2000  # With more distinct target scores, thresholds are tried at this many quantiles.


def resampled_rocs(
    scores: np.ndarray, is_target: np.ndarray, speakers: np.ndarray, draws: int, rng: np.random.Generator
) -> Iterator[Roc]:
    """`speakers` (2, trials) numbers each side's speaker from 0.

    Each draw takes speakers with replacement. A trial counts once for each drawn copy of its speaker
    or, between two speakers, for each pair of their copies. Draws that lack a class are skipped.
    """
    from scipy.sparse import csr_array

    levels = np.unique(scores[is_target])
    levels = levels[np.linspace(0, len(levels) - 1, min(len(levels), MAX_LEVELS)).astype(int)]
    bin_count, speaker_count = 2 * len(levels) + 1, int(speakers.max()) + 1
    blocks = [slice(start, start + BLOCK) for start in range(0, len(scores), BLOCK)]

    def pair_codes(block: slice) -> np.ndarray:
        return speakers[0, block].astype(np.int64) * speaker_count + speakers[1, block]

    def count(block: slice) -> csr_array:
        """(non-target bins + target bins, speaker pairs)"""
        below, (own, places) = levels.searchsorted(scores[block]), np.unique(pair_codes(block), return_inverse=True)
        bins = 2 * below + (levels.take(below, mode="clip") == scores[block]) + bin_count * is_target[block]
        cells = bins.astype(np.int32), pairs.searchsorted(own).astype(np.int32)[places]
        return csr_array((np.ones(len(bins)), cells), (2 * bin_count, len(pairs)))

    pairs = np.sort(np.concatenate([pair_codes(block) for block in blocks]))
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    counts, (first, second) = reduce(add, map(count, blocks)), np.divmod(pairs, speaker_count)
    for _ in range(draws):
        copies = np.bincount(rng.integers(speaker_count, size=speaker_count), minlength=speaker_count)
        weights = copies[first] * np.where(first == second, 1, copies[second])
        nontargets, targets = (counts @ weights).reshape(2, -1)
        if targets.any() and nontargets.any():
            yield Roc(targets, nontargets)
