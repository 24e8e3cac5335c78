"""Unsupervised adversarial invariance for speaker embeddings (Peri et al., Odyssey 2020)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from sv.methods.disentangling import UaiSettings, standardiser
from sv.methods.networks.perceptrons import classify, perceptron


class Encoder(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, vectors: np.ndarray, settings: UaiSettings) -> None:
        super().__init__()
        for name, array in zip(("mean", "scale"), standardiser(vectors), strict=True):
            self.register_buffer(name, torch.from_numpy(array))
        self.sizes = [settings.speaker_dim, settings.nuisance_dim]
        self.layers = perceptron(vectors.shape[1], settings.width, settings.width, sum(self.sizes))

    def forward(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """The standardised input, h1 and h2."""
        standard = (vectors - self.mean) / self.scale
        return standard, *self.layers(standard).tanh().split(self.sizes, dim=1)


class Uai(nn.Module):
    """h1 must tell the speaker. The decoder gets little of h1, so the rest goes to h2; adversaries keep them apart."""

    def __init__(self, vectors: np.ndarray, speakers: int, settings: UaiSettings) -> None:
        super().__init__()
        self.settings, width, first, second = settings, settings.width, settings.speaker_dim, settings.nuisance_dim
        self.encoder = Encoder(vectors, settings)
        self.head = perceptron(first, -(-width // 2), width, speakers)
        self.decoder = perceptron(first + second, width, width, vectors.shape[1])
        self.adversaries = nn.ModuleList(perceptron(a, first, first, b) for a, b in ((first, second), (second, first)))

    def forward(self, vectors: Tensor, speakers: Tensor, *, progress: float) -> dict[str, Tensor]:
        """Both sides of the game step at once: each term reaches only the weights of its own side."""
        settings, (standard, h1, h2) = self.settings, self.encoder(vectors)
        measures = classify(self.head(h1), speakers)
        kept = functional.dropout(h1, settings.dropout, self.training)
        reconstruction = functional.mse_loss(self.decoder(torch.cat([kept, h2], dim=1)), standard)
        fooling, guessing = h1.new_zeros(()), h1.new_zeros(())
        for adversary, given, hidden in zip(self.adversaries, (h1, h2), (h2, h1), strict=True):
            fixed = {name: weight.detach() for name, weight in adversary.named_parameters()}
            guess = functional_call(adversary, fixed, given).tanh()
            fooling = fooling + functional.mse_loss(guess, 2 * torch.rand_like(hidden) - 1)
            guessing = guessing + functional.mse_loss(adversary(given.detach()).tanh(), hidden.detach())
        main = settings.reconstruction_weight * reconstruction + settings.adversary_weight * fooling
        loss = measures["loss"] + main / settings.speaker_weight + guessing
        return measures | {"loss": loss, "reconstruction": reconstruction, "adversary": guessing}
