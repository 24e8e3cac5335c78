"""ResNet convolutions in 8 bits, on x86 (Jacob et al., CVPR 2018).

Weights have a scale for each output channel. Activations have one for each unit, from the largest value that
it gave on the user's data.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sv.errors import UserError
from sv.methods.networks.fusing import Fused, OneDnn, replace_units, typical_shape
from sv.methods.networks.resnet import Block, ResNet, Unit

Peaks = dict[str, float]  # by unit
HEADROOM = 1.1  # for louder activations than the sample's


def require_int8(kind: str, device_type: str) -> None:
    if kind != "resnet":
        raise UserError(f"precision=int8 is for ResNets, but this model has network.kind={kind}; leave precision out")
    if device_type != "cpu":
        raise UserError("precision=int8 is for ResNets on a CPU; set device=cpu, or leave precision out")
    if not torch.cpu.get_capabilities().get("avx2"):
        raise UserError("precision=int8 needs an x86 processor with AVX2")


def weight_levels() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which full 8-bit weights would overflow."""
    return 127 if any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni"))) else 63


def measure_peaks(network: nn.Module, run: Callable[[], object]) -> Peaks:
    """The largest magnitude from each fused unit during `run`."""
    units = {unit: name for name, unit in network.named_modules() if isinstance(unit, Fused)}
    peaks = dict.fromkeys(units.values(), 1e-6)

    def observe(unit: nn.Module, inputs: object, maps: Tensor) -> None:
        assert isinstance(unit, Fused)
        peaks[units[unit]] = max(peaks[units[unit]], float(maps.amax() if unit.relu else maps.abs().amax()))

    for unit in units:
        unit.register_forward_hook(observe)
    run()
    return peaks


class Code:
    """value = scale * (byte - zero)"""

    def __init__(self, peak: float, signed: bool) -> None:
        self.scale, self.zero = HEADROOM * peak / (127 if signed else 255), 128 * signed


class Stem(OneDnn):
    """Features stay in floating point. Scaled weights make the outputs the bytes' values."""

    def __init__(self, unit: Unit, code: Code) -> None:
        unit.norm.weight.data /= code.scale
        unit.norm.bias.data = unit.norm.bias.data / code.scale + 0.5  # The cast truncates.
        super().__init__(unit, torch.float32)

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        operands = maps, self.packed, self.bias, *self.geometry
        values = torch.ops.mkldnn._convolution_pointwise(*operands, "hardtanh", [0.0, 255.0], "")
        return torch.from_numpy(values.numpy().astype(np.uint8))  # four times as fast as torch's cast


class Int8(Fused):
    def __init__(self, unit: Unit, source: Code, result: Code, residual: Code) -> None:
        super().__init__(unit, torch.float32)
        self.source, self.result, self.residual = source, result, residual
        self.geometry = self.stride, self.margin, [1, 1], 1
        scales = self.weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / weight_levels()
        integers = (self.weight / scales.view(-1, 1, 1, 1)).round().to(torch.int8)
        packed = torch.ops.onednn.qconv_prepack(integers, scales, source.scale, 0, *self.geometry, typical_shape(unit))
        self.operands = source.scale, 0, packed, scales, torch.zeros(len(scales), dtype=torch.long)

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        convolve = torch.ops.onednn.qconv2d_pointwise
        rest = self.bias, *self.geometry, self.result.scale, self.result.zero, None
        if residual is None:
            return convolve(maps, *self.operands, *rest, "relu" if self.relu else "none", [], "")
        added = self.residual.scale, self.residual.zero, "sum", 1.0
        return convolve.binary(maps, *self.operands, residual, *rest, *added, "relu", [], "")


def quantise(network: nn.Module, peaks: Peaks) -> None:
    assert isinstance(network, ResNet)
    units = {name: unit for name, unit in network.named_modules() if isinstance(unit, Unit)}
    codes: dict[nn.Module, Code] = {unit: Code(peaks[name], signed=not unit.relu) for name, unit in units.items()}
    stream = codes[network.stem]
    made: dict[nn.Module, nn.Module] = {network.stem: Stem(network.stem, stream)}
    for block in (module for module in network.modules() if isinstance(module, Block)):
        residual = codes.get(block.shortcut, stream)
        if isinstance(block.shortcut, Unit):
            made[block.shortcut] = Int8(block.shortcut, stream, residual, residual)
        for unit in block.units:
            assert isinstance(unit, Unit)
            made[unit], stream = Int8(unit, stream, codes[unit], residual), codes[unit]
    replace_units(network, lambda name, unit: made[unit])
    network.pool.register_forward_pre_hook(lambda pool, inputs: (inputs[0].float().mul_(stream.scale), *inputs[1:]))
