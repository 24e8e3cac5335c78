"""Training an extractor on packed audio, with checkpoints."""

import json
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from sv.errors import UserError
from sv.files.atomic import write_whole
from sv.files.config import Tree
from sv.files.models import write_part
from sv.files.packs import Pack
from sv.methods.networks import ranks
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.classifier import MarginHead, SpeakerClassifier, make_head
from sv.methods.networks.examples import Examples
from sv.methods.networks.hardware import check_compiler
from sv.methods.networks.joint import JointClassifier
from sv.methods.networks.settings import Extractor
from sv.methods.networks.trainer import Batch, Trainer
from sv.stages.augment import SoundFolders, open_augmenter
from sv.stages.iterations import can_resume
from sv.stages.jobs import Jobs
from sv.stages.progress import ProgressBar

log = logging.getLogger(__name__)


def train_extractor(folder: Path, out: Path, sounds: SoundFolders, settings: Extractor, jobs: Jobs) -> None:
    rate = settings.features.sample_frequency
    speech = Pack(folder, rate)
    examples = Examples(speech, speech.speakers, open_augmenter(settings.augment, sounds, rate), settings)
    torch.manual_seed(hash((settings.seed,)))
    network = build_network(settings)
    classifier = SpeakerClassifier(network, make_head(settings.network.embedding_dim, examples.classes, settings.loss))
    train_network(classifier, examples, examples, speech.speaker_names, out, jobs)


def train_network(
    objective: SpeakerClassifier | JointClassifier,
    batches: torch.utils.data.Dataset,
    source: Examples,
    speakers: list[str],
    out: Path,
    jobs: Jobs,
) -> None:
    """Train, and save the network with the centres of the source's `speakers`, for fine-tuning."""
    if len(speakers) < 2:
        raise UserError("the training data has one speaker; training needs several")
    settings, network = source.settings, objective.network
    trainer = Trainer(objective, settings.training, settings.seed, settings.training.share_norms)
    log.info(
        f"{sum(p.numel() for p in network.parameters()):,} parameters and {source.classes} classes, "
        f"on {trainer.device} in {str(trainer.dtype).removeprefix('torch.')}"
    )
    training = settings.training
    if compiled := training.compile and trainer.device.type == "cuda":
        check_compiler(trainer.device)
        network.compile(dynamic=False)

    def validation() -> Iterator[Batch]:
        with torch.compiler.set_stance("force_eager") if compiled else nullcontext():
            yield from source.validation()  # Its few batches would each be compiled.

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        fit(trainer, batches, validation, training.checkpoint_steps, jobs, training.averaged_checkpoints)
    save_trained(out, "model", settings.build_description(), network, trainer)
    if isinstance(objective.head, MarginHead):
        speeds, count = settings.augment.speeds, settings.loss.sub_centres
        centres = objective.head.centres.detach().cpu()[: source.classes * count].unflatten(0, (len(speeds), -1, count))
        write_part(out, "centres", {"speeds": speeds, "speakers": speakers}, {"centres": centres.numpy()})


def save_trained(out: Path, part: str, description: Tree, network: torch.nn.Module, trainer: Trainer) -> None:
    write_part(out, part, description, {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()})
    (out / "curves.json").write_text(json.dumps(trainer.history, indent=1))


def fit(
    trainer: Trainer,
    batches: torch.utils.data.Dataset,
    validation: Callable[[], Iterable[Batch]],
    checkpoint_steps: int,
    jobs: Jobs,
    averaged: int = 1,
) -> None:
    """Train from the last checkpoint to the end, and take the mean of the last `averaged` checkpoints.

    `batches[step]` is the batch of that step.
    """
    checkpoint, steps = jobs.scratch / "checkpoint.safetensors", trainer.settings.steps
    if can_resume(checkpoint):
        with safe_open(checkpoint, "pt") as file:
            trainer.restore(load_file(checkpoint), file.metadata())
        log.info(f"resuming from step {trainer.step}")
    ranks.meet()  # The first rank may not touch the checkpoint until all have read it.
    on_gpu = trainer.device.type == "cuda"
    # On a CPU the network needs most of the cores, and loaders would only take them away.
    workers = jobs.count if on_gpu else jobs.count // 4
    torch.set_num_threads(jobs.count if on_gpu else jobs.count - workers)
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=range(trainer.step, steps),
        num_workers=workers,
        pin_memory=on_gpu,
        multiprocessing_context="fork" if workers else None,  # Forked loaders share the corpus's index.
    )
    with warnings.catch_warnings():
        # Python warns of any fork beside idle BLAS and OpenMP threads. torch limits each loader to one thread.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        loaded = iter(loader)
    last = [*range(checkpoint_steps, steps, checkpoint_steps), steps][-averaged:]
    recent, began = [], time.perf_counter()
    progress = ProgressBar(trainer.train(loaded), "training", steps, initial=trainer.step, disable=None, leave=False)
    for measures in progress:
        recent.append(measures)
        if trainer.step % checkpoint_steps == 0 or trainer.step == steps:
            point = trainer.record(recent, validation())
            if len(last) > 1 and trainer.step in last:
                trainer.add_to_average(1 / len(last))
            if not ranks.rank():
                write_whole(checkpoint, save(*trainer.state()))
            summary = ", ".join(f"{name} {value:.3f}" for name, value in point.items() if name != "step")
            log.info(f"step {trainer.step}/{steps}: {summary} ({time.perf_counter() - began:.0f} s)")
            recent = []
    trainer.take_average()
