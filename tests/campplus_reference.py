"""A small random CAM++ checkpoint with the upstream tensor names, and its forward pass written from the paper."""

import torch
from torch.nn import functional

LAYER_COUNTS, DILATIONS = (2, 3, 1), (1, 2, 2)
CHANNELS, GROWTH_RATE, EMBEDDING_DIM = 4, 4, 6


def make_checkpoint():
    generator, tensors = torch.Generator().manual_seed(0), {}

    def add_conv(name, *shape, bias=False):
        weight = torch.randn(shape, generator=generator)
        tensors[f"{name}.weight"] = weight * (2 / weight[0].numel()) ** 0.5
        if bias:
            tensors[f"{name}.bias"] = torch.randn(shape[0], generator=generator)

    def add_norm(name, size, affine=True):
        scale, shift, mean, variance = torch.rand(4, size, generator=generator)
        tensors.update({f"{name}.running_mean": mean - 0.5, f"{name}.running_var": variance + 0.5})
        tensors[f"{name}.num_batches_tracked"] = torch.tensor(1)
        if affine:
            tensors.update({f"{name}.weight": 1.5 * scale - 0.25, f"{name}.bias": shift - 0.3})

    for prefix in ("head", "head.layer1.0", "head.layer1.1", "head.layer2.0", "head.layer2.1"):
        add_conv(f"{prefix}.conv1", CHANNELS, 1 if prefix == "head" else CHANNELS, 3, 3)
        add_conv(f"{prefix}.conv2", CHANNELS, CHANNELS, 3, 3)
        add_norm(f"{prefix}.bn1", CHANNELS)
        add_norm(f"{prefix}.bn2", CHANNELS)
        if prefix.endswith(".0"):
            add_conv(f"{prefix}.shortcut.0", CHANNELS, CHANNELS, 1, 1)
            add_norm(f"{prefix}.shortcut.1", CHANNELS)
    width = bottleneck = 4 * GROWTH_RATE
    add_conv("xvector.tdnn.linear", width, 10 * CHANNELS, 5)
    add_norm("xvector.tdnn.nonlinear.batchnorm", width)
    for block, layer_count in enumerate(LAYER_COUNTS, 1):
        for layer in range(1, layer_count + 1):
            prefix = f"xvector.block{block}.tdnnd{layer}"
            add_norm(f"{prefix}.nonlinear1.batchnorm", width)
            add_conv(f"{prefix}.linear1", bottleneck, width, 1)
            add_norm(f"{prefix}.nonlinear2.batchnorm", bottleneck)
            add_conv(f"{prefix}.cam_layer.linear_local", GROWTH_RATE, bottleneck, 3)
            add_conv(f"{prefix}.cam_layer.linear1", bottleneck // 2, bottleneck, 1, bias=True)
            add_conv(f"{prefix}.cam_layer.linear2", GROWTH_RATE, bottleneck // 2, 1, bias=True)
            width += GROWTH_RATE
        add_norm(f"xvector.transit{block}.nonlinear.batchnorm", width)
        add_conv(f"xvector.transit{block}.linear", width // 2, width, 1)
        width //= 2
    add_norm("xvector.out_nonlinear.batchnorm", width)
    add_conv("xvector.dense.linear", EMBEDDING_DIM, 2 * width, 1)
    add_norm("xvector.dense.nonlinear.batchnorm", EMBEDDING_DIM, affine=False)
    return tensors


def compute_embedding(tensors, features):
    """The embedding of mean-normalized `features` (frames, 80), in float64."""
    tensors = {key: tensor.double() for key, tensor in tensors.items()}

    def convolve(name, maps, **options):
        operation = functional.conv2d if maps.ndim == 4 else functional.conv1d
        return operation(maps, tensors[f"{name}.weight"], tensors.get(f"{name}.bias"), **options)

    def normalize(name, maps):
        operands = (tensors.get(f"{name}.{key}") for key in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(maps, *operands)

    def apply_3x3(prefix, index, maps, stride=1):
        return normalize(f"{prefix}.bn{index}", convolve(f"{prefix}.conv{index}", maps, stride=(stride, 1), padding=1))

    def activate(name, maps):
        return normalize(f"{name}.batchnorm", maps).relu()

    maps = apply_3x3("head", 1, torch.from_numpy(features).double().T[None, None]).relu()
    for prefix in ("head.layer1.0", "head.layer1.1", "head.layer2.0", "head.layer2.1"):
        shortcut, stride = maps, 1
        if prefix.endswith(".0"):
            shortcut, stride = normalize(f"{prefix}.shortcut.1", convolve(f"{prefix}.shortcut.0", maps[:, :, ::2])), 2
        maps = (apply_3x3(prefix, 2, apply_3x3(prefix, 1, maps, stride).relu()) + shortcut).relu()
    maps = apply_3x3("head", 2, maps, 2).relu().flatten(1, 2)
    maps = activate("xvector.tdnn.nonlinear", convolve("xvector.tdnn.linear", maps, stride=2, padding=2))
    for block, (layer_count, dilation) in enumerate(zip(LAYER_COUNTS, DILATIONS, strict=True), 1):
        for layer in range(1, layer_count + 1):
            prefix = f"xvector.block{block}.tdnnd{layer}"
            hidden = convolve(f"{prefix}.linear1", activate(f"{prefix}.nonlinear1", maps))
            hidden = activate(f"{prefix}.nonlinear2", hidden)
            segment_means = [segment.mean(2, keepdim=True).expand_as(segment) for segment in hidden.split(100, dim=2)]
            context = hidden.mean(2, keepdim=True) + torch.cat(segment_means, dim=2)
            mask = convolve(f"{prefix}.cam_layer.linear2", convolve(f"{prefix}.cam_layer.linear1", context).relu())
            local = convolve(f"{prefix}.cam_layer.linear_local", hidden, padding=dilation, dilation=dilation)
            maps = torch.cat([maps, local * mask.sigmoid()], dim=1)
        maps = convolve(f"xvector.transit{block}.linear", activate(f"xvector.transit{block}.nonlinear", maps))
    maps = activate("xvector.out_nonlinear", maps)
    statistics = torch.cat([maps.mean(2), (maps.var(2) + 1e-7).sqrt()], dim=1)[..., None]
    return normalize("xvector.dense.nonlinear.batchnorm", convolve("xvector.dense.linear", statistics)).ravel().numpy()
