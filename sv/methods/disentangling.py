"""Settings for UAI and for probes, and the trained UAI encoder, which needs no torch."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sv.methods.networks.small import SmallOptimisation

BLOCK = 8192


class UaiSettings(SmallOptimisation):
    steps: PositiveInt = 50_000
    batch_size: PositiveInt = 512
    width: PositiveInt = Field(512, description="units in the encoder's and the decoder's layers")
    speaker_dim: PositiveInt = Field(128, description="of h1, the new embedding")
    nuisance_dim: PositiveInt = Field(32, description="of h2")
    dropout: float = Field(0.75, ge=0, lt=1, description="of h1, on its way to the decoder")
    speaker_weight: PositiveFloat = 100.0
    reconstruction_weight: NonNegativeFloat = 5.0
    adversary_weight: NonNegativeFloat = 50.0


class ProbeSettings(SmallOptimisation):
    steps: PositiveInt = Field(2000, description="at most")
    learning_rate: PositiveFloat = 2e-4
    checkpoint_steps: PositiveInt = Field(25, description="steps between validations")
    patience: PositiveInt = Field(5, description="validations without a gain, before training stops")
    batch_size: PositiveInt = 128
    layers: int = Field(4, ge=0, description="hidden ones; 0 is a linear probe")
    width: PositiveInt = 256
    folds: int = Field(4, ge=3, description="each is tested once, while the next one validates")
    max_utterances: PositiveInt = Field(50_000, description="a random subset is used")


def standardiser(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean (dim,), and one scale (1,) for all dimensions."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    variance = np.einsum("nd,nd->", vectors, vectors, dtype=np.float64) / vectors.size - np.mean(mean**2)
    return mean.astype(np.float32), np.sqrt([max(variance, 1e-20)]).astype(np.float32)


def encode(vectors: np.ndarray, weights: Mapping[str, np.ndarray], speaker_dim: int) -> np.ndarray:
    """h1 (n, speaker_dim), from the arrays of `networks.uai.Encoder`."""
    parts = []
    for start in range(0, len(vectors), BLOCK):
        hidden = (vectors[start : start + BLOCK] - weights["mean"]) / weights["scale"]
        for layer in (0, 2, 4):
            hidden = (hidden.clip(min=0) if layer else hidden) @ weights[f"layers.{layer}.weight"].T
            hidden += weights[f"layers.{layer}.bias"]
        parts.append(np.tanh(hidden[:, :speaker_dim]))
    return np.concatenate(parts)
