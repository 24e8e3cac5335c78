"""Training, saving and loading back ends, in our format and in Kaldi's."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sv.errors import UserError, some
from sv.files.ark import load_array, write_array
from sv.files.datadir import as_gender
from sv.files.embeddings import read_embeddings, write_embeddings
from sv.files.kaldi_models import read_plda, write_plda
from sv.files.models import read_arrays, read_description, write_part
from sv.files.tables import read_table
from sv.methods.backends.backend import SCORERS, Backend, find_scorer
from sv.methods.backends.chain import TRANSFORMS
from sv.methods.backends.nda import Nda
from sv.methods.backends.pairwise import Pairing, Quadratic
from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import BackendSettings, Transform
from sv.methods.backends.statistics import group_means
from sv.methods.backends.transforms import Centre, Lda, LengthNorm
from sv.stages.jobs import Jobs
from sv.stages.loops import checkpointed

log = logging.getLogger(__name__)

_COPY_MARKS = re.compile(r"^sp\d+(\.\d+)?-|(-(aug\d+|reverb|noise|music|babble))+$")  # ours and Kaldi's


class Labelled(NamedTuple):
    vectors: np.ndarray  # (n, dim)
    speakers: np.ndarray  # (n,): numbers from 0
    names: np.ndarray  # of those speakers
    ids: list[str]


def read_labelled(paths: Sequence[Path], utt2spk: Path | None) -> Labelled:
    """By default utt2spk lies beside the scp."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError("the same embeddings are given twice")
    parts: list[np.ndarray] = []
    speakers, keys = [], []
    for embeddings in map(read_embeddings, paths):
        labels_path = utt2spk or embeddings.path.parent / "utt2spk"
        if not labels_path.exists():
            raise UserError(f"there is no {labels_path}; give the speakers with --utt2spk")
        labels, ids = read_table(labels_path, single=True), embeddings.ids.to_list()
        if missing := [key for key in ids if key not in labels]:
            raise UserError(f"{labels_path} has no speaker for {some(missing)}")
        if parts and embeddings.vectors.shape[1] != parts[0].shape[1]:
            raise UserError(f"{embeddings.path} and {paths[0]} have embeddings of different dimensions")
        parts.append(embeddings.vectors)
        speakers += [labels[key] for key in ids]
        keys += ids
    names, numbers = np.unique(speakers, return_inverse=True)
    return Labelled(np.concatenate(parts) if len(parts) > 1 else parts[0], numbers, names, keys)


def train_backend(
    paths: Sequence[Path],
    utt2spk: Path | None,
    out: Path,
    settings: BackendSettings,
    spk2gender: Path | None = None,
    jobs: Jobs | None = None,
) -> None:
    vectors, speakers, names, ids = read_labelled(paths, utt2spk)
    pairing = Pairing()
    if issubclass(find_scorer(settings.scorer), Quadratic):
        genders = _read_genders(spk2gender, names) if settings.pairs.same_gender else None
        originals = np.unique([_COPY_MARKS.sub("", key) for key in ids], return_inverse=True)[1]
        pairing = Pairing(genders, originals, checkpointed(jobs))
    backend = Backend.fit(vectors, speakers, settings, pairing, overwrite=True)
    dims = vectors.shape[1], backend.transform(vectors[:1]).shape[1]
    log.info(f"{len(vectors)} embeddings of {len(names)} speakers; {dims[0]} dimensions in, {dims[1]} scored")
    save_backend(backend, out)


def _read_genders(path: Path | None, speakers: np.ndarray) -> np.ndarray | None:
    """Each speaker's group: male, female or unlisted. A copy at another speed has its original's gender."""
    if path and path.is_dir():
        path = next(path.glob("spk2gender"), None)
    if not (path and (table := read_table(path, single=True))):
        log.warning("the genders are unknown, so pairs are not matched by gender; sv train-pairwise takes --spk2gender")
        return None
    words = {name: table.get(name, table.get(_COPY_MARKS.sub("", name))) for name in speakers.tolist()}
    if unlisted := [name for name, word in words.items() if not word]:
        if len(unlisted) == len(words):
            raise UserError(f"{path} gives no m or f for {some(unlisted)}; add them, or set pairs.same_gender=false")
        log.warning(f"{path} gives no m or f for {some(unlisted)}, so these are paired only with each other")
    return np.array(["mf".index(as_gender(word, name, path)) if word else 2 for name, word in words.items()])


def average_speakers(paths: Sequence[Path], utt2spk: Path | None, out: Path) -> None:
    vectors, speakers, names, _ = read_labelled(paths, utt2spk)
    write_embeddings(out, names, group_means(vectors, speakers).astype(np.float32))


def save_backend(backend: Backend, folder: Path) -> None:
    names = {kind: name for name, kind in (*TRANSFORMS.items(), *SCORERS.items())}
    own = f"{type(backend.scorer).__module__}:{type(backend.scorer).__name__}"
    parts = {names.get(type(part), own): part for part in (*backend.transforms, backend.scorer)}
    arrays = {f"{name}.{field}": array for name, part in parts.items() for field, array in vars(part).items()}
    *transforms, scorer = parts
    write_part(folder, "backend", {"transforms": transforms, "scorer": scorer}, arrays)


def load_backend(path: Path) -> Backend:
    """Our folder, Kaldi's PLDA file, or a Kaldi folder with plda, mean.vec and transform.mat."""
    if not path.is_dir():
        return Backend((), Plda(*read_plda(path)))
    if (path / "plda").exists() and not (path / "backend.yaml").exists():
        return _load_kaldi_folder(path)
    description, arrays = read_description(path, "backend"), read_arrays(path, "backend")

    def fields(part: str) -> dict[str, np.ndarray]:
        return {key.removeprefix(f"{part}."): array for key, array in arrays.items() if key.startswith(f"{part}.")}

    try:
        transforms = tuple(TRANSFORMS[name](**fields(name)) for name in description["transforms"])
        return Backend(transforms, find_scorer(description["scorer"])(**fields(description["scorer"])))
    except (KeyError, TypeError) as error:
        raise UserError(f"{path}: backend.yaml and its arrays do not fit each other: {error}") from None


def export_kaldi(backend: Backend, folder: Path) -> None:
    """The files that Kaldi's recipes apply in turn: mean.vec, transform.mat, length normalisation and plda."""
    plda, parts = backend.scorer, {type(part): part for part in backend.transforms}
    if type(plda) is not Plda or LengthNorm not in parts:
        raise UserError("only a PLDA back end with length normalisation has a form in Kaldi")
    write_plda(folder / "plda", plda.mean, plda.basis, plda.psi)
    centre, lda, dim = parts.get(Centre), parts.get(Lda) or parts.get(Nda), backend.input_dim or 0
    for name, array in (
        ("mean.vec", centre.mean if isinstance(centre, Centre) else np.zeros(dim)),
        ("transform.mat", np.column_stack([lda.matrix, lda.offset]) if isinstance(lda, Lda) else np.eye(dim)),
    ):
        with (folder / name).open("wb") as file:
            file.write(b"\0B")
            write_array(file, array)


def _load_kaldi_folder(folder: Path) -> Backend:
    mean, plda = load_array(str(folder / "mean.vec"), folder), Plda(*read_plda(folder / "plda"))
    transforms: list[Transform] = [Centre(mean)]
    matrix = np.eye(len(mean))
    if (folder / "transform.mat").exists():
        matrix = load_array(str(folder / "transform.mat"), folder)
        transforms.append(
            Lda(matrix[:, : len(mean)], matrix[:, len(mean) :].sum(axis=1))
        )  # An extra column is an offset.
    if len(matrix) != plda.input_dim or matrix.shape[1] - len(mean) not in (0, 1):
        raise UserError(f"{folder}: the dimensions of mean.vec, transform.mat and plda do not fit each other")
    return Backend((*transforms, LengthNorm()), plda)
