"""UAI and probes, applied to files."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from sv.errors import UserError, suggest
from sv.files.datadir import DataDir
from sv.files.embeddings import read_embeddings, write_embeddings
from sv.files.models import read_arrays, read_description
from sv.files.tables import Table
from sv.methods.disentangling import ProbeSettings, UaiSettings, encode
from sv.settings import Many
from sv.stages.backends import read_labelled
from sv.stages.jobs import Jobs
from sv.stages.loops import checkpointed

_SPELLINGS = {"speaker": "spk", "microphone": "mic"}


class Probing(ProbeSettings):
    factors: Many[str] = Field(["spk"], min_length=1, description="each names a table: utt2FACTOR, spk2FACTOR or text")
    system: str = Field("", description="the embeddings' name in reports")
    data: str = Field("", description="the data dir's name in reports")


def train_uai(paths: Sequence[Path], utt2spk: Path | None, out: Path, settings: UaiSettings, jobs: Jobs) -> None:
    import torch

    from sv.methods.networks.perceptrons import LabelledBatches
    from sv.methods.networks.trainer import Trainer
    from sv.methods.networks.uai import Uai
    from sv.stages.training import save_trained

    vectors, speakers, names, _ = read_labelled(paths, utt2spk)
    if len(names) < 2:
        raise UserError("the embeddings have one speaker; UAI needs several")
    torch.manual_seed(hash((settings.seed,)))
    network = Uai(vectors, len(names), settings)
    trainer = Trainer(network, settings, settings.seed)
    batches = LabelledBatches(vectors, speakers, settings.batch_size, settings.seed)
    checkpointed(jobs)(trainer, batches, settings.checkpoint_steps)
    save_trained(out, "uai", {"speaker_dim": settings.speaker_dim}, network.encoder, trainer)


def apply_uai(model: Path, path: Path, out: Path) -> None:
    description, weights, embeddings = read_description(model, "uai"), read_arrays(model, "uai"), read_embeddings(path)
    try:
        if (dim := embeddings.vectors.shape[1]) != len(weights["mean"]):
            raise UserError(f"{embeddings.path} has {dim} dimensions, but {model} has {len(weights['mean'])}")
        write_embeddings(out, embeddings.ids, encode(embeddings.vectors, weights, int(description["speaker_dim"])))
    except (KeyError, ValueError) as error:
        raise UserError(f"{model}: uai.yaml and its arrays do not fit each other: {error}") from None
    if (utt2spk := embeddings.path.parent / "utt2spk").exists():
        shutil.copyfile(utt2spk, out / "utt2spk")


def probe(path: Path, folder: Path, settings: Probing, jobs: Jobs) -> dict[str, Any]:
    """Accuracy and chance, in percent, for each factor. Utterances without a label or an embedding are not used."""
    data, embeddings = DataDir.read(folder), read_embeddings(path)
    row_of = {key: row for row, key in enumerate(embeddings.ids)}
    tasks = []
    for factor in settings.factors:
        table = _labels(data, factor, folder)
        ids = sorted(table.keys() & row_of.keys())
        ids = sorted(np.random.default_rng(settings.seed).permutation(ids)[: settings.max_utterances].tolist())
        labels = np.unique([table[key] for key in ids], return_inverse=True)[1]
        group_of = _recordings(data) if table is data.utt2spk else data.utt2spk
        apart, groups = np.unique([group_of.get(key, key) for key in ids], return_inverse=True)
        if len(apart) < settings.folds:
            raise UserError(
                f"{factor}: {len(ids)} utterances of {folder} have both a label and an embedding in {embeddings.path}; "
                f"a probe needs {settings.folds} speakers (for spk, recordings)"
            )
        tasks.append((factor, np.array([row_of[key] for key in ids]), labels, groups))

    def work(number: int, shard: Sequence[tuple[str, np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, Any]:
        from sv.methods.networks.probes import cross_validate

        return {
            factor: {
                "accuracy": 100
                * float(np.mean(cross_validate(embeddings.vectors[rows], labels, groups, settings) == labels)),
                "chance": 100 * float(np.bincount(labels).max() / len(labels)),
                "classes": int(labels.max()) + 1,
                "utterances": len(labels),
            }
            for factor, rows, labels, groups in shard
        }

    found = {factor: row for result in jobs.map(work, tasks, "probes", startup=3) for factor, row in result.items()}
    names = {"system": settings.system or path.name, "data": settings.data or folder.name}
    return names | {"probes": {factor: found[factor] for factor in settings.factors}}


def _labels(data: DataDir, factor: str, folder: Path) -> Table:
    name = _SPELLINGS.get(factor, factor)
    if name == "spk":
        return data.utt2spk
    if table := data.tables.get(f"spk2{name}"):
        table = {key: table.get(speaker, "") for key, speaker in data.utt2spk.items()}
    table = data.tables.get(name if name == "text" else f"utt2{name}", table)
    if table is None:
        known = [each.partition("2")[2] or each for each in data.tables if each.startswith(("utt2", "spk2", "text"))]
        raise UserError(f"{folder} has neither utt2{name} nor spk2{name}; {suggest(name, known)}")
    return {key: " ".join(label.casefold().split()) for key, label in table.items() if label and key in data.utt2spk}


def _recordings(data: DataDir) -> Table:
    """Other takes of the same speech would give its speaker away, so they stay in one fold."""
    return data.tables.get("utt2source") or data.tables.get("utt2array", {})
