"""CAM++'s dense blocks for inference on x86: one buffer in place of the concatenations, and folded batch norms.

Frames are (frames, channels), for one utterance at a time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sv.methods.networks.campplus import DenseBlock, DenseLayer, Segments
from sv.methods.networks.pooling import to_frames
from sv.methods.networks.tdnn import to_row

# oneDNN compiles a kernel for each shape, in about 1 ms. Tiles bound the number of shapes, and stay in the L2 cache.
TILE_FRAMES = 256
NEGLIGIBLE_SCALE = 1e-12  # of a batch norm; dividing by a smaller one could overflow


def compute_affine(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Return the scale and the shift (channels,) that a batch norm applies at inference."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.data * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias.data - scale * norm.running_mean


def fuse_pointwise_layer(
    input_norm: nn.BatchNorm2d, conv: nn.Conv2d, output_norm: nn.BatchNorm2d | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """Fuse batch norm, ReLU and a pointwise convolution, and with `output_norm` a second batch norm and ReLU.

    The result reads the leading channels of a buffer (frames, channels).
    """
    weight, bias = conv.weight.data.flatten(1), torch.zeros(conv.out_channels)
    if output_norm is not None:
        output_scale, bias = compute_affine(output_norm)
        weight = weight * output_scale[:, None]
    layer_class = Float32Pointwise if dtype == torch.float32 else Bfloat16Pointwise
    return layer_class(*compute_affine(input_norm), weight, bias, has_relu=output_norm is not None)


class Float32Pointwise:
    """relu(scale * x + shift) = scale * clamp(x) + shift, where x is clamped at -shift / scale.

    So the norm folds into the weights, and one pass over the input remains. The product is NumPy's, which in
    float32 is faster than oneDNN's and MKL's on AMD processors.
    """

    def __init__(self, scale: Tensor, shift: Tensor, weight: Tensor, bias: Tensor, has_relu: bool) -> None:
        is_constant = scale.abs() < NEGLIGIBLE_SCALE
        scale, shift = scale.where(~is_constant, 0), shift.where(~is_constant, shift.relu())
        self.lower_bounds = torch.where(scale > 0, -shift / scale, -torch.inf)
        self.upper_bounds = torch.where(scale < 0, -shift / scale, torch.inf)
        self.weight, self.bias, self.has_relu = (weight * scale).numpy(), bias + (weight * shift).sum(dim=1), has_relu

    def __call__(self, buffer: Tensor) -> Tensor:
        inputs = torch.clamp(buffer[:, : len(self.lower_bounds)], self.lower_bounds, self.upper_bounds)
        outputs = torch.from_numpy(inputs.numpy() @ self.weight.T).add_(self.bias)
        return outputs.relu_() if self.has_relu else outputs


class Bfloat16Pointwise:
    def __init__(self, scale: Tensor, shift: Tensor, weight: Tensor, bias: Tensor, has_relu: bool) -> None:
        self.scale, self.shift = scale.bfloat16(), shift.bfloat16()
        packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), TILE_FRAMES)
        self.operands: tuple[Any, ...] = packed_weight, bias.bfloat16(), "relu" if has_relu else "none", [], ""

    def __call__(self, buffer: Tensor) -> Tensor:
        outputs = []
        for start in range(0, len(buffer), TILE_FRAMES):
            inputs = torch.addcmul(self.shift, buffer[start : start + TILE_FRAMES, : len(self.scale)], self.scale)
            # ReLU: a float is negative if its bits are a negative integer. This is several times faster than relu_.
            inputs.view(torch.int16).clamp_min_(0)
            outputs.append(torch.ops.mkldnn._linear_pointwise.default(inputs, *self.operands))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class FusedDenseLayer:
    def __init__(self, layer: DenseLayer, dtype: torch.dtype) -> None:
        conv, input_channels = layer.conv, layer.norm.num_features
        self.output_channels = slice(input_channels, input_channels + conv.out_channels)
        self.bottleneck = fuse_pointwise_layer(layer.norm, layer.bottleneck.conv, layer.bottleneck.norm, dtype)
        geometry = list(conv.padding), [1, 1], list(conv.dilation), 1
        typical_shape = [1, conv.in_channels, 1, TILE_FRAMES]
        weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight.data.to(dtype), *geometry, typical_shape)
        self.conv_operands: tuple[Any, ...] = weight, None, *geometry, "none", [], ""
        self.mask_operands = [parameter.data.t() for parameter in layer.mask.parameters()]

    def __call__(self, buffer: Tensor, frame_count: int, segments: Segments) -> None:
        """Write the output into `buffer`, whose rows from `frame_count` on are padding."""
        hidden = self.bottleneck(buffer)
        hidden[frame_count:].zero_()
        first_weight, first_bias, second_weight, second_bias = self.mask_operands
        context = torch.mm(segments.weights, hidden).float()
        masks = torch.addmm(second_bias, torch.addmm(first_bias, context, first_weight).relu_(), second_weight)
        masks = torch.mm(segments.membership, masks.sigmoid_()).to(buffer.dtype)
        maps = torch.ops.mkldnn._convolution_pointwise.default(to_row(hidden[None]), *self.conv_operands)
        torch.mul(maps.squeeze((0, 2)).t(), masks, out=buffer[:, self.output_channels])


class FusedDenseBlock(nn.Module):
    def __init__(self, block: DenseBlock, dtype: torch.dtype) -> None:
        super().__init__()
        self.layers = [FusedDenseLayer(layer, dtype) for layer in block.layers if isinstance(layer, DenseLayer)]
        self.transition = fuse_pointwise_layer(block.norm, block.transition, None, dtype)
        self.channel_count, self.dtype = block.norm.num_features, dtype

    def forward(self, maps: Tensor, segments: Segments) -> Tensor:
        """`maps` is a batch of one row, as the Embedder makes on a CPU."""
        (frames,) = to_frames(maps)
        frame_count = int(segments.padding.counts(frames[None]))
        segments = segments._replace(weights=segments.weights[0].to(self.dtype))
        buffer = torch.empty(len(frames), self.channel_count, dtype=self.dtype)
        buffer[:, : frames.shape[1]] = frames
        with torch.autocast("cpu", enabled=False):
            for layer in self.layers:
                layer(buffer, frame_count, segments)
            return to_row(self.transition(buffer)[None])
