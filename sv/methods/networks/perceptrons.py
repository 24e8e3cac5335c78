"""Plain feed-forward networks on labelled embeddings."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn


def perceptron(*sizes: int) -> nn.Sequential:
    """Affine layers with a ReLU between each two."""
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.ReLU(), nn.Linear(*pair))][1:])


def classify(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    return {
        "loss": nn.functional.cross_entropy(logits, labels),
        "accuracy": (logits.argmax(dim=1) == labels).float().mean(),
    }


class LabelledBatches(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, vectors: np.ndarray, labels: np.ndarray, size: int, seed: int) -> None:
        self.vectors, self.labels, self.size, self.seed = vectors, labels, size, seed

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        rows = np.random.default_rng([self.seed, step]).integers(len(self.labels), size=self.size)
        return torch.from_numpy(self.vectors[rows]), torch.from_numpy(self.labels[rows])
