"""Tying triphone states into senones with a decision tree (Young, Odell and Woodland, 1994)."""

import heapq
from itertools import count
from typing import NamedTuple

import numba
import numpy as np
from scipy.cluster.hierarchy import linkage

from sv.methods.acoustic.settings import Tying
from sv.methods.acoustic.transcripts import STATES
from sv.methods.mixtures.gmm import one_hot

VARIANCE_FLOOR = 0.01


class Leaf(NamedTuple):
    phone: int
    state: int
    contexts: np.ndarray  # (2, phones), bool: the left and right neighbours that lead here
    members: np.ndarray  # the seen triphone states that do


class Tally:
    """[n, x, x^2] summed over the frames of each triphone state. Only those that occur take room."""

    def __init__(self, phones: int, dim: int) -> None:
        self._rows = np.full(phones**3 * STATES, -1, np.int32)
        self._sums, self._used = np.zeros((0, 1 + 2 * dim)), 0

    def add(self, frames: np.ndarray, triphones: np.ndarray) -> None:
        present = np.unique(triphones)
        self.add_sums(present, _sum_by_label(frames, present.searchsorted(triphones), len(present)))

    def add_sums(self, seen: np.ndarray, sums: np.ndarray) -> None:
        new = seen[self._rows[seen] < 0]
        self._rows[new] = self._used + np.arange(len(new))
        self._used += len(new)
        if self._used > len(self._sums):
            self._sums = np.pad(self._sums, ((0, self._used), (0, 0)))
        self._sums[self._rows[seen]] += sums

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The states that were seen, sorted, and their sums."""
        seen = np.flatnonzero(self._rows >= 0)
        return seen, self._sums[self._rows[seen]]


@numba.njit(cache=True, nogil=True)
def _sum_by_label(frames: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """For one utterance, sparse products would take longer to set up than to do."""
    dim = frames.shape[1]
    sums = np.zeros((classes, 1 + 2 * dim))
    for time, label in enumerate(labels):
        sums[label, 0] += 1
        for column in range(dim):
            value = np.float64(frames[time, column])
            sums[label, 1 + column] += value
            sums[label, 1 + dim + column] += value * value
    return sums


def monophone_table(phones: int) -> np.ndarray:
    own = np.arange(phones * STATES, dtype=np.int32).reshape(1, phones, 1, STATES)
    return np.broadcast_to(own, (phones, phones, phones, STATES)).copy()


def tie_states(seen: np.ndarray, sums: np.ndarray, phones: int, settings: Tying) -> np.ndarray:
    """The senone of every (left, phone, right, state), from a Tally's totals.

    Each phone's states are roots. The leaf that gains most likelihood from a question about a neighbour
    is split, until there are enough senones or none can be.
    """
    left, centre, right, state = np.unravel_index(seen, (phones, phones, phones, STATES))
    questions = _questions(one_hot(centre, phones).T @ sums)
    heap: list[tuple[float, int, Leaf, int, int]] = []
    ties = count()

    def push(leaf: Leaf) -> None:
        own = sums[leaf.members]
        total = own.sum(axis=0)
        yes = np.stack([questions[:, side[leaf.members]] @ own for side in (left, right)])  # (2, questions, sums)
        allowed = np.minimum(yes[..., 0], total[0] - yes[..., 0]) >= settings.min_count
        gains = np.where(allowed, _fit(yes) + _fit(total - yes) - _fit(total), -np.inf)
        heapq.heappush(heap, (-gains.max(), next(ties), leaf, *divmod(int(gains.argmax()), len(questions))))

    for phone, place in np.ndindex(phones, STATES):
        push(Leaf(phone, place, np.ones((2, phones), bool), np.flatnonzero((centre == phone) & (state == place))))
    while len(heap) < settings.senones and heap[0][0] < np.inf:
        *_, leaf, side, question = heapq.heappop(heap)
        for answer in (questions[question] == 1, questions[question] == 0):
            contexts = leaf.contexts.copy()
            contexts[side] &= answer
            push(leaf._replace(contexts=contexts, members=leaf.members[answer[(left, right)[side][leaf.members]]]))
    table = np.empty((phones, phones, phones, STATES), np.int32)
    for senone, (_, _, leaf, _, _) in enumerate(sorted(heap, key=lambda entry: (entry[2][:2], entry[1]))):
        table[:, leaf.phone, :, leaf.state][np.ix_(*leaf.contexts)] = senone
    return table


def _questions(phone_sums: np.ndarray) -> np.ndarray:
    """Sets of phones (questions, phones): each phone, and every cluster of phones that sound alike."""
    dim = phone_sums.shape[1] // 2
    sets = list(np.eye(len(phone_sums)))
    for first, second, *_ in linkage(phone_sums[:, 1 : 1 + dim] / phone_sums[:, :1].clip(min=1), "ward"):
        sets.append(sets[int(first)] + sets[int(second)])
    return np.array(sets[:-1])


def _fit(sums: np.ndarray) -> np.ndarray:
    """The log-likelihood under one diagonal Gaussian, up to a constant per frame. sums is (..., [n, x, x^2])."""
    means, squares = np.split(sums[..., 1:] / sums[..., :1].clip(min=1), 2, axis=-1)
    return -0.5 * sums[..., 0] * np.log((squares - means**2).clip(min=VARIANCE_FLOOR)).sum(axis=-1)
