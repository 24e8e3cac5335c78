"""ResNet (He et al., CVPR 2016) and Res2Net (Gao et al., TPAMI 2021) on spectrograms, as in Zeinali et al. (2019).

Maps are (batch, channels, frequency, frames).
"""

import torch
from torch import Tensor, nn

from sv.methods.networks.padding import UNPADDED, Padding
from sv.methods.networks.pooling import make_pooling, to_frames
from sv.methods.networks.settings import Network

STRIDES = (1, 2, 2, 2)
EXPANSION = 4  # of a bottleneck block
RES2_GROUPS, RES2_SHARE = 4, 48 / 64  # Gao et al.'s 48w x 4s

Size = int | tuple[int, int]  # one value for both axes, or (frequency, frames)


class Unit(nn.Module):
    """Convolution, batch norm, an optional sum and ReLU: what one fused kernel does at inference."""

    def __init__(self, inputs: int, outputs: int, size: Size, stride: Size = 1, relu: bool = True) -> None:
        super().__init__()
        height, width = _to_pair(size)
        self.conv = nn.Conv2d(inputs, outputs, size, stride, (height // 2, width // 2), bias=False)
        self.norm, self.relu = nn.BatchNorm2d(outputs), relu

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        conv, (frequency_stride, time_stride) = self.conv, self.conv.stride
        # oneDNN's gradient of a strided pointwise convolution corrupts memory on a part of a block of channels.
        if conv.kernel_size == (1, 1) and conv.in_channels % 16:
            maps = self.norm(nn.functional.conv2d(maps[..., ::frequency_stride, ::time_stride], conv.weight))
        else:
            maps = self.norm(conv(maps))
        if residual is not None:
            maps += residual
        return maps.relu_() if self.relu else maps


class Block(nn.Module):
    """The last of `units` adds the shortcut."""

    def __init__(self, units: list[Unit], stride: Size) -> None:
        super().__init__()
        inputs, self.outputs = units[0].conv.in_channels, units[-1].conv.out_channels
        self.units, self.stride = nn.ModuleList(units), _to_pair(stride)[1]  # the stride in time
        same = _to_pair(stride) == (1, 1) and inputs == self.outputs
        self.shortcut = nn.Identity() if same else Unit(inputs, self.outputs, 1, stride, relu=False)


class Basic(Block):
    def __init__(self, inputs: int, width: int, stride: Size) -> None:
        super().__init__([Unit(inputs, width, 3, stride), Unit(width, width, 3)], stride)

    def forward(self, maps: Tensor, padding: Padding) -> Tensor:
        first, second = self.units
        return second(padding.strided(self.stride).clear(first(padding.clear(maps))), self.shortcut(maps))


class Bottleneck(Block):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        units = [Unit(inputs, width, 1), Unit(width, width, 3, stride), Unit(width, EXPANSION * width, 1)]
        super().__init__(units, stride)

    def forward(self, maps: Tensor, padding: Padding) -> Tensor:
        reduce, convolve, expand = self.units
        return expand(convolve(padding.clear(reduce(maps))), self.shortcut(maps))


class Res2(Block):
    """Each group but the last is convolved, after adding the one before it. A stride takes the place of the sums."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        group = max(1, int(width * RES2_SHARE))
        groups = [Unit(group, group, 3, stride) for _ in range(RES2_GROUPS - 1)]
        inner = RES2_GROUPS * group
        super().__init__([Unit(inputs, inner, 1), *groups, Unit(inner, EXPANSION * width, 1)], stride)

    def forward(self, maps: Tensor, padding: Padding) -> Tensor:
        reduce, *groups, expand = self.units
        *parts, last = padding.clear(reduce(maps)).chunk(RES2_GROUPS, dim=1)
        outputs: list[Tensor] = []
        for unit, part in zip(groups, parts, strict=True):
            outputs.append(unit(padding.clear(part + outputs[-1]) if outputs and self.stride == 1 else part))
        outputs.append(last if self.stride == 1 else nn.functional.avg_pool2d(last, 3, self.stride, 1))
        return expand(torch.cat(outputs, dim=1), self.shortcut(maps))


class ResNet(nn.Module):
    def __init__(self, feature_dim: int, settings: Network) -> None:
        super().__init__()
        kind = Res2 if settings.kind == "res2net" else Bottleneck if settings.bottleneck else Basic
        channels, height, dim = settings.channels, feature_dim, settings.embedding_dim
        self.stem = Unit(1, channels, 3)
        self.stages = nn.ModuleList()
        for stage, (count, stride) in enumerate(zip(settings.blocks, STRIDES, strict=True)):
            blocks: list[Block] = []
            for number in range(count):
                blocks.append(kind(channels, settings.channels << stage, 1 if number else stride))
                channels = blocks[-1].outputs
            self.stages.append(nn.ModuleList(blocks))
            height = -(-height // stride)
        self.pool = make_pooling(settings.pooling, channels * height)
        self.embed = nn.Sequential(nn.Linear(self.pool.size, dim))
        if settings.second_layer:
            self.embed.extend([nn.ReLU(), nn.BatchNorm1d(dim, affine=False), nn.Linear(dim, dim)])
        if settings.embedding_norm:
            self.embed.append(nn.BatchNorm1d(dim))

    def forward(self, features: Tensor, padding: Padding = UNPADDED) -> Tensor:
        maps = self.stem(to_spectrogram(padding.fill(features, 0)))
        for stage, stride in zip(self.stages, STRIDES, strict=True):
            for number, block in enumerate(stage.children()):
                maps = block(maps, padding)
                padding = padding if number else padding.strided(stride)
        statistics = self.pool(to_frames(maps), padding)
        with torch.autocast(features.device.type, enabled=False):
            return self.embed(statistics)


def to_spectrogram(features: Tensor) -> Tensor:
    """(batch, frames, dim) to channels-last maps (batch, 1, dim, frames)."""
    return features.mT.contiguous().unsqueeze(3).permute(0, 3, 1, 2)


def _to_pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
