"""The x-vector network (Snyder et al., ICASSP 2018, table 1), up to the embedding."""

import torch
from torch import Tensor, nn

from sv.methods.networks.padding import UNPADDED, Padding
from sv.methods.networks.pooling import Statistics, make_pooling, to_frames
from sv.methods.networks.settings import Network

CONTEXTS = ((5, 1), (3, 2), (3, 3), (1, 1), (1, 1))  # taps and their spacing, for frame layers 1 to 5
REACH = sum(spacing * (taps - 1) for taps, spacing in CONTEXTS)
VARIANCE_FLOOR = 1e-5


class Tdnn(nn.Module):
    min_frames = REACH + 1

    def __init__(self, feature_dim: int, settings: Network) -> None:
        super().__init__()
        widths = [feature_dim, *[settings.width] * 4, settings.pooled_width]
        self.frames = nn.Sequential(
            *(
                frame_layer(inputs, outputs, taps, spacing)
                for inputs, outputs, (taps, spacing) in zip(widths[:-1], widths[1:], CONTEXTS, strict=True)
            )
        )
        plain, units = settings.pooling == "statistics", settings.pooled_width
        self.pool = Statistics(units, 0, VARIANCE_FLOOR) if plain else make_pooling(settings.pooling, units)
        self.segment = nn.Linear(self.pool.size, settings.embedding_dim)

    def forward(self, features: Tensor, padding: Padding = UNPADDED) -> Tensor:
        statistics = self.pool(to_frames(self.frames(to_row(features))), padding.shortened(REACH))
        with torch.autocast(features.device.type, enabled=False):
            return self.segment(statistics)


def frame_layer(inputs: int, outputs: int, taps: int = 1, spacing: int = 1, pad: bool = False) -> nn.Sequential:
    """A convolution of height 1, because only 2-d ones have the fast channels-last kernels."""
    margin = (0, spacing * (taps // 2) * pad)
    convolution = nn.Conv2d(inputs, outputs, (1, taps), padding=margin, dilation=(1, spacing))
    return nn.Sequential(convolution, nn.ReLU(inplace=True), nn.BatchNorm2d(outputs))


def to_row(features: Tensor) -> Tensor:
    """(batch, frames, dim) to maps (batch, dim, 1, frames), without a copy."""
    return features.unsqueeze(1).permute(0, 3, 1, 2)
