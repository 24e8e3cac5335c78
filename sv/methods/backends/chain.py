"""The transforms that come before a scorer, in their order."""

import numpy as np

from sv.methods.backends.nda import Nda
from sv.methods.backends.protocol import BackendSettings, Transform
from sv.methods.backends.statistics import BLOCK
from sv.methods.backends.transforms import Centre, Lda, LengthNorm

TRANSFORMS: dict[str, type[Transform]] = {"centre": Centre, "lda": Lda, "nda": Nda, "length_norm": LengthNorm}


def fit_transforms(
    vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings, overwrite: bool = False
) -> tuple[tuple[Transform, ...], np.ndarray]:
    """The transforms, and the vectors after them. With `overwrite`, those take the place of the given ones."""
    wanted = {"centre": settings.centre, settings.projection: settings.lda_dim, "length_norm": settings.length_norm}
    transforms = []
    for name in filter(wanted.get, wanted):
        transforms.append(TRANSFORMS[name].fit(vectors, speakers, settings))
        vectors = _in_place(transforms[-1], vectors) if overwrite else transforms[-1].transform(vectors)
    return tuple(transforms), vectors


def _in_place(transform: Transform, vectors: np.ndarray) -> np.ndarray:
    for start in range(0, len(vectors), BLOCK):
        block = transform.transform(vectors[start : start + BLOCK])
        vectors[start : start + BLOCK, : block.shape[1]] = block
    return vectors[:, : block.shape[1]]
