"""ECAPA-TDNN (Desplanques et al., Interspeech 2020), in the variant that WeSpeaker publishes."""

import torch
from torch import Tensor, nn

from sv.methods.networks.padding import UNPADDED, Padding
from sv.methods.networks.pooling import make_pooling, to_frames
from sv.methods.networks.settings import ECAPA_GROUPS, Network
from sv.methods.networks.tdnn import frame_layer, to_row

SPACINGS = (2, 3, 4)
GATE_UNITS = 128


class Block(nn.Module):
    """A Res2 convolution between two pointwise ones, and a squeeze-and-excitation gate."""

    def __init__(self, width: int, spacing: int) -> None:
        super().__init__()
        self.spacing, group = spacing, width // ECAPA_GROUPS
        self.enter = frame_layer(width, width)
        self.groups = nn.ModuleList(frame_layer(group, group, 3, spacing, pad=True) for _ in range(ECAPA_GROUPS - 1))
        self.leave = frame_layer(width, width)
        self.gate = nn.Sequential(nn.Linear(width, GATE_UNITS), nn.ReLU(), nn.Linear(GATE_UNITS, width), nn.Sigmoid())

    def forward(self, maps: Tensor, padding: Padding) -> Tensor:
        *parts, last = self.enter(maps).chunk(ECAPA_GROUPS, dim=1)
        outputs: list[Tensor] = []
        for layer, part in zip(self.groups, parts, strict=True):
            outputs.append(layer(padding.clear(part + outputs[-1] if outputs else part, self.spacing)))
        hidden = self.leave(torch.cat([*outputs, last], dim=1))
        return maps + hidden * self.gate(padding.mean(to_frames(hidden)))[..., None, None]


class Ecapa(nn.Module):
    def __init__(self, feature_dim: int, settings: Network) -> None:
        super().__init__()
        self.stem = frame_layer(feature_dim, settings.width, 5, pad=True)
        self.blocks = nn.ModuleList(Block(settings.width, spacing) for spacing in SPACINGS)
        self.merge = nn.Conv2d(len(SPACINGS) * settings.width, settings.pooled_width, 1)
        self.pool = make_pooling(settings.pooling, settings.pooled_width)
        self.embed = nn.Sequential(nn.BatchNorm1d(self.pool.size), nn.Linear(self.pool.size, settings.embedding_dim))
        if settings.embedding_norm:
            self.embed.append(nn.BatchNorm1d(settings.embedding_dim))

    def forward(self, features: Tensor, padding: Padding = UNPADDED) -> Tensor:
        maps = [self.stem(to_row(padding.fill(features, 0)))]
        for block in self.blocks:
            maps.append(block(maps[-1], padding))
        statistics = self.pool(to_frames(self.merge(torch.cat(maps[1:], dim=1)).relu_()), padding)
        with torch.autocast(features.device.type, enabled=False):
            return self.embed(statistics)
