"""Pooling frames (batch, frames, units) into means and standard deviations (batch, size), in float32."""

import torch
from torch import Tensor, nn

from sv.methods.networks.padding import UNPADDED, Padding

VARIANCE_FLOOR = 1e-7
ATTENTION_UNITS = 128
QUERIES, HEADS, HEAD_UNITS = 2, 8, 64


class Statistics(nn.Module):
    def __init__(self, units: int, correction: int = 1, floor: float = VARIANCE_FLOOR) -> None:
        super().__init__()
        self.size, self.correction, self.floor = 2 * units, correction, floor

    def forward(self, frames: Tensor, padding: Padding = UNPADDED) -> Tensor:
        if frames.dtype == torch.float16:  # Squares could overflow.
            frames = frames.float()
        mean, counts = padding.mean(frames), padding.counts(frames)
        deviation = frames - mean[:, None].to(frames.dtype)
        variance = padding.mean(deviation * deviation) * (counts / (counts - self.correction).clamp(min=1))
        return torch.cat([mean, (variance + self.floor).sqrt()], dim=1)


class Attentive(nn.Module):
    """Each unit weighs its frames (Okabe et al., Interspeech 2018; Desplanques et al., Interspeech 2020).

    With `context`, the attention also sees the utterance's mean and deviation.
    """

    def __init__(self, units: int, context: bool = False, hidden: int = ATTENTION_UNITS) -> None:
        super().__init__()
        self.size = 2 * units
        self.context = Statistics(units) if context else None
        self.hidden = nn.Linear(3 * units if context else units, hidden)
        self.scores = nn.Linear(hidden, units)

    def forward(self, frames: Tensor, padding: Padding = UNPADDED) -> Tensor:
        units, weight = frames.shape[2], self.hidden.weight
        hidden = nn.functional.linear(frames, weight[:, :units], self.hidden.bias)
        if self.context:  # It is the same for every frame, so it is multiplied once.
            hidden = hidden + nn.functional.linear(self.context(frames, padding), weight[:, units:])[:, None]
        weights = padding.fill(self.scores(hidden.tanh()), -torch.inf).softmax(dim=1, dtype=torch.float32)
        frames = padding.fill(frames, 0).float()
        weighted = weights * frames
        mean = weighted.sum(dim=1)
        variance = (weighted * frames).sum(dim=1) - mean * mean
        return torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt()], dim=1)


class MultiQuery(nn.Module):
    """MQMHA (Zhao et al., ICASSP 2022): each query pools every head, which is a slice of the units."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.size = 2 * QUERIES * units
        widths = [len(head) for head in torch.arange(units).tensor_split(HEADS)]
        self.queries = nn.ModuleList(
            nn.ModuleList(Attentive(width, hidden=HEAD_UNITS) for width in widths) for _ in range(QUERIES)
        )

    def forward(self, frames: Tensor, padding: Padding = UNPADDED) -> Tensor:
        slices = frames.tensor_split(HEADS, dim=2)
        pairs = (pair for query in self.queries for pair in zip(query.children(), slices, strict=True))
        return torch.cat([head(part, padding) for head, part in pairs], dim=1)


def make_pooling(kind: str, units: int) -> Statistics | Attentive | MultiQuery:
    if kind == "statistics":
        return Statistics(units)
    return MultiQuery(units) if kind == "mqmha" else Attentive(units, context=kind == "attentive-context")


def to_frames(maps: Tensor) -> Tensor:
    """(batch, channels, height, frames) to (batch, frames, units), with each channel's units together."""
    return maps.permute(0, 3, 1, 2).flatten(2)
