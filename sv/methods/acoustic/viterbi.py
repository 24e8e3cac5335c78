"""The best path through any graph of states."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sv.errors import BadAudio

MAX_CELLS = 200_000_000  # frames times states


class Graph(NamedTuple):
    """Every state also loops to itself, and all transitions are equally likely."""

    arcs: np.ndarray  # (arcs, 2): from and to
    initial: np.ndarray  # (states,), bool
    final: np.ndarray  # (states,), bool


def viterbi(graph: Graph, scores: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float]:
    """The states (frames,) and their total, where state s scores `scores[t, columns[s]]` at frame t."""
    check_size(len(scores), len(columns))
    path, total = _compiled_search()(*graph, np.ascontiguousarray(scores, np.float32), columns)
    if total == -np.inf:
        raise BadAudio("too short for its transcript")
    return path, total


def check_size(frames: int, states: int) -> None:
    if frames * states > MAX_CELLS:
        raise BadAudio("too long to align; cut it into segments")


@cache
def _compiled_search() -> Callable[..., tuple[np.ndarray, float]]:
    """Steps that only read an HMM start without numba."""
    import numba

    return numba.njit(cache=True, nogil=True)(_search)


def _search(
    arcs: np.ndarray, initial: np.ndarray, final: np.ndarray, scores: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, float]:
    frames, states = len(scores), len(columns)
    came_from = np.empty((frames, states), np.int32)
    best, entering = np.empty(states), np.where(initial, 0.0, -np.inf)
    for time in range(frames):
        for state in range(states):
            best[state] = entering[state] = entering[state] + scores[time, columns[state]]
            came_from[time, state] = state
        for arc in range(len(arcs)):
            source, target = arcs[arc, 0], arcs[arc, 1]
            if best[source] > entering[target]:
                entering[target], came_from[time, target] = best[source], source
    path = np.empty(frames, np.int32)
    ending = np.where(final, best, -np.inf)
    path[-1] = ending.argmax()
    for time in range(frames - 2, -1, -1):
        path[time] = came_from[time, path[time + 1]]
    return path, ending.max()
