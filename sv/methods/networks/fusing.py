"""ResNet units for inference: batch norm folded into the convolution, and the sum and ReLU into its kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from sv.methods.networks.campplus import DenseBlock
from sv.methods.networks.campplus_fusion import FusedDenseBlock
from sv.methods.networks.hardware import cpu_has_bfloat16
from sv.methods.networks.resnet import Unit


class Fused(nn.Module):
    """A unit in one precision. It may overwrite its residual."""

    def __init__(self, unit: Unit, dtype: torch.dtype) -> None:
        super().__init__()
        conv = fuse_conv_bn_eval(unit.conv, unit.norm).requires_grad_(False)
        assert conv.bias is not None
        self.weight, self.bias = conv.weight.data.to(dtype, memory_format=torch.channels_last), conv.bias.data.to(dtype)
        self.stride, self.margin, self.relu = list(conv.stride), list(map(int, conv.padding)), unit.relu

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        maps = nn.functional.conv2d(maps.to(self.weight.dtype), self.weight, self.bias, self.stride, self.margin)
        if residual is not None:
            maps += residual
        return maps.relu_() if self.relu else maps


class OneDnn(Fused):
    """On x86. The weights are laid out for the kernel once, not on every call."""

    def __init__(self, unit: Unit, dtype: torch.dtype) -> None:
        super().__init__(unit, dtype)
        self.geometry = self.margin, self.stride, [1, 1], 1
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, typical_shape(unit))

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        operands = maps.to(self.weight.dtype), self.packed, self.bias, *self.geometry
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, "relu" if self.relu else "none", [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(residual, *operands, "add", None, "relu", [], "")


class Winograd(Fused):
    """A 3x3 unit in float32 with half the products: F(4, 3) of Lavin and Gray (CVPR 2016), along frequency.

    Along time it is an ordinary convolution, so padding stays out.
    """

    DATA = torch.tensor([
        [4., 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
    ])  # fmt: skip
    FILTER = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
    RESULT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])

    def __init__(self, unit: Unit, dtype: torch.dtype) -> None:
        super().__init__(unit, dtype)
        self.taps = torch.einsum("pf,oift->tpio", self.FILTER, self.weight).contiguous()

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        batch, channels, height, frames = maps.shape
        points = maps.new_zeros(6, frames + 2, channels)  # The first and last frames stay zero.
        shape = batch, height, frames, len(self.bias)
        result = maps.new_empty(shape) if residual is None else residual.permute(0, 2, 3, 1).contiguous()
        for bins, outputs in zip(maps.permute(0, 2, 3, 1).flatten(2), result.flatten(2), strict=True):
            for first in range(0, height, 4):  # Four bins at a time stay in the cache.
                low, high = max(0, first - 1), min(height, first + 5)
                data = self.DATA[:, low - first + 1 : high - first + 1]
                torch.mm(data, bins[low:high], out=points[:, 1:-1].view(6, -1))
                products = points[:, :-2] @ self.taps[0]
                products.baddbmm_(points[:, 1:-1], self.taps[1]).baddbmm_(points[:, 2:], self.taps[2])
                products[1] += self.bias  # This point reaches all four bins unscaled.
                block = outputs[first : first + 4]
                block.addmm_(self.RESULT[: len(block)], products.flatten(1), beta=residual is not None).relu_()
        return result.permute(0, 3, 1, 2)

    @staticmethod
    def suits(unit: Unit) -> bool:
        conv = unit.conv
        return conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.in_channels >= 32 and unit.relu


class CuDnn(Fused):
    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.relu or maps.shape[1] % 8:  # The fused kernels are for whole groups of channels.
            return super().forward(maps, residual)
        rest = self.bias, self.stride, self.margin, [1, 1], 1
        if residual is None:
            return torch.cudnn_convolution_relu(maps, self.weight, *rest)
        return torch.cudnn_convolution_add_relu(maps, self.weight, residual, 1, *rest)


def fuse(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    has = torch.cpu.get_capabilities().get
    native = cpu_has_bfloat16() if dtype == torch.bfloat16 else has("avx2")
    on_x86 = native and dtype != torch.float16 and torch.backends.mkldnn.is_available()
    kind = CuDnn if device.type == "cuda" else OneDnn if on_x86 else Fused
    if kind is OneDnn:
        for name, module in list(network.named_modules()):
            if isinstance(module, DenseBlock):
                network.set_submodule(name, FusedDenseBlock(module, dtype))
    # With AVX-512, oneDNN can be twice as fast as the matrix products that Winograd needs.
    narrow = kind is OneDnn and not has("avx512_f")
    replace_units(network, lambda name, unit: (Winograd if narrow and Winograd.suits(unit) else kind)(unit, dtype))


def replace_units(network: nn.Module, make: Callable[[str, Any], nn.Module]) -> None:
    for name, module in list(network.named_modules()):
        if isinstance(module, Unit):
            network.set_submodule(name, make(name, module))


def typical_shape(unit: Unit) -> list[int]:
    """The kernels choose the layout of their weights by the input."""
    return [1, unit.conv.in_channels, 20, 200]
