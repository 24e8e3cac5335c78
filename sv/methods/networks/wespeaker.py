"""WeSpeaker's configurations and tensor names, in our terms."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sv.errors import UserError
from sv.methods.networks.campplus_checkpoints import RESIDUAL_BLOCK_RULES, convert_campplus
from sv.methods.networks.settings import Architecture

DEPTHS = {
    **{"ResNet18": [2, 2, 2, 2], "ResNet34": [3, 4, 6, 3], "ResNet50": [3, 4, 6, 3], "ResNet101": [3, 4, 23, 3]},
    **{"ResNet152": [3, 8, 36, 3], "ResNet221": [6, 16, 48, 3], "ResNet293": [10, 20, 64, 3]},
}
POOLINGS = {"TSTP": "statistics", "ASTP": "attentive", "MQMHASTP": "mqmha"}
TRAINING_HEAD_PREFIXES = "projection.", "projection_head."  # the speaker classifier, and DINO's head

# Applied in order. Their layers count from 1 or 2, and ours from 0.
_POOLING = (
    (r"^pool\.n_query\.(\d+)\.heads_att_trans\.", r"pool.queries.\1."),
    (r"^(pool\..*)(linear1|att_0)", r"\1hidden"),
    (r"^(pool\..*)(linear2|att_1)", r"\1scores"),
)
_RESNET: tuple[tuple[str, Any], ...] = (
    (r"^conv1", "stem.conv"),
    (r"^bn1", "stem.norm"),
    (r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}"),
    *RESIDUAL_BLOCK_RULES,
    (r"^seg_1", "embed.0"),
    (r"^seg_bn_1", "embed.2"),
    (r"^seg_2", "embed.3"),
)
_ECAPA = (
    (r"^layer1", "stem"),
    (r"^layer(\d)\.se_res2block", lambda match: f"blocks.{int(match[1]) - 2}"),
    (r"\.1\.convs\.(\d)", r".groups.\1.conv"),
    (r"\.1\.bns\.(\d)", r".groups.\1.bn"),
    (r"^(blocks\.\d)\.0", r"\1.enter"),
    (r"^(blocks\.\d)\.2", r"\1.leave"),
    (r"\.3\.linear1", ".gate.0"),
    (r"\.3\.linear2", ".gate.2"),
    (r"\.conv\.", ".0."),
    (r"\.bn\.", ".2."),
    (r"^conv", "merge"),
    (r"^bn2", "embed.2"),
    (r"^bn", "embed.0"),
    (r"^linear", "embed.1"),
)


def translate(config: Mapping[str, Any], tensors: dict[str, np.ndarray]) -> tuple[Architecture, dict[str, np.ndarray]]:
    """Optional layers are told by their tensors, because WeSpeaker's defaults have changed over time."""
    name, arguments = str(config.get("model")), _section(config, "model_args")
    tensors = {key: array for key, array in tensors.items() if not key.startswith(TRAINING_HEAD_PREFIXES)}
    weights: dict[str, np.ndarray] = {}
    rules: tuple[tuple[str, Any], ...]
    if name in DEPTHS:
        network = {"kind": "resnet", "blocks": DEPTHS[name], "bottleneck": "layer1.0.conv3.weight" in tensors}
        network |= {"second_layer": "seg_2.weight" in tensors}
        rules, pooling, dim = _RESNET, arguments.get("pooling_func", "TSTP"), 256
    elif match := re.fullmatch(r"ECAPA_TDNN_(GLOB_)?c(\d+)", name):
        network = {"kind": "ecapa", "width": match[2], "pooled_width": 1536, "embedding_norm": "bn2.weight" in tensors}
        rules, pooling, dim = _ECAPA, arguments.get("pooling_func", "ASTP"), 192
    elif name == "CAMPPlus":
        # The pooling layer is stored twice, as pool and as xvector.stats.
        pooling_prefixes = "pool.", "xvector.stats."
        network, weights = convert_campplus(
            {key: array for key, array in tensors.items() if not key.startswith(pooling_prefixes)}
        )
        tensors = {key: array for key, array in tensors.items() if key.startswith("pool.")}
        rules, pooling, dim = (), arguments.get("pooling_func", "TSTP"), 512
    else:
        raise UserError(
            f"cannot import a {name}; the models are {', '.join(DEPTHS)}, ECAPA_TDNN[_GLOB]_cN and CAMPPlus"
        )
    if pooling not in POOLINGS:
        raise UserError(f"cannot import {pooling} pooling; the kinds are {', '.join(POOLINGS)}")
    network["pooling"] = "attentive-context" if pooling == "ASTP" and "_GLOB_" in name else POOLINGS[pooling]
    network["embedding_dim"] = arguments.get("embed_dim", dim)
    for key, array in tensors.items():
        for pattern, replacement in (*_POOLING, *rules):
            key = re.sub(pattern, replacement, key)
        if array.ndim == 3:  # Their 1-d convolutions are our linear layers, or convolutions of height 1.
            array = array[..., 0] if key.startswith("pool.") else array[:, :, None]
        weights[key] = array
    return Architecture.parse({"features": _front_end(config), "network": network}), weights


def _front_end(config: Mapping[str, Any]) -> dict[str, Any]:
    data = _section(config, "dataset_args")
    normalising = {"cmvn": data.get("cmvn", "true"), "norm_mean": "true", "norm_var": "false"}
    normalising |= _section(data, "cmvn_args")
    if data.get("frontend", "fbank") != "fbank" or [*map(str.lower, normalising.values())] != ["true", "true", "false"]:
        raise UserError("can import only models on filter banks whose mean, and not variance, is normalised")
    fbank = {**_section(config, "feature_args"), **_section(data, "fbank_args")}
    return {
        "kind": "fbank",
        "sample_frequency": data.get("resample_rate", 16000),
        "num_mel_bins": _section(config, "model_args").get("feat_dim", 80),
        **{name: fbank[name] for name in ("num_mel_bins", "frame_shift", "frame_length") if name in fbank},
        "window_type": "hamming",
        "subtract_mean": True,
    }


def _section(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := config.get(name) or {}, dict):
        raise UserError(f"{name} should hold settings")
    return section
