"""Model folders: NAME.yaml describes a part, and NAME.safetensors holds its arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from sv.errors import UserError
from sv.files.config import Tree, read_yaml, write_yaml

FORMAT = 1

Arrays = dict[str, np.ndarray]


def write_part(folder: Path, name: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    (folder / f"{name}.safetensors").write_bytes(save(contiguous))
    write_yaml(folder / f"{name}.yaml", {"format": FORMAT, **description})


def read_description(folder: Path, name: str) -> Tree:
    path = folder / f"{name}.yaml"
    if not path.is_file():
        raise UserError(f"{folder} is not a {name} folder: it has no {path.name}")
    description = read_yaml(path)
    if (found := description.pop("format", None)) != str(FORMAT):
        raise UserError(f"{path} has format {found}, but this version of sv reads format {FORMAT}")
    return description


def read_arrays(folder: Path, name: str) -> Arrays:
    path = folder / f"{name}.safetensors"
    if not path.is_file():
        raise UserError(f"{folder} has no {path.name}")
    try:
        arrays = load_file(path)
    except (SafetensorError, TypeError) as error:  # numpy lacks some of its types
        raise UserError(f"{path} is damaged: {error}") from None
    for key, array in arrays.items():
        if not np.isfinite(array).all():
            raise UserError(f"{path} has NaN or infinity in {key}")
    return arrays
