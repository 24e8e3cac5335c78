import re
import shlex
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
import torch

from sv.runner.cli import main
from sv.runner.recipe import run_recipe
from sv.runner.scripts import load_script

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
TINY_TRAINING = [
    *("training.steps=40", "training.batch_size=24", "training.min_frames=100", "training.max_frames=120"),
    *("training.checkpoint_steps=10", "training.learning_rate=0.03"),
]
TINY_RESNET = [
    "network.channels=4",
    "network.blocks=[1,1,1,1]",
    "network.embedding_dim=12",
    "features.num_mel_bins=24",
    *TINY_TRAINING,
]
TINY_MODEL = [
    *("network.width=24", "network.pooled_width=32", "network.embedding_dim=12", "features.num_mel_bins=24"),
    *TINY_TRAINING,
]
TINY_IVECTORS = ["ubm.gaussians=8", "ubm.initial_frames=3000", "training.rank=8", "training.iterations=2"]


def sv(command):
    main(shlex.split(command))


def recipe(name, words):
    run_recipe(load_script(ROOT / "recipes" / name / "run.py")["stages"], list(map(str, words)))


def tiny(*extractors):
    """Settings that shrink a recipe to seconds."""
    return ["sounds.simulated_rooms=4", "metrics.draws=50"] + [
        f"extractors.{name}.{word}" for name in extractors for word in TINY_MODEL
    ]


def refusal(command):
    """The message with which a command fails."""
    with pytest.raises(SystemExit) as stop:
        command() if callable(command) else sv(command)
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_audio(name, samples, rate=16000, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, samples, rate, **options)


def load(path):
    """An scp or ark, read by kaldiio and not by us."""
    return dict(kaldiio.load_scp(str(path)) if str(path).endswith(".scp") else kaldiio.load_ark(str(path)))


def scores(path):
    return np.array([float(line.split()[2]) for line in Path(path).read_text().splitlines()])


def planted_embeddings(rng, speakers=60, dim=10, counts=(3, 12)):
    """Vectors, speakers, and the true between- and within-speaker covariances."""
    between, within = rng.standard_normal((2, dim, dim))
    within = 0.3 * within + 2 * np.eye(dim)
    labels = np.repeat(np.arange(speakers), rng.integers(*counts, speakers))
    vectors = (rng.standard_normal((speakers, dim)) @ between)[labels] + rng.standard_normal(
        (len(labels), dim)
    ) @ within
    return (vectors + 3).astype(np.float32), labels, between.T @ between, within.T @ within


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
