"""Training a model further: with other settings, on other speakers, or jointly with a target domain."""

import logging
from pathlib import Path

import numpy as np
import torch

from sv.errors import UserError
from sv.files.models import read_arrays, read_description
from sv.files.packs import Pack
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.classifier import MarginHead, SpeakerClassifier, class_means
from sv.methods.networks.embedder import load_weights
from sv.methods.networks.examples import Examples, JointExamples
from sv.methods.networks.joint import JointClassifier
from sv.methods.networks.settings import Architecture, Extractor, Learning, Tuning
from sv.stages.augment import SoundFolders, open_augmenter
from sv.stages.ivector_model import is_ivector_model
from sv.stages.jobs import Jobs
from sv.stages.training import train_network

log = logging.getLogger(__name__)

GATE_WINDOW = 50_000  # losses, or one for each target utterance if those are fewer


def fine_tune(
    start: Path,
    folder: Path,
    out: Path,
    target_folder: Path | None,
    labels: Path | None,
    sounds: SoundFolders,
    tuning: Tuning,
    jobs: Jobs,
) -> None:
    kind = tuning.target.kind
    if bool(target_folder) != (kind != "none") or bool(labels) != (kind in ("tcl", "ocl")):
        raise UserError("target.kind=apl goes with --target, and tcl and ocl go with --target and --labels")
    if is_ivector_model(start):
        raise UserError(f"{start} is an i-vector extractor; only networks can be fine-tuned")
    architecture = Architecture.parse(read_description(start, "model"))
    settings = Extractor(**dict(architecture), **dict(tuning.only(Learning)))
    rate, network = settings.features.sample_frequency, build_network(architecture)
    load_weights(network, read_arrays(start, "model"))
    speech, augmenter = Pack(folder, rate), open_augmenter(settings.augment, sounds, rate)
    source = Examples(speech, speech.speakers, augmenter, settings)
    if (centres := _stored_centres(start, speech, settings)) is None:
        log.info("the speakers, speeds or sub-centres are new to the model, so centres start from its embeddings")
        centres = class_means(network, source)
    torch.manual_seed(hash((settings.seed,)))
    if not target_folder:
        classifier = SpeakerClassifier(network, MarginHead.starting_from([centres], settings.loss))
        return train_network(classifier, source, source, speech.speaker_names, out, jobs)

    unlabelled = Pack(target_folder, rate, labels)
    speakers = unlabelled.speakers if labels else np.arange(len(unlabelled.lengths))
    target = Examples(unlabelled, speakers, augmenter, settings, validate=False)
    head = MarginHead.starting_from([centres, class_means(network, target)] if labels else [centres], settings.loss)
    joint = JointClassifier(network, head, source.classes, min(GATE_WINDOW, len(speakers)), tuning.target)
    train_network(joint, JointExamples(source, target, tuning.target), source, speech.speaker_names, out, jobs)


def _stored_centres(model: Path, speech: Pack, settings: Extractor) -> np.ndarray | None:
    """(classes, sub-centres, dim), if the model was trained on all these classes."""
    if not (model / "centres.yaml").exists():
        return None
    known, centres = read_description(model, "centres"), read_arrays(model, "centres")["centres"]
    rows, speeds = {name: row for row, name in enumerate(known["speakers"])}, list(map(float, known["speeds"]))
    covered = rows.keys() >= set(speech.speaker_names) and set(speeds) >= set(settings.augment.speeds)
    if not covered or centres.shape[2] != settings.loss.sub_centres:
        return None
    chosen = [rows[name] for name in speech.speaker_names]
    return np.concatenate([centres[speeds.index(speed), chosen] for speed in settings.augment.speeds])
