"""Using the embeddings of unlabelled speech from a new domain."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from sv.errors import UserError
from sv.files.embeddings import read_embeddings, write_embeddings
from sv.files.tables import write_table
from sv.methods.backends.adaptation import Adaptation, adapt, coral
from sv.methods.clustering import Clustering, cluster
from sv.settings import Settings, Share
from sv.stages.backends import load_backend, read_labelled, save_backend

log = logging.getLogger(__name__)


class CoralSettings(Settings):
    shrinkage: Share = Field(0.1, description="of both covariances towards a multiple of the identity")


def label_by_clustering(path: Path, out: Path, settings: Clustering) -> None:
    embeddings = read_embeddings(path)
    labels = cluster(embeddings.vectors, settings)
    sizes = np.bincount(labels)
    log.info(f"{len(sizes)} pseudo-speakers with {sizes.min()} to {sizes.max()} utterances")
    write_table(out, {key: f"cluster{label:05}" for key, label in zip(embeddings.ids, labels, strict=True)})


def adapt_backend(path: Path, target: Path, out: Path, settings: Adaptation) -> None:
    backend = load_backend(path)
    save_backend(adapt(backend, _read_target(target, backend.input_dim, path), settings), out)


def apply_coral(paths: Sequence[Path], target: Path, utt2spk: Path | None, out: Path, settings: CoralSettings) -> None:
    vectors, speakers, names, ids = read_labelled(paths, utt2spk)
    if len(set(ids)) < len(ids):
        raise UserError("the source embeddings share ids; apply CORAL to sets whose ids differ")
    write_embeddings(out, ids, coral(vectors, _read_target(target, vectors.shape[1], paths[0]), settings.shrinkage))
    write_table(out / "utt2spk", dict(zip(ids, names[speakers], strict=True)))


def _read_target(path: Path, dim: int | None, owner: Path) -> np.ndarray:
    vectors = read_embeddings(path).vectors
    if dim and vectors.shape[1] != dim:
        raise UserError(f"{path} has {vectors.shape[1]} dimensions, but {owner} has {dim}")
    if not np.ptp(vectors, axis=0).any():
        raise UserError(f"{path}: adaptation needs several different embeddings")
    return vectors
