"""An i-vector extractor as stored: in our model folder, or as Kaldi's final.ie beside its UBM."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from sv.errors import UserError
from sv.files.config import Tree
from sv.files.kaldi_models import read_ivector_extractor
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.methods.features.settings import FrontEnd
from sv.methods.mixtures.factors import Subspace
from sv.methods.mixtures.gmm import Gmm
from sv.methods.mixtures.settings import Selection
from sv.stages.ubm import as_arrays, from_arrays, load_ubm


class Description(Selection):
    kind: Literal["ivector"] = "ivector"
    features: FrontEnd | None = None  # None if they were made some other way, and must be given as stored
    origin: str | None = None  # of the features that it was trained on


@dataclass(frozen=True)
class IvectorModel:
    description: Description
    subspace: Subspace
    ubm: Gmm | None  # None if the posteriors must be given

    @classmethod
    def of(cls, description: Tree, arrays: Arrays) -> Self:
        ubm = from_arrays(arrays, "ubm") if "ubm.weights" in arrays else None
        return cls(Description.parse(description), subspace_from(arrays), ubm)

    def save(self, folder: Path) -> None:
        arrays = subspace_arrays(self.subspace) | (as_arrays(ubm=self.ubm) if self.ubm else {})
        write_part(folder, "model", self.description.model_dump(), arrays)


def subspace_arrays(subspace: Subspace) -> Arrays:
    return as_arrays(gaussians=subspace.gaussians) | {"loadings": subspace.loadings}


def subspace_from(arrays: Arrays) -> Subspace:
    return Subspace(from_arrays(arrays, "gaussians"), arrays["loadings"])


def is_ivector_model(folder: Path) -> bool:
    return (folder / "final.ie").exists() or read_description(folder, "model").get("kind") == "ivector"


def load_ivector_model(folder: Path) -> IvectorModel:
    if (folder / "model.yaml").exists() or not (folder / "final.ie").exists():
        return IvectorModel.of(read_description(folder, "model"), read_arrays(folder, "model"))
    means, covariances, loadings = read_ivector_extractor(folder / "final.ie")
    gaussians = Gmm(np.full(len(means), 1 / len(means)), means, covariances)
    if np.array_equal(covariances, gaussians.diagonal().full().covariances):
        gaussians = gaussians.diagonal()
    whitened = gaussians.whiteners @ loadings if gaussians.is_full else gaussians.whiteners[..., None] * loadings
    ubm = next((load_ubm(folder / name) for name in ("final.ubm", "final.dubm") if (folder / name).exists()), None)
    if ubm and ubm.means.shape != means.shape:
        raise UserError(f"{folder}: the UBM and final.ie have different sizes")
    return IvectorModel(Description(), Subspace(gaussians, whitened.astype(np.float32)), ubm)
