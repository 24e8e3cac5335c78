"""LDA, MLLT and fMLLR applied to files."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from sv.errors import UserError
from sv.files.alignments import FrameTable
from sv.files.config import write_yaml
from sv.files.datadir import DataDir
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.files.utterances import Utterance
from sv.methods.acoustic.adaptation import Adapter, AdaptiveTraining
from sv.methods.acoustic.fmllr import apply_affine
from sv.methods.acoustic.projection import Projection
from sv.methods.acoustic.settings import Adapting, FmllrSettings
from sv.methods.processor import Processor
from sv.stages.archives import Compute, Entries, compute_tables
from sv.stages.frames import RECORD, Frames, origin
from sv.stages.iterations import in_passes
from sv.stages.jobs import Jobs
from sv.stages.ubm import as_arrays, from_arrays

Group = dict[str, tuple[np.ndarray, np.ndarray]]  # the features and senones of utterances that share a transform


def train_fmllr(folder: Path, aligned: Path, out: Path, settings: FmllrSettings, jobs: Jobs) -> None:
    frames = Frames(folder)
    groups = _sample(frames, FrameTable(aligned, "ali.scp"), settings)
    prepared: AdaptiveTraining | None = None

    def training(state: Arrays) -> AdaptiveTraining:
        nonlocal prepared
        if not prepared:
            speakers, labels = _projected_speech(frames, groups, Projection(state["projection"], settings.splice))
            prepared = AdaptiveTraining(speakers, labels, settings, Processor(jobs.count))
        return prepared

    def project(_: Arrays) -> Arrays:
        features, labels = zip(*(pair for group in groups for pair in group.values()), strict=True)
        return {"projection": Projection.fit(features, labels, settings).matrix}

    def start(state: Arrays) -> Arrays:
        independent = training(state).independent()
        return as_arrays(independent=independent, adapted=independent)

    def improve(state: Arrays) -> Arrays:
        return as_arrays(adapted=training(state).improve(from_arrays(state, "adapted")))

    def finish(state: Arrays) -> Arrays:
        target, independent = from_arrays(state, "adapted"), from_arrays(state, "independent")
        return as_arrays(adapted=training(state).finish(target, independent))

    arrays = in_passes([project, start, *[improve] * (settings.rounds - 1), finish], jobs)
    adapting = settings.only(Adapting).model_dump()
    write_part(out, "fmllr", {"origin": frames.origin, "splice": settings.splice, "adapting": adapting}, arrays)


def apply_fmllr(model: Path, folder: Path, out: Path, jobs: Jobs) -> None:
    description, arrays, frames = read_description(model, "fmllr"), read_arrays(model, "fmllr"), Frames(folder)
    projection, settings = (
        Projection(arrays["projection"], int(description["splice"])),
        Adapting.parse(description["adapting"]),
    )
    frames.require(projection.input_dim, description["origin"], model)
    group_of = {key: tuple(ids) for ids in _groups(frames.data, settings.per) for key in ids}

    def prepare(shard: Sequence[Utterance]) -> Compute:
        adapter = Adapter(from_arrays(arrays, "independent"), from_arrays(arrays, "adapted"), settings)

        @lru_cache(1)
        def adapt(ids: tuple[str, ...]) -> dict[str, np.ndarray]:
            projected = {key: projection(frames.all(key)) for key in ids}
            speech = np.concatenate([x[_speech(frames, key, len(x))] for key, x in projected.items()])
            transform = adapter.transform(speech) if len(speech) else np.eye(speech.shape[1], speech.shape[1] + 1)
            return {key: apply_affine(transform, x) for key, x in projected.items()}

        def compute(utterance: Utterance) -> Entries:
            return frames.entries(utterance.id, adapt(group_of[utterance.id])[utterance.id])

        return compute

    utterances = sorted(frames.utterances(), key=lambda utterance: group_of[utterance.id][0])
    frames.data.with_frames(compute_tables(prepare, utterances, out, 0, jobs, startup=1.5)).write(out)
    write_yaml(out / RECORD, {"origin": origin((model / "fmllr.safetensors").read_bytes())})


def _sample(frames: Frames, alignments: FrameTable, settings: FmllrSettings) -> list[Group]:
    """Random groups, up to `max_frames`."""
    usable, groups = set(frames.aligned_ids(alignments)), _groups(frames.data, settings.per)
    chosen, size = [], 0
    for index in np.random.default_rng(settings.seed).permutation(len(groups)):
        if group := {key: frames.aligned(key, alignments) for key in groups[index] if key in usable}:
            chosen.append(group)
        if (size := size + sum(len(labels) for _, labels in group.values())) >= settings.max_frames:
            break
    return chosen


def _projected_speech(
    frames: Frames, groups: Sequence[Group], projection: Projection
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The frames and the senones of each group that has speech."""
    speakers, labels = [], []
    for group in groups:
        speech = np.concatenate([_speech(frames, key, len(senones)) for key, (_, senones) in group.items()])
        if speech.any():
            speakers.append(np.concatenate([projection(features) for features, _ in group.values()])[speech])
            labels.append(np.concatenate([senones for _, senones in group.values()])[speech])
    if not speakers:
        raise UserError(f"{frames.folder / 'vad.scp'} marks no speech in the aligned utterances")
    return speakers, labels


def _groups(data: DataDir, per: str) -> list[list[str]]:
    """The utterances that share a transform."""
    groups, segments = defaultdict(list), data.tables.get("segments") if per == "recording" else None
    for key in sorted(data.utt2spk):
        fields = segments[key].split() if segments else [data.utt2spk[key] if per == "speaker" else key]
        groups[(fields[0], *fields[3:])].append(key)  # A segment may name its channel.
    return list(groups.values())


def _speech(frames: Frames, key: str, length: int) -> np.ndarray:
    marks = frames.marks(key, length)
    return np.ones(length, bool) if marks is None else marks
