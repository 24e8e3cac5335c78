import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from sv.errors import UserError
from sv.files.packs import Pack
from sv.methods.augment import Augmenter
from sv.methods.networks.classifier import SoftmaxHead, SpeakerClassifier
from sv.methods.networks.examples import Examples
from sv.methods.networks.muon import Muon
from sv.methods.networks.settings import Extractor, Loss, Network, Optimisation
from sv.methods.networks.tdnn import Tdnn
from sv.methods.networks.trainer import Trainer, learning_rate
from sv.stages.jobs import Jobs
from sv.stages.training import fit
from tests.helpers import DEVICES, load, refusal, sv, write, write_audio

SMALL = Network(width=8, pooled_width=8, embedding_dim=6)


def test_the_papers_size_and_context():
    network = Tdnn(24, Network()).eval()
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(4.2e6, rel=0.01)
    assert network.frames(torch.zeros(1, 24, 1, 15)).shape == (1, 1500, 1, 1)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_muon_agrees_with_torchs_on_matrices(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    optimisers = Muon([ours], 0.1, torch.float32), torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.1
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # torch's works in bfloat16


def test_the_rate_warms_up_and_decays():
    settings = Optimisation(steps=1000, warmup=0.1, learning_rate=1, final_rate=0.1)
    assert [learning_rate(step, settings) for step in (49, 100, 550, 1000)] == pytest.approx([0.5, 1, 0.55, 0.1])
    settings = Optimisation(steps=1000, warmup=0.1, learning_rate=1, final_rate=0.01, decay="exponential")
    assert [learning_rate(step, settings) for step in (49, 100, 550, 1000)] == pytest.approx([0.5, 1, 0.1, 0.01])


def trainer_and_batches(**settings):
    torch.manual_seed(0)
    objective = SpeakerClassifier(torch.nn.Sequential(torch.nn.Dropout(0.1), Tdnn(4, SMALL)), SoftmaxHead(6, 4, Loss()))
    labels = torch.arange(16) % 4
    batches = [(torch.randn(16, 30, 4) + 2 * torch.eye(4)[labels, None], labels) for _ in range(60)]
    return Trainer(objective, Optimisation(steps=60, **{"learning_rate": 0.03, **settings}), seed=0), batches


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimiser", ["muon", "adamw", "sgd"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_training_learns_and_resumes_exactly(device, optimiser, precision):
    settings = {"device": device, "optimiser": optimiser, "precision": precision}
    whole, batches = trainer_and_batches(**settings)
    assert whole.record(list(whole.train(batches)), batches[:2])["validation_accuracy"] > 0.9
    first, second = (trainer_and_batches(**settings)[0] for _ in range(2))
    list(first.train(batches[:25]))
    second.restore(*first.state())
    list(second.train(batches[25:]))
    exact = {"atol": 0, "rtol": 0} if device == "cpu" else {"atol": 0.05, "rtol": 0.05}
    torch.testing.assert_close(second.state()[0], whole.state()[0], **exact)


def test_the_model_is_the_mean_of_the_last_checkpoints_even_after_a_restart(tmp_path):
    whole, batches = trainer_and_batches(device="cpu")
    weights = [whole.objective.network[1].segment.weight.detach().clone() for _ in whole.train(batches)]
    interrupted, resumed = (trainer_and_batches(device="cpu")[0] for _ in range(2))
    jobs = Jobs(min(3, torch.get_num_threads()), tmp_path)
    with pytest.raises(TypeError):
        fit(interrupted, [*batches[:52], None], list, 25, jobs, averaged=2)
    fit(resumed, batches, list, 25, jobs, averaged=2)
    torch.testing.assert_close(resumed.objective.network[1].segment.weight, (weights[49] + weights[59]) / 2)


def test_divergence_is_an_error():
    trainer, batches = trainer_and_batches(learning_rate=1e30)
    with pytest.raises(UserError, match="diverged"):
        trainer.record(list(trainer.train(batches[:5])), [])


def test_batches_depend_on_the_step_and_spare_the_validation_set(packed):
    settings = Extractor.parse({"features": {"kind": "mfcc"}, "augment": {"speeds": [1, 1.1]}})
    speech = Pack(packed, 16000)
    examples = Examples(speech, speech.speakers, Augmenter(settings.augment, {}, 16000), settings)
    used, read = set(), speech.read
    speech.read = lambda index, start, count: used.add(index) or read(index, start, count)
    batches = [examples[step] for step in range(8)]
    torch.testing.assert_close(examples[3], batches[3], atol=0, rtol=0)
    assert len(examples.held_out) == 3 and len(used) > 60 and used.isdisjoint(examples.held_out)
    assert set(torch.cat([labels for _, labels in batches]).tolist()) == set(range(24))


def test_training_leaves_curves(model):
    curves = json.loads((model / "curves.json").read_text())
    assert [point["step"] for point in curves] == [10, 20, 30, 40]
    assert {"train_loss", "validation_loss", "validation_accuracy"} <= curves[0].keys()


def test_an_embedding_depends_on_its_audio_alone(model, data):
    sv(f"extract {model} {data} all")
    everything = load("all/embeddings.scp")
    write("list", "voice003\n")
    sv(f"filter-data {data} few --speakers list")
    sv("make-features few matching --conf features/mfcc30 kind=fbank num_mel_bins=24 speech_detector=silero")
    sv("make-features few other --conf features/mfcc30 kind=fbank num_mel_bins=24 window_type=hamming")
    Path("matching/wav.scp").unlink()  # so that only the stored features can serve
    for folder in ("few", "matching", "other"):
        sv(f"extract {model} {folder} out --jobs 1")
        found = load("out/embeddings.scp")
        assert len(found) == 6
        np.testing.assert_equal(found, {key: everything[key] for key in found})


def test_mixed_precision_stays_close_to_float32(model, data):
    for precision in ("float32", "bfloat16"):
        sv(f"extract {model} {data} {precision} precision={precision}")
    exact, mixed = (np.array(list(load(f"{name}/embeddings.scp").values())) for name in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(exact - mixed) < 0.02 * np.linalg.norm(exact)


def test_silence_has_no_embedding(model):
    write_audio("audio/a/silent.wav", np.zeros(16000))
    sv("make-data audio data")
    assert "a/silent.wav (no speech" in refusal(f"extract {model} data out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format: 1", "format: 2", "reads format 1"), (" width: 24", " width: 25", "do not fit")],
)
def test_models_load_strictly(model, data, old, new, message):
    shutil.copytree(model, "model")
    write("model/model.yaml", (model / "model.yaml").read_text().replace(old, new))
    assert message in refusal(f"extract model {data} out")


def test_training_with_loader_processes_gives_no_warning(packed, recwarn):
    sv(f"train-extractor {packed} model --conf models/xvector-small network.width=8 training.steps=2 --jobs 4")
    assert [str(warning.message) for warning in recwarn] == []
