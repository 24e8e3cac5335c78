"""A trained network, applied to the features of whole utterances."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch

from sv.errors import UserError
from sv.methods.networks.catalogue import NETWORKS, build_network
from sv.methods.networks.fusing import fuse
from sv.methods.networks.hardware import autocast, choose_device, choose_dtype
from sv.methods.networks.padding import SPARE_FRAMES, Padding
from sv.methods.networks.quantising import Peaks, quantise
from sv.methods.networks.settings import Architecture, Hardware

K = TypeVar("K", bound=Hashable)

MAX_FRAMES = 10_000  # Longer input is embedded in parts and averaged, as in Kaldi.
GPU_BATCH_FRAMES = 16_384


def load_weights(network: torch.nn.Module, weights: dict[str, np.ndarray], device: torch.device | str = "cpu") -> None:
    """Strictly, and ready for inference."""
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise UserError(f"the model's weights do not fit its description: {error}") from None
    network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class Embedder:
    """Batches utterances of like length. A batch's shape depends on that length alone, and its padding is
    masked, so no neighbour can change an embedding. With `peaks`, the convolutions run in 8 bits.
    """

    def __init__(
        self, architecture: Architecture, weights: dict[str, np.ndarray], hardware: Hardware, peaks: Peaks | None = None
    ) -> None:
        self.device = choose_device(hardware)
        self.dtype = choose_dtype(hardware, self.device)
        self.network, self.masks = build_network(architecture), architecture.network.kind in NETWORKS
        load_weights(self.network, weights, self.device)
        if peaks:
            quantise(self.network, peaks)
        else:
            fuse(self.network, self.device, self.dtype)

    def __call__(self, utterances: Iterable[tuple[K, np.ndarray]]) -> dict[K, np.ndarray]:
        """Each key's features (frames, dim) to its embedding."""
        parts = defaultdict(list)
        with torch.inference_mode(), autocast(self.device, self.dtype):
            # Results are fetched after the last batch, so that a GPU works while the next is read.
            results = [(keys, self._embed(features)) for keys, features in self._batches(utterances)]
        for keys, batch in results:
            for (key, number), embedding in zip(keys, batch.float().cpu().numpy(), strict=False):
                parts[key].append((number, embedding))
        embeddings = {key: np.mean([row for _, row in sorted(rows)], axis=0) for key, rows in parts.items()}
        if not all(np.isfinite(embedding).all() for embedding in embeddings.values()):
            raise UserError("the network gave NaN or infinity; try precision=float32")
        return embeddings

    def _batches(
        self, utterances: Iterable[tuple[K, np.ndarray]]
    ) -> Iterator[tuple[list[tuple[K, int]], list[np.ndarray]]]:
        waiting: dict[tuple[int, int], dict[tuple[K, int], np.ndarray]] = defaultdict(dict)
        for key, features in utterances:
            if (missing := getattr(self.network, "min_frames", 1) - len(features)) > 0:
                features = np.pad(features, ((missing // 2, missing - missing // 2), (0, 0)), "edge")
            for number, part in enumerate(np.array_split(features, -(-len(features) // MAX_FRAMES))):
                shape = self._shape(len(part))
                waiting[shape][key, number] = part
                if len(waiting[shape]) == shape[0]:
                    yield list(waiting[shape]), list(waiting.pop(shape).values())
        yield from ((list(batch), list(batch.values())) for batch in waiting.values())

    def _shape(self, frames: int) -> tuple[int, int]:
        """Rows and frames. Kernels are prepared for each shape, so there are few."""
        if not self.masks:
            return 1, frames
        frames, on_gpu = frames + SPARE_FRAMES, self.device.type == "cuda"
        step = max(32, 1 << frames.bit_length() >> (3 if on_gpu else 6))
        frames += -frames % step
        return max(1, GPU_BATCH_FRAMES // frames) if on_gpu else 1, frames  # On a CPU, one row stays in the cache.

    def _embed(self, parts: list[np.ndarray]) -> torch.Tensor:
        rows, frames = self._shape(len(parts[0]))
        pinned = self.device.type == "cuda"
        batch = torch.zeros(rows, frames, parts[0].shape[1], pin_memory=pinned)
        lengths = torch.full((rows,), len(parts[0]), pin_memory=pinned)
        for row, part in enumerate(parts):
            batch.numpy()[row, : len(part)], lengths.numpy()[row] = part, len(part)
        batch, lengths = batch.to(self.device, non_blocking=True), lengths.to(self.device, non_blocking=True)
        return self.network(batch, Padding(lengths)) if self.masks else self.network(batch)
