"""Applying an embedding network to features, in any process."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from sv.errors import UserError
from sv.files.models import Arrays
from sv.methods.backends.protocol import row_norms
from sv.methods.networks.embedder import Embedder
from sv.methods.networks.hardware import choose_device
from sv.methods.networks.quantising import Peaks, measure_peaks, require_int8
from sv.methods.networks.settings import Architecture, Hardware
from sv.stages.frames import Marked

log = logging.getLogger(__name__)

SAMPLE_UTTERANCES, SAMPLE_FRAMES = 16, 300  # to set the 8-bit ranges; half as many others check them


class NetworkInference:
    """The counterpart of `IvectorInference`. Each process builds the network once, from `load_weights()`."""

    def __init__(self, architecture: Architecture, load_weights: Callable[[], Arrays], hardware: Hardware) -> None:
        self.architecture, self.load_weights, self.hardware = architecture, load_weights, hardware
        self.peaks: Peaks | None = None

    def __call__(self, utterances: Iterable[Marked]) -> list[np.ndarray]:
        embeddings = self.embedder(enumerate(utterance.speech for utterance in utterances))
        return [embeddings[index] for index in range(len(embeddings))]

    def quantise(self, shuffled_utterances: Iterable[Marked], min_cosine: float) -> None:
        """Go over to 8 bits, with ranges from a sample of the data, and compare with float32 on another."""
        require_int8(self.architecture.network.kind, choose_device(self.hardware).type)
        sample = [
            (key, features[max(0, len(features) - SAMPLE_FRAMES) // 2 :][:SAMPLE_FRAMES])
            for key, features, _ in islice(shuffled_utterances, SAMPLE_UTTERANCES * 3 // 2)
        ]
        if not sample:  # The shards will say why.
            return
        exact, checked = self._build_embedder(), sample[SAMPLE_UTTERANCES:] or sample
        expected = np.array(list(exact(checked).values()))
        self.peaks = measure_peaks(exact.network, lambda: exact(sample[:SAMPLE_UTTERANCES]))
        actual = np.array(list(self.embedder(checked).values()))
        worst = np.vecdot(actual / row_norms(actual), expected / row_norms(expected)).min()
        if worst < min_cosine:
            raise UserError(f"in int8 an embedding has a cosine of {worst:.4f} with float32's, below {min_cosine=}")
        log.info(f"int8 agrees with float32 to a cosine of {worst:.4f} or more, on {len(checked)} utterances")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "embedder"}

    @cached_property
    def embedder(self) -> Embedder:
        return self._build_embedder()

    def _build_embedder(self) -> Embedder:
        return Embedder(self.architecture, self.load_weights(), self.hardware, self.peaks)
