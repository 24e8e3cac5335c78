"""Training, saving and loading universal background models."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sv.errors import UserError
from sv.files.kaldi_models import read_gmm
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.methods.mixtures import ubm
from sv.methods.mixtures.gmm import Gmm, Moments
from sv.methods.mixtures.settings import UbmSettings
from sv.methods.processor import choose_processor
from sv.stages.frames import TrainingFrames
from sv.stages.iterations import iterate, summed
from sv.stages.jobs import Jobs


def train_ubm(folders: Sequence[Path], out: Path, initial: Path | None, settings: UbmSettings, jobs: Jobs) -> None:
    data, processor = TrainingFrames(folders), choose_processor(settings.device, jobs.count)

    def start() -> Arrays:
        if initial:
            gmm = load_ubm(initial)
            data.first.require(gmm.dim, ubm_origin(initial), initial)
            if "gaussians" in settings.model_fields_set and settings.gaussians != len(gmm):
                raise UserError(f"gaussians={settings.gaussians}, but {initial} has {len(gmm)}")
            return as_arrays(ubm=gmm, selector=gmm.diagonal())
        rng = np.random.default_rng(settings.seed)
        gmm = ubm.grow(_sample(data, settings.initial_frames, rng), settings.gaussians, processor, rng)
        return as_arrays(ubm=gmm, selector=gmm)

    def improve(iteration: int, state: Arrays) -> tuple[Arrays, float]:
        diagonal = iteration < settings.diagonal_iterations
        gmm = from_arrays(state, "ubm").diagonal() if diagonal else from_arrays(state, "ubm").full()
        selector = None if diagonal else from_arrays(state, "selector")

        def gather(part: range) -> Sequence[Any]:
            chunks = _chunks(utterance.speech[:: settings.subsample] for utterance in data.read(part))
            return ubm.expect(gmm, chunks, processor, selector, settings.num_gselect).as_tuple()

        new, objective = ubm.maximise(gmm, Moments(*summed(gather, len(data.utterances), jobs)))
        return as_arrays(ubm=new, selector=selector or new), objective

    state = iterate(start, improve, settings.diagonal_iterations + settings.full_iterations, out, jobs)
    write_part(out, "ubm", {"origin": data.first.origin}, as_arrays(ubm=from_arrays(state, "ubm")))


def load_ubm(path: Path) -> Gmm:
    """Our folder, or Kaldi's final.ubm or final.dubm."""
    if not path.is_dir():
        return Gmm(*read_gmm(path))
    read_description(path, "ubm")
    return from_arrays(read_arrays(path, "ubm"), "ubm")


def ubm_origin(path: Path) -> str | None:
    return read_description(path, "ubm").get("origin") if path.is_dir() else None


def as_arrays(**mixtures: Gmm) -> Arrays:
    return {f"{name}.{field}": getattr(gmm, field) for name, gmm in mixtures.items() for field in Gmm.__match_args__}


def from_arrays(arrays: Arrays, name: str) -> Gmm:
    try:
        return Gmm(*(arrays[f"{name}.{field}"] for field in Gmm.__match_args__))
    except KeyError as error:
        raise UserError(f"the model has no array {error}") from None


def _sample(data: TrainingFrames, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` frames, a few from each of many utterances."""
    share = max(100, -(-count // len(data.utterances)))
    chosen = data.read(rng.permutation(len(data.utterances))[: -(-count // share)])
    return np.concatenate([speech[rng.permutation(len(speech))[:share]] for _, speech, _ in chosen])


def _chunks(utterances: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    pending, size = [], 0
    for frames in utterances:
        pending.append(frames)
        size += len(frames)
        if size >= ubm.CHUNK:
            yield from np.array_split(np.concatenate(pending), size // ubm.CHUNK)
            pending, size = [], 0
    if pending:
        yield np.concatenate(pending)
