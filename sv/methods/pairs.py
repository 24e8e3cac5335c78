"""Drawing trials from labelled utterances."""

import numpy as np


def draw_pairs(groups: np.ndarray, apart: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct unordered pairs (pairs, 2) that share a group and differ in `apart`.

    Both label arrays are (utterances,). The draw is uniform, and never lists all the pairs.
    """
    order = np.lexsort((apart, groups))
    new_group = groups[order][1:] != groups[order][:-1]
    new_run = new_group | (apart[order][1:] != apart[order][:-1])

    def ends(boundaries: np.ndarray) -> np.ndarray:
        return np.append(np.flatnonzero(boundaries) + 1, len(order))[np.append(0, np.cumsum(boundaries))]

    # In this order, an utterance pairs with everything from its run's end to its group's end.
    run_ends = ends(new_run)
    starts = np.append(0, np.cumsum(ends(new_group) - run_ends))
    drawn = np.sort(rng.choice(starts[-1], min(count, starts[-1]), replace=False))
    first = starts.searchsorted(drawn, "right") - 1
    return order[np.column_stack([first, run_ends[first] + drawn - starts[first]])]
