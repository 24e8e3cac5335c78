"""Locating and reading the PyTorch checkpoints that WeSpeaker and 3D-Speaker publish."""

import warnings
from pathlib import Path

import numpy as np

from sv.errors import UserError, some

# WeSpeaker's averaged model, which takes precedence over the other checkpoints of a directory.
AVERAGED_CHECKPOINTS = "avg_model.pt", "avg_model", "models/avg_model.pt"
CHECKPOINT_PATTERNS = "avg_model", "*.pt", "*.bin", "*.ckpt"
ARCHIVE_SUFFIXES = ".zip", ".tar", ".gz", ".tgz"
TEACHER_PREFIX = "t_model."  # in a DINO training checkpoint


def list_checkpoints(directory: Path) -> list[Path]:
    for name in AVERAGED_CHECKPOINTS:
        if (directory / name).is_file():
            return [directory / name]
    return sorted(path for pattern in CHECKPOINT_PATTERNS for path in directory.glob(pattern) if path.is_file())


def find_checkpoint(source: Path) -> Path:
    """Return `source` if it is a file, or else the one checkpoint in that directory."""
    if source.is_file():
        if source.suffix in ARCHIVE_SUFFIXES:
            raise UserError(f"{source} is an archive; extract it, and pass the resulting directory")
        return source
    paths = list_checkpoints(source)
    if not paths:
        raise UserError(f"{source} contains no model.yaml and no checkpoint ({', '.join(CHECKPOINT_PATTERNS)})")
    if len(paths) > 1:
        raise UserError(f"{source} contains several checkpoints ({some(path.name for path in paths)}); pass one file")
    return paths[0]


def find_config(checkpoint_path: Path) -> Path | None:
    """Return NAME.yaml beside NAME.pt, or config.yaml. WeSpeaker's training writes checkpoints under models/."""
    directory = checkpoint_path.parent
    candidates = [directory / "config.yaml"]
    if directory.absolute().name == "models":
        candidates.append(directory.absolute().parent / "config.yaml")
    if not checkpoint_path.name.startswith("avg_model"):
        candidates.insert(0, checkpoint_path.with_suffix(".yaml"))
    return next((path for path in candidates if path.is_file()), None)


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """torch's restricted loader builds only tensors and containers, and runs no code from the file."""
    import torch

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # about the pickle protocol of a foreign file
                state = torch.load(file, "cpu", weights_only=True)
            state = state.get("state_dict", state.get("model", state))
            tensors = {key.removeprefix("module."): tensor.detach().numpy() for key, tensor in state.items()}
        except Exception:  # On arbitrary bytes, the unpickler raises arbitrary exception types.
            raise UserError(f"{path} is damaged, or holds something other than named tensors") from None
    teacher = {
        key.removeprefix(TEACHER_PREFIX): array for key, array in tensors.items() if key.startswith(TEACHER_PREFIX)
    }
    return teacher or tensors
