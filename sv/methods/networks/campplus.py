"""CAM++ (Wang et al., Interspeech 2023): a 2-d residual front, then a densely connected TDNN with context-aware masks.

Maps are (batch, channels, frequency, frames). In the TDNN, the frequency axis has size 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sv.methods.networks.padding import UNPADDED, Padding
from sv.methods.networks.pooling import make_pooling, to_frames
from sv.methods.networks.resnet import Basic, Unit, to_spectrogram
from sv.methods.networks.settings import Network
from sv.methods.networks.tdnn import to_row

FREQUENCY_STRIDES = (2, 1, 2, 1)  # of the residual blocks
DILATIONS = (1, 2, 2)  # of the dense blocks
BOTTLENECK_FACTOR = 4  # bottleneck channels per channel of `growth_rate`
TDNN_KERNEL_SIZE, TDNN_STRIDE = 5, 2
SEGMENT_FRAMES = 100  # after the TDNN's stride


class Segments(NamedTuple):
    """The division of a batch's frames into segments of SEGMENT_FRAMES, which all dense layers share."""

    membership: Tensor  # (frames, segments): 1 at each frame's segment
    weights: Tensor  # (batch, segments, frames): maps frames to the utterance's mean plus each segment's mean
    padding: Padding

    @classmethod
    def from_frames(cls, frames: Tensor, padding: Padding) -> "Segments":
        """Segment `frames` (batch, frames, channels). A row's last segment is averaged over its own length."""
        frame_count, device = frames.shape[1], frames.device
        indices = torch.arange(frame_count, device=device) // SEGMENT_FRAMES
        segment_count = (frame_count + SEGMENT_FRAMES - 1) // SEGMENT_FRAMES
        membership = (indices[:, None] == torch.arange(segment_count, device=device)).float()
        is_valid = padding.fill(torch.ones_like(frames[..., :1], dtype=torch.float32), 0).mT
        is_member = is_valid * membership.T
        segment_weights = is_member / is_member.sum(dim=2, keepdim=True).clamp(min=1)
        return cls(membership, segment_weights + is_valid / is_valid.sum(dim=2, keepdim=True), padding)


class DenseLayer(nn.Module):
    """A bottleneck and a dilated convolution, whose output is multiplied by a mask computed from the context."""

    def __init__(self, input_channels: int, growth_rate: int, dilation: int) -> None:
        super().__init__()
        channels = BOTTLENECK_FACTOR * growth_rate
        self.norm = nn.BatchNorm2d(input_channels)
        self.bottleneck = Unit(input_channels, channels, 1)
        self.conv = nn.Conv2d(channels, growth_rate, (1, 3), padding=(0, dilation), dilation=(1, dilation), bias=False)
        self.mask = nn.Sequential(
            nn.Linear(channels, channels // 2), nn.ReLU(), nn.Linear(channels // 2, growth_rate), nn.Sigmoid()
        )

    def forward(self, maps: Tensor, segments: Segments) -> Tensor:
        hidden = segments.padding.fill(to_frames(self.bottleneck(self.norm(maps).relu_())), 0)
        masks = self.mask(segments.weights @ hidden)  # (batch, segments, growth_rate)
        # A product repeats the masks, because the gradient of indexing is not deterministic on a GPU.
        return self.conv(to_row(hidden)) * to_row(segments.membership @ masks)


class DenseBlock(nn.Module):
    """Each layer reads the outputs of all earlier ones. A transition then halves the channel count."""

    def __init__(self, input_channels: int, growth_rate: int, layer_count: int, dilation: int) -> None:
        super().__init__()
        channels = input_channels + layer_count * growth_rate
        self.layers = nn.ModuleList(
            DenseLayer(layer_channels, growth_rate, dilation)
            for layer_channels in range(input_channels, channels, growth_rate)
        )
        self.norm = nn.BatchNorm2d(channels)
        self.transition = nn.Conv2d(channels, channels // 2, 1, bias=False)

    def forward(self, maps: Tensor, segments: Segments) -> Tensor:
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps, segments)], dim=1)
        return self.transition(self.norm(maps).relu_())


class CamPlusPlus(nn.Module):
    def __init__(self, feature_dim: int, settings: Network) -> None:
        super().__init__()
        self.input_floor, channels = settings.input_floor, settings.channels
        self.stem = Unit(1, channels, 3)
        self.residual_blocks = nn.ModuleList(Basic(channels, channels, (stride, 1)) for stride in FREQUENCY_STRIDES)
        self.downsample = Unit(channels, channels, 3, (2, 1))
        height = (feature_dim + 7) // 8  # after three strides of 2
        width = BOTTLENECK_FACTOR * settings.growth_rate
        self.tdnn = Unit(channels * height, width, (1, TDNN_KERNEL_SIZE), (1, TDNN_STRIDE))
        self.dense_blocks = nn.ModuleList()
        for layer_count, dilation in zip(settings.dense_layers, DILATIONS, strict=True):
            block = DenseBlock(width, settings.growth_rate, layer_count, dilation)
            self.dense_blocks.append(block)
            width = block.transition.out_channels
        self.norm = nn.BatchNorm2d(width)
        self.pool = make_pooling(settings.pooling, width)
        self.embed = nn.Sequential(
            nn.Linear(self.pool.size, settings.embedding_dim, bias=False),
            nn.BatchNorm1d(settings.embedding_dim, affine=False),
        )

    def forward(self, features: Tensor, padding: Padding = UNPADDED) -> Tensor:
        if self.input_floor is not None:
            features = features.clamp(min=self.input_floor)
            features = features - padding.mean(features)[:, None]
        maps = self.stem(to_spectrogram(padding.fill(features, 0)))
        for block in self.residual_blocks:
            maps = block(maps, padding)
        maps = self.tdnn(to_row(padding.fill(to_frames(self.downsample(padding.clear(maps))), 0)))
        padding = padding.strided(TDNN_STRIDE)
        segments = Segments.from_frames(to_frames(maps), padding)
        for block in self.dense_blocks:
            maps = block(maps, segments)
        statistics = self.pool(to_frames(self.norm(maps).relu_()), padding)
        with torch.autocast(features.device.type, enabled=False):
            return self.embed(statistics)
