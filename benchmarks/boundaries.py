"""How many digit boundaries of a CTM lie in the true gap, or close to it. The rsr2015 replica has a truth.ctm."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from sv.files.tables import read_lines

TOLERANCE = 0.05  # seconds


def read_gaps(path: Path) -> dict[str, np.ndarray]:
    """Each utterance's (words - 1, 2): where a word ends, and where the next starts."""
    edges: dict[str, list[float]] = defaultdict(list)
    for _, line in read_lines(path):
        key, _, start, duration, _ = line.split()
        edges[key] += [float(start), float(start) + float(duration)]
    return {key: np.reshape(times[1:-1], (-1, 2)) for key, times in edges.items()}


def accuracy(truth: Path, ctm: Path) -> dict[str, float]:
    """A cut is the middle of the pause that was found between two digits, and the edges are its two ends."""
    true, found = read_gaps(truth), read_gaps(ctm)
    gaps, edges = (np.concatenate([side[key] for key in found if key in true]) for side in (true, found))

    def share(times: np.ndarray) -> float:
        return 100 * float(np.mean((times >= gaps[:, :1] - TOLERANCE) & (times <= gaps[:, 1:] + TOLERANCE)))

    return {"cuts": share(edges.mean(axis=1, keepdims=True)), "edges": share(edges)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path)
    parser.add_argument("ctm", type=Path)
    print(", ".join(f"{name}: {share:.2f}%" for name, share in accuracy(**vars(parser.parse_args())).items()))
