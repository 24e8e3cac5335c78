"""The back ends that learn from pairs, UAI and the probes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import multivariate_normal

from sv.errors import UserError
from sv.files.embeddings import write_embeddings
from sv.files.models import read_arrays
from sv.files.tables import write_table
from sv.methods.backends.backend import Backend
from sv.methods.backends.pairwise import Dplda, Gaussian, Pairing
from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import BackendSettings, PairSettings
from sv.methods.disentangling import UaiSettings
from sv.methods.metrics import Cost, Roc, cllr
from sv.methods.networks.pairwise import DpldaObjective, PairBatches
from sv.methods.networks.trainer import Trainer
from sv.methods.networks.uai import Encoder, Uai
from sv.stages.overview import Tables, overview
from tests.helpers import load, planted_embeddings, refusal, scores, sv, write
from tests.test_backends import matrix


def all_scores(backend, vectors):
    return matrix(backend.scorer, *[backend.transform(vectors)] * 2)


def store(folder, vectors, speakers, **labels):
    ids = [f"u{number:04}" for number in range(len(vectors))]
    Path(folder).mkdir()
    write_embeddings(Path(folder), ids, vectors.astype(np.float32))
    for name, values in {"utt2spk": speakers, **labels}.items():
        write_table(Path(folder, name), dict(zip(ids, values, strict=True)))


@pytest.mark.parametrize("options", [{"lda_dim": 6}, {"lda_dim": 0, "centre": False}, {"projection": "nda"}])
def test_untrained_nplda_gives_pldas_scores(options, rng):
    vectors, speakers, *_ = planted_embeddings(rng)
    plda = Backend.fit(40 * vectors, speakers, BackendSettings(**options))
    nplda = Backend.fit(40 * vectors, speakers, BackendSettings(scorer="nplda", pairs=PairSettings(steps=0), **options))
    np.testing.assert_allclose(all_scores(nplda, 40 * vectors), all_scores(plda, 40 * vectors), atol=1e-4)


def test_untrained_dplda_gives_the_ratio_of_pldas_densities(rng):
    vectors, speakers, *_ = planted_embeddings(rng, dim=4)
    settings = BackendSettings(pairs=PairSettings(steps=0))
    plda = Plda.fit(vectors, speakers, settings)
    pair, apart = ((vectors[:2] - plda.mean) @ plda.basis.T).ravel(), np.diag(np.tile(1 + plda.psi, 2))
    together = apart + np.diag(plda.psi, 4) + np.diag(plda.psi, -4)
    expected = multivariate_normal(cov=together).logpdf(pair) - multivariate_normal(cov=apart).logpdf(pair)
    assert matrix(Dplda.fit(vectors, speakers, settings), vectors[:1], vectors[1:2]).item() == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("scorer", ["dplda", "nplda"])
def test_the_stored_scorer_is_the_network_that_was_trained(scorer, rng):
    vectors, speakers, *_ = planted_embeddings(rng)
    seen = []

    def loop(trainer, batches, _):
        list(trainer.train(batches[step] for step in range(20)))
        raw = trainer.objective.scores(*[torch.from_numpy(batches.vectors)] * 2) - trainer.objective.thresholds
        seen.append(raw.detach() + np.log(99 if scorer == "nplda" else 9))

    settings = BackendSettings(
        scorer=scorer, lda_dim=7, pairs=PairSettings(steps=20, learning_rate=0.02, batch_size=32)
    )
    trained = all_scores(Backend.fit(vectors, speakers, settings, Pairing(loop=loop)), vectors)
    np.testing.assert_allclose(trained, seen[0], atol=1e-3)
    start = Backend.fit(vectors, speakers, settings.model_copy(update={"pairs": PairSettings(steps=0)}))
    assert np.abs(trained - all_scores(start, vectors)).max() > 0.5


def test_the_gaussian_back_end_is_a_ratio_of_two_fitted_densities(rng):
    vectors, speakers, *_ = planted_embeddings(rng, 30, 3)
    genders = np.arange(30) % 2 == 0
    pairs = np.concatenate(np.broadcast_arrays(vectors[:, None], vectors), axis=2).astype(float)
    same, matched = speakers[:, None] == speakers, genders[speakers][:, None] == genders[speakers]
    target, other = (
        multivariate_normal(pairs[kind].mean(axis=0), np.cov(pairs[kind].T, bias=True)).logpdf(pairs[0])
        for kind in (same & ~np.eye(len(same), dtype=bool), matched & ~same)
    )
    fitted = Gaussian.fit(vectors, speakers, BackendSettings(), Pairing(genders))
    np.testing.assert_allclose(matrix(fitted, vectors[:1], vectors)[0], target - other, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_batches_match_genders_and_never_pair_an_utterance_with_its_copy(seed):
    rng = np.random.default_rng(seed)
    speakers, originals, genders = np.arange(120) // 6, np.arange(120) // 2, rng.random(20) < 0.5
    numbers = np.arange(120, dtype=np.float32)[:, None]
    batch = PairBatches(numbers, speakers, Pairing(genders, originals), PairSettings(batch_size=50, seed=seed))[seed]
    enrol, test = (side.numpy().astype(int).ravel() for side in batch[:2])
    assert (speakers[enrol] == speakers[test]).all() and (originals[enrol] != originals[test]).all()
    a, b = speakers[enrol][:, None], speakers[test]
    np.testing.assert_array_equal(batch[2], (a != b) & (genders[a] == genders[b]))


def test_the_soft_cost_follows_the_paper_and_sharpens_into_min_dcf(rng):
    speakers = np.arange(300) // 5
    vectors = (3 * rng.standard_normal((60, 3))[speakers] + rng.standard_normal((300, 3))).astype(np.float32)
    start = {"cross": 0.1 * np.eye(3), "own": -0.05 * np.eye(3), "linear": np.zeros(3), "bias": np.zeros(1)}
    settings = PairSettings(priors=[0.2], sharpness=1.5)
    batch = PairBatches(vectors, speakers, Pairing(), settings)[0]
    objective = DpldaObjective(start, settings, soft_cost=True)
    raw = objective.scores(*batch[:2]).detach().numpy()
    targets, others = raw.diagonal(), raw[batch[2]]
    expected = expit(1.5 * -2 * targets).mean() + 4 * expit(1.5 * 2 * others).mean()
    assert objective(*batch, progress=0)["loss"].item() == pytest.approx(expected, rel=1e-4)
    objective.settings = PairSettings(priors=[0.2], sharpness=1e5)
    objective.place_thresholds([batch] * 8)
    roc = Roc.of(np.append(targets, others), np.arange(len(targets) + len(others)) < len(targets))
    assert objective(*batch, progress=0)["loss"].item() == pytest.approx(roc.min_dcf(Cost(0.2)), abs=0.01)


@pytest.mark.parametrize("scorer, loss", [("nplda", "softdcf"), ("nplda", "bce"), ("dplda", "bce")])
def test_training_beats_plda_by_its_own_cost_where_its_gaussians_are_wrong(scorer, loss, rng):
    """Rare outliers hide the best dimensions from PLDA."""
    speakers = np.repeat(np.arange(400), 6)
    noise = rng.standard_normal((2400, 8)) * np.repeat([0.15, 0.8], 4)
    noise[:, :4] *= np.where(rng.random((2400, 1)) < 0.03, 60, 1)
    vectors, costs = (rng.standard_normal((400, 8))[speakers] + noise).astype(np.float32), []
    for steps in (0, 150):
        pairs = PairSettings(
            steps=steps, loss=loss, learning_rate=0.02 if scorer == "nplda" else 0.003, batch_size=96, sharpness=1
        )
        backend = Backend.fit(vectors[:1800], speakers[:1800], BackendSettings(scorer=scorer, pairs=pairs))
        upper = np.triu_indices(600, 1)
        trials = all_scores(backend, vectors[1800:])[upper], (speakers[1800:, None] == speakers[1800:])[upper]
        costs.append(Roc.of(*trials).min_dcf(Cost(0.01)) if loss == "softdcf" else cllr(*trials))
    assert costs[1] < 0.95 * costs[0]


@pytest.mark.parametrize("command", ["train-pairwise e {} scorer=nplda pairs.", "train-uai e {} width=16 "])
def test_an_interrupted_training_ends_with_the_same_model(command, rng, monkeypatch):
    store("e", *planted_embeddings(rng)[:2])
    prefix = command.rpartition(" ")[2]
    command += f"steps=8 {prefix}checkpoint_steps=3 {prefix}batch_size=16 --jobs 1"
    sv(command.format("whole"))
    forward, met = Trainer._forward, []

    def interrupted(trainer, batch):
        met.append(trainer.step)
        if len(met) == 5:
            raise KeyboardInterrupt
        return forward(trainer, batch)

    monkeypatch.setattr(Trainer, "_forward", interrupted)
    with pytest.raises(SystemExit):
        sv(command.format("resumed"))
    sv(command.format("resumed"))
    assert met == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]
    assert (
        next(Path("whole").glob("*.safetensors")).read_bytes()
        == next(Path("resumed").glob("*.safetensors")).read_bytes()
    )


def test_scoring_and_applying_uai_need_no_torch(rng):
    store("e", *planted_embeddings(rng)[:2])
    sv("train-backend e nplda scorer=nplda pairs.steps=2")
    sv("train-uai e uai steps=2 width=16 speaker_dim=10")
    write("trials", "u0000 u0001\n")
    commands = "apply-uai uai e h1", "score trials h1/embeddings.scp h1/embeddings.scp out --backend nplda"
    script = f"import sys; from sv.runner.cli import main; [main(c.split()) for c in {commands}]"
    script += "; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script]) == 0 and len(scores("out")) == 1

    vectors = np.array(list(load("e/embeddings.scp").values()))
    encoder = Encoder(vectors, UaiSettings(width=16, speaker_dim=10))
    encoder.load_state_dict({name: torch.from_numpy(array) for name, array in read_arrays(Path("uai"), "uai").items()})
    expected = encoder(torch.from_numpy(vectors))[1].detach()
    np.testing.assert_allclose(list(load("h1/embeddings.scp").values()), expected, atol=1e-5)
    store("narrow", vectors[:, :3], range(len(vectors)))
    assert "3 dimensions" in refusal("apply-uai uai narrow out2")


def test_speed_copies_inherit_genders_and_unlisted_speakers_are_a_group(rng, caplog):
    vectors, speakers, *_ = planted_embeddings(rng, 8)
    store("e", vectors, [f"{'sp0.9-' * (n >= 4)}s{n % 4}" for n in speakers.tolist()])
    write("spk2gender", "S0 m\n")
    assert "no m or f for s0, s1" in refusal("train-pairwise e gb scorer=gb --spk2gender spk2gender")
    write("spk2gender", "s0 m\ns1 M\n")
    sv("train-pairwise e partial scorer=gb --spk2gender spk2gender")
    assert "no m or f for s2, s3, sp0.9-s2" in caplog.text
    write("spk2gender", "\ufeffs0\tm\r\ns1 M\r\n\r\ns2 f\r\ns3 F\r\n")
    sv("train-pairwise e gb scorer=gb --spk2gender spk2gender")
    sv("train-pairwise e mixed scorer=gb --spk2gender spk2gender pairs.same_gender=false")
    partial, whole, mixed = (Path(name, "backend.safetensors").read_bytes() for name in ("partial", "gb", "mixed"))
    assert partial == whole != mixed


def test_each_side_of_the_uai_game_moves_only_its_own_weights(rng):
    vectors, speakers = torch.randn(32, 6), torch.arange(32) % 4

    def gradients(weight):
        torch.manual_seed(0)
        uai = Uai(vectors.numpy(), 4, UaiSettings(width=8, speaker_dim=5, nuisance_dim=3, adversary_weight=weight))
        measures = uai(vectors, speakers, progress=0)
        assert torch.autograd.grad(
            measures["adversary"], uai.encoder.layers[0].weight, allow_unused=True, retain_graph=True
        ) == (None,)
        measures["loss"].backward()
        return uai.encoder.layers[0].weight.grad, uai.adversaries[0][0].weight.grad

    (encoder, adversary), (pushed_encoder, pushed_adversary) = gradients(0), gradients(500)
    assert torch.equal(adversary, pushed_adversary) and adversary.any() and not torch.equal(encoder, pushed_encoder)


PROBE = "steps=100 learning_rate=0.01 layers=1 width=32 patience=2 --jobs 1"


def accuracies(command):
    sv(f"probe {command} {PROBE}")
    return {name: row["accuracy"] for name, row in json.loads(Path("out").read_text())["probes"].items()}


def test_uai_hides_a_planted_room_and_keeps_the_speaker(rng):
    speakers, rooms = np.repeat(np.arange(100), 16), rng.integers(3, size=1600)
    vectors = 0.2 * rng.standard_normal((1600, 12))
    vectors[:, :8] += rng.standard_normal((100, 8))[speakers]
    vectors[:, 8:11] += 0.6 * np.eye(3)[rooms]
    store("train", vectors[:1280], speakers[:1280])
    store("test", vectors[1280:], speakers[1280:], utt2room=rooms[1280:])
    sv("train-uai train uai steps=400 batch_size=64 width=48 speaker_dim=12 nuisance_dim=6 learning_rate=0.005")
    sv("apply-uai uai test h1")
    before, after = (accuracies(f"{name} test out factors=[room,speaker]") for name in ("test", "h1"))
    assert before["room"] > 85 and after["room"] < before["room"] - 20 and after["speaker"] > 85


def test_a_probe_reads_what_is_there_and_cannot_learn_a_label_through_the_speaker(rng):
    speakers, words = np.repeat(np.arange(60), 8), np.tile([0, 0, 0, 1], 120)
    vectors = rng.standard_normal((60, 16))[speakers] + 0.05 * rng.standard_normal((480, 16))
    store("e", np.column_stack([vectors, 5 * words]), speakers, text=[["go on", "STOP"][word] for word in words])
    write_table(Path("e/spk2gender"), {str(n): "mf"[n % 2] for n in range(60)})
    found = accuracies("e e out factors=[text,gender,spk]")
    assert found["text"] > 97 and found["spk"] > 95 and found["gender"] < 70
    assert json.loads(Path("out").read_text())["probes"]["text"]["chance"] == 75
    assert json.loads(Path("out").read_text())["data"] == "e"
    assert "did you mean gender" in refusal("probe e e out factors=gendr")
    write("e/utt2mood", "u0000 calm\nu0100 Calm\n")
    assert "needs 4 speakers" in refusal("probe e e out factors=mood")


def test_one_factor_probed_on_two_corpora_keeps_both_figures():
    def probed(data, accuracy):
        return {"system": "x", "data": data, "probes": {"gender": {"accuracy": accuracy, "chance": 50, "classes": 2}}}

    [table] = overview([], [probed("voices", 90), probed("iemocap", 70)], Tables()).values()
    assert table[1:] == [["gender (2 classes)", "50.0", "90.0"], ["gender of iemocap (2 classes)", "50.0", "70.0"]]
    with pytest.raises(UserError, match="two probes of gender"):
        overview([], [probed("test", 90), probed("test", 70)], Tables())
