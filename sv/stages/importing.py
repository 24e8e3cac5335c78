"""Conversion of a WeSpeaker or 3D-Speaker checkpoint into a model directory."""

import logging
import shutil
from pathlib import Path

import numpy as np

from sv.errors import UserError
from sv.files.config import read_yaml
from sv.files.models import read_description, write_part
from sv.methods.networks.campplus_checkpoints import convert_3dspeaker, is_campplus
from sv.methods.networks.settings import Architecture
from sv.methods.networks.wespeaker import TRAINING_HEAD_PREFIXES, translate
from sv.stages.checkpoints import find_checkpoint, find_config, read_checkpoint

log = logging.getLogger(__name__)


def import_model(source: Path, output_directory: Path) -> None:
    """`source` is a checkpoint file, a directory with one checkpoint, or a model directory, which is copied."""
    if (source / "model.yaml").is_file():
        read_description(source, "model")
        for path in (*source.glob("*.yaml"), *source.glob("*.safetensors")):
            shutil.copyfile(path, output_directory / path.name)
        return
    checkpoint_path = find_checkpoint(source)

    from sv.methods.networks.catalogue import build_network  # Importing torch takes a second.
    from sv.methods.networks.embedder import load_weights

    architecture, weights = _convert_checkpoint(checkpoint_path)
    network = build_network(architecture)
    load_weights(network, weights)
    write_part(output_directory, "model", architecture.build_description(), weights)
    log.info(f"{architecture.network.kind} with {sum(p.numel() for p in network.parameters()):,} parameters")


def _convert_checkpoint(checkpoint_path: Path) -> tuple[Architecture, dict[str, np.ndarray]]:
    """The two toolkits' CAM++ have the same tensors but different front ends, so the configuration decides."""
    tensors, config_path = read_checkpoint(checkpoint_path), find_config(checkpoint_path)
    config = read_yaml(config_path) if config_path else {}
    has_training_head = any(key.startswith(TRAINING_HEAD_PREFIXES) for key in tensors)
    if is_campplus(tensors) and not has_training_head:
        if "model_args" not in config:  # A ModelScope repository has a config.yaml too, without this section.
            log.info("using 3D-Speaker's front end, because the checkpoint has no WeSpeaker configuration")
            return convert_3dspeaker(tensors)
        log.warning(f"using WeSpeaker's front end; if 3D-Speaker trained these weights, import without {config_path}")
    if not config_path:
        raise UserError(
            f"{checkpoint_path} is not 3D-Speaker's CAM++, so it needs WeSpeaker's configuration: "
            "expected config.yaml in the same directory"
        )
    return translate(config, tensors)
