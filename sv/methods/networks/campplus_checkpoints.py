"""Conversion of CAM++ checkpoints. 3D-Speaker and WeSpeaker use the same tensor names."""

import math
import re
from typing import Any

import numpy as np

from sv.errors import UserError
from sv.methods.networks.settings import Architecture

# 3D-Speaker floors the mel energies of samples in [-1, 1] at float32's epsilon, 2**-23. Our samples are 2**15 times
# as large, so the same floor is 2**7. Mean subtraction removes every other effect of the scale.
UNIT_SCALE_LOG_FLOOR = math.log(2**7)

# The names inside a residual block, which CAM++ shares with WeSpeaker's ResNets.
RESIDUAL_BLOCK_RULES: tuple[tuple[str, Any], ...] = (
    (r"\.conv(\d)", lambda match: f".units.{int(match[1]) - 1}.conv"),
    (r"\.bn(\d)", lambda match: f".units.{int(match[1]) - 1}.norm"),
    (r"shortcut\.0", "shortcut.conv"),
    (r"shortcut\.1", "shortcut.norm"),
)
# Applied in order. Upstream layers are numbered from 1.
_RENAMING_RULES: tuple[tuple[str, Any], ...] = (
    (r"^head\.conv1", "stem.conv"),
    (r"^head\.bn1", "stem.norm"),
    (r"^head\.conv2", "downsample.conv"),
    (r"^head\.bn2", "downsample.norm"),
    (r"^head\.layer(\d)\.(\d)", lambda match: f"residual_blocks.{2 * (int(match[1]) - 1) + int(match[2])}"),
    *RESIDUAL_BLOCK_RULES,
    (r"^xvector\.tdnn\.linear", "tdnn.conv"),
    (r"^xvector\.dense\.linear", "embed.0"),
    (r"^xvector\.dense\.nonlinear\.batchnorm", "embed.1"),
    (r"^xvector\.(block|transit)(\d)", lambda match: f"dense_blocks.{int(match[2]) - 1}"),
    (r"\.tdnnd(\d+)", lambda match: f".layers.{int(match[1]) - 1}"),
    (r"\.cam_layer\.linear_local", ".conv"),
    (r"\.cam_layer\.linear1", ".mask.0"),
    (r"\.cam_layer\.linear2", ".mask.2"),
    (r"\.linear1", ".bottleneck.conv"),
    (r"\.nonlinear2\.batchnorm", ".bottleneck.norm"),
    (r"\.linear\.", ".transition."),
    (r"\.(out_)?nonlinear1?\.batchnorm", ".norm"),
    (r"^xvector\.", ""),
)
_EMBEDDING_KEY = "xvector.dense.linear.weight"


def is_campplus(tensors: dict[str, np.ndarray]) -> bool:
    return "xvector.block1.tdnnd1.cam_layer.linear_local.weight" in tensors and "head.conv1.weight" in tensors


def convert_campplus(tensors: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the network settings that the tensors' shapes imply, and the tensors under our names."""
    weights = {}
    for key, array in tensors.items():
        for pattern, replacement in _RENAMING_RULES:
            key = re.sub(pattern, replacement, key)
        if array.ndim == 3:  # An upstream 1-d convolution is a linear layer here, or a convolution of height 1.
            is_linear = key.startswith("embed.") or ".mask." in key
            array = array[..., 0] if is_linear else array[:, :, None]
        weights[key] = array
    layer_counts = [
        sum(bool(re.fullmatch(rf"dense_blocks\.{index}\.layers\.\d+\.conv\.weight", key)) for key in weights)
        for index in range(3)
    ]
    network = {
        "kind": "campplus",
        "channels": _get_output_size(tensors, "head.conv1.weight"),
        "growth_rate": _get_output_size(tensors, "xvector.block1.tdnnd1.cam_layer.linear_local.weight"),
        "dense_layers": layer_counts,
        "embedding_dim": _get_output_size(tensors, _EMBEDDING_KEY),
    }
    return network, weights


def convert_3dspeaker(tensors: dict[str, np.ndarray]) -> tuple[Architecture, dict[str, np.ndarray]]:
    """3D-Speaker's files have no configuration. Its published models read 80 Kaldi filter banks at 16 kHz."""
    network, weights = convert_campplus(tensors)
    network["input_floor"] = UNIT_SCALE_LOG_FLOOR
    return Architecture.parse({"features": {"kind": "fbank", "num_mel_bins": 80}, "network": network}), weights


def _get_output_size(tensors: dict[str, np.ndarray], key: str) -> int:
    if key not in tensors or tensors[key].ndim < 3:
        raise UserError(f"the checkpoint is not a complete CAM++: {key} is missing, or is not a convolution kernel")
    return len(tensors[key])
