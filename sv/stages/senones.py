"""Senone networks applied to files: training, posteriors and bottleneck features."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from sv.errors import UserError
from sv.files.alignments import SIZE_FILE, FrameTable, encode_posteriors
from sv.files.config import write_yaml
from sv.files.models import read_arrays, read_description
from sv.files.tables import write_table
from sv.files.utterances import Utterance
from sv.methods.acoustic.settings import SenoneLayers, SenoneSettings
from sv.methods.networks.embedder import load_weights
from sv.methods.networks.hardware import autocast, choose_device, choose_dtype
from sv.methods.networks.senones import AlignedChunks, SenoneNetwork
from sv.methods.networks.settings import Hardware
from sv.methods.networks.trainer import Trainer
from sv.stages.archives import Compute, Entries, compute_tables
from sv.stages.extraction import network_jobs
from sv.stages.frames import RECORD, Frames, origin
from sv.stages.jobs import Jobs
from sv.stages.training import fit, save_trained

log = logging.getLogger(__name__)

BLOCK, LENGTH_STEP = 2048, 64  # frames


def train_senone_network(folder: Path, aligned: Path, out: Path, settings: SenoneSettings, jobs: Jobs) -> None:
    frames, alignments = Frames(folder), FrameTable(aligned, "ali.scp")
    ids = frames.aligned_ids(alignments)
    lengths, seen = np.zeros(len(ids), int), set()
    for index, labels in enumerate(map(alignments.senones, ids)):
        lengths[index] = len(labels)
        seen.update(np.unique(labels).tolist())
    senones = alignments.stated_size or max(seen) + 1
    if 2 * len(seen) < senones:
        raise UserError(f"{alignments.path} uses only {len(seen)} of {senones} labels; expected senones")
    chunks = AlignedChunks(lambda index: frames.aligned(ids[index], alignments), lengths, settings)
    torch.manual_seed(hash((settings.seed,)))
    network = SenoneNetwork(frames.dim, senones, settings.network)
    trainer = Trainer(network, settings.training, settings.seed)
    log.info(f"{sum(p.numel() for p in network.parameters()):,} parameters and {senones} senones, on {trainer.device}")
    fit(trainer, chunks, chunks.validation, settings.training.checkpoint_steps, jobs)
    description = {
        "origin": frames.origin,
        "feature_dim": frames.dim,
        "senones": senones,
        "network": settings.network.model_dump(),
    }
    save_trained(out, "senones", description, network, trainer)


class StoredClassifier:
    """A model folder that fits `frames`. Each process loads its network once."""

    def __init__(self, model: Path, frames: Frames, hardware: Hardware) -> None:
        description = read_description(model, "senones")
        frames.require(int(description["feature_dim"]), description["origin"], model)
        self.model, self.feature_dim, self.hardware = model, frames.dim, hardware
        self.senones, self.layers = int(description["senones"]), SenoneLayers.parse(description["network"])

    @cached_property
    def loaded(self) -> "FrameClassifier":
        network, device = SenoneNetwork(self.feature_dim, self.senones, self.layers), choose_device(self.hardware)
        load_weights(network, read_arrays(self.model, "senones"), device)
        return FrameClassifier(network, device, choose_dtype(self.hardware, device))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "loaded"}


class FrameClassifier:
    """A trained network, applied to whole utterances in blocks."""

    def __init__(self, network: SenoneNetwork, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.device, self.dtype = network, device, dtype

    @torch.inference_mode()
    def bottleneck(self, features: np.ndarray) -> np.ndarray:
        return torch.cat(list(self._blocks(features))).cpu().numpy()

    @torch.inference_mode()
    def posteriors(self, features: np.ndarray, min_post: float) -> csr_array:
        """Pruned and renormalised. The best senone always stays."""
        parts = []
        for block in self._blocks(features):
            with autocast(self.device, self.dtype):
                shares = self.network.head(block).float().softmax(dim=1)
            kept = shares >= shares.amax(dim=1, keepdim=True).clamp(max=min_post)
            shares, cells = shares.cpu().numpy(), np.flatnonzero(kept.cpu().numpy())
            rows, senones = np.divmod(cells, shares.shape[1])
            values = shares.reshape(-1)[cells]
            starts = rows.searchsorted(np.arange(len(block) + 1))
            parts.append(csr_array((values / np.bincount(rows, values)[rows], senones, starts), shares.shape))
        return parts[0] if len(parts) == 1 else vstack(parts, "csr")

    def _blocks(self, features: np.ndarray) -> Iterator[torch.Tensor]:
        first, last = self.network.context
        for start in range(0, len(features), BLOCK):
            length = min(BLOCK, len(features) - start)
            times = start + np.arange(first, length + -length % LENGTH_STEP + last)  # Few lengths need few kernels.
            inputs = torch.from_numpy(features.take(times, axis=0, mode="clip")).to(self.device)
            with autocast(self.device, self.dtype):
                outputs = self.network.bottleneck(inputs[None])[0, :length]
            if not outputs.sum().isfinite():
                raise UserError("the network gave NaN or infinity; try precision=float32")
            yield outputs


def make_posteriors(model: Path, folder: Path, out: Path, min_post: float, hardware: Hardware, jobs: Jobs) -> None:
    frames = Frames(folder)
    stored = StoredClassifier(model, frames, hardware)

    def prepare(shard: Sequence[Utterance]) -> Compute:
        classify = stored.loaded.posteriors
        return lambda utterance: {"post.scp": encode_posteriors(classify(frames.all(utterance.id), min_post))}

    tables = compute_tables(prepare, frames.utterances(), out, 0, network_jobs(hardware, jobs), startup=3)
    write_table(out / "post.scp", tables["post.scp"])
    (out / SIZE_FILE).write_text(f"{stored.senones}\n")


def make_bottleneck(model: Path, folder: Path, out: Path, append: Path | None, hardware: Hardware, jobs: Jobs) -> None:
    frames = Frames(folder)
    stored = StoredClassifier(model, frames, hardware)
    described = Frames(append) if append else frames  # Its utterances and its VAD carry over.

    def prepare(shard: Sequence[Utterance]) -> Compute:
        network = stored.loaded

        def compute(utterance: Utterance) -> Entries:
            parts = [network.bottleneck(frames.all(utterance.id)), *([described.all(utterance.id)] if append else [])]
            if len(parts[0]) != len(parts[-1]):
                raise UserError(
                    f"{utterance.id} has {len(parts[0])} frames in {folder}, but {len(parts[1])} in {append}"
                )
            return described.entries(utterance.id, np.column_stack(parts))

        return compute

    tables = compute_tables(prepare, described.utterances(), out, 0, network_jobs(hardware, jobs), startup=3)
    described.data.with_frames(tables).write(out)
    write_yaml(
        out / RECORD, {"origin": origin((model / "senones.safetensors").read_bytes(), append and described.origin)}
    )
