"""Training in several processes, on gloo."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from sv.files import config
from sv.files.packs import Pack
from sv.methods.networks.classifier import MarginHead, SpeakerClassifier
from sv.methods.networks.examples import Examples, JointExamples
from sv.methods.networks.joint import JointClassifier
from sv.methods.networks.settings import Extractor, TargetLoss
from sv.methods.networks.trainer import Trainer
from sv.stages.augment import open_augmenter
from tests.helpers import ROOT, TINY_RESNET, recipe, refusal, tiny
from tests.slurm import until

TARGETS = {
    "plain": None,
    "apl": TargetLoss(kind="apl", batch_size=6),
    "gate": TargetLoss(kind="ocl", batch_size=6, gate=True),
}


def smooth_network():
    """Without ReLUs, where a rounding at zero would switch a whole path on or off."""
    frames = nn.Unflatten(1, (1, -1)), nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh()
    return nn.Sequential(*frames, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 12, False), nn.BatchNorm1d(12))


def one_step(packed):
    """The gradients, buffers and loss after the first step of each objective."""
    words = [*TINY_RESNET, "training.batch_size=8", "training.precision=float32", "training.device=cpu"]
    words.append("training.max_gradient_norm=1e9")  # Clipping would hide a wrong scale.
    settings, speech = Extractor.parse(config.load(["models/resnet-small"], words)), Pack(packed, 16000)
    examples = Examples(speech, speech.speakers, open_augmenter(settings.augment, {"babble": packed}, 16000), settings)
    found = {}
    for name, target in TARGETS.items():
        torch.manual_seed(0)
        parts = smooth_network(), MarginHead(12, 2 * examples.classes, settings.loss)
        objective = JointClassifier(*parts, examples.classes, 6, target) if target else SpeakerClassifier(*parts)
        trainer = Trainer(objective, settings.training, 0)
        measures = list(trainer.train([(JointExamples(examples, examples, target) if target else examples)[0]]))
        found[f"{name}.loss"] = torch.tensor(trainer.record(measures, [])["train_loss"])
        found |= {f"{name}.{key}": parameter.grad.contiguous() for key, parameter in objective.named_parameters()}
        found |= {f"{name}.{key}": buffer for key, buffer in objective.named_buffers()}
    return found


def as_rank(rank, packed, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    save_file(one_step(packed), folder / f"rank{rank}")
    torch.distributed.destroy_process_group()


def test_two_ranks_give_one_ranks_gradients(packed, tmp_path):
    torch.multiprocessing.spawn(as_rank, (packed, tmp_path), nprocs=2)
    expected = one_step(packed)
    assert expected["gate.gate.threshold"].isfinite() and expected["apl.prototypical.scale"] != 0
    for rank in (0, 1):
        torch.testing.assert_close(load_file(f"rank{rank}"), expected, rtol=2e-3, atol=2e-4)


def ranks_of(work):
    """Their process ids, by rank."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words, variables = ((process / name).read_bytes().split(b"\0") for name in ("cmdline", "environ"))
        except OSError:
            continue
        if bytes(work.resolve()) in words:
            found |= {int(word[5:]): int(process.name) for word in variables if word.startswith(b"RANK=")}
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
def test_a_killed_rank_ends_the_run_which_resumes_with_one_rank(corpus):
    words = ["--work", "work", f"corpus.train={corpus}/speech", "systems.xvector-plda=null", *tiny("xvector")]
    words += ["extractors.xvector.training.steps=100", "extractors.xvector.training.device=cpu", "--jobs", "2"]
    command = [sys.executable, ROOT / "recipes/starter/run.py", *words, "cluster.steps.train-extractor.ranks=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        until(lambda: process.poll() is not None or list(Path("work/models").glob(".xvector.*/*/*/checkpoint.*")))
        os.kill(ranks_of(Path("work"))[1], signal.SIGKILL)
        said = process.communicate(timeout=60)[1]
    assert "error: a rank of the training was killed" in said and not ranks_of(Path("work"))
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        until(lambda: len(ranks_of(Path("work"))) == 2)
        process.kill()
    until(lambda: not ranks_of(Path("work")), 30)
    assert not Path("work/models/xvector").exists()
    recipe("starter", words)
    log = Path("work/log/models/xvector.log").read_text()
    assert "resuming from step" in log and "step 100/100" in log


def test_two_ranks_finish_a_recipe_and_a_batch_must_divide(corpus):
    words = ["--work", "work", f"corpus.train={corpus}/speech", "systems.xvector-plda=null", *tiny("xvector")]
    words += ["extractors.xvector.training.device=cpu", "cluster.steps.train-extractor.ranks=2"]
    assert "evenly among 2 ranks" in refusal(
        lambda: recipe("starter", [*words, "extractors.xvector.training.batch_size=5"])
    )
    recipe("starter", [*words, "extractors.xvector.training.steps=10"])
    assert np.isfinite(np.loadtxt("work/scores/xvector-cosine/eval", usecols=2)).all()
