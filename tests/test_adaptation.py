"""Fine-tuning, pseudo-labels, and back ends for a new domain."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sv.files.datadir import DataDir
from sv.files.embeddings import write_embeddings
from sv.files.kaldi_models import read_plda
from sv.files.models import read_arrays
from sv.files.packs import Pack
from sv.files.tables import read_table, write_table
from sv.files.trials import read_trials
from sv.methods import clustering
from sv.methods.backends.adaptation import coral
from sv.methods.clustering import Clustering, cluster
from sv.methods.networks.classifier import class_means
from sv.methods.networks.examples import Examples
from sv.methods.networks.settings import Extractor
from sv.stages.backends import load_backend
from sv.stages.trials import find_sessions
from tests.helpers import load, planted_embeddings, refusal, scores, sv, write, write_audio

TUNE = "--conf tuning/joint-small training.steps=2 training.min_frames=100 training.device=cpu"
STILL = f"{TUNE} training.learning_rate=1e-9 training.final_rate=0"


def unit_centres(model):
    centres = read_arrays(Path(model), "centres")["centres"]
    return centres / np.linalg.norm(centres, axis=-1, keepdims=True)


def test_fine_tuning_starts_from_the_models_weights_and_centres(resnet, packed):
    sv(f"filter-data {packed} few --speakers {write('list', 'voice003 x' + chr(10) + 'voice007 x')}")
    sv(f"fine-tune {resnet} few tuned {STILL} augment.speeds=[1.1,1]")
    np.testing.assert_allclose(unit_centres("tuned"), unit_centres(resnet)[[2, 1]][:, [3, 7]], atol=1e-5)
    before, after = (read_arrays(Path(model), "model")["stem.conv.weight"] for model in (resnet, "tuned"))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_new_speakers_get_centres_from_their_embeddings(resnet, packed):
    shutil.copytree(resnet, "bare", ignore=shutil.ignore_patterns("centres.*"))
    sv(f"fine-tune bare {packed} tuned {STILL} augment.speeds=1 loss.sub_centres=2")
    assert unit_centres("tuned").shape == (1, 12, 2, 12)


def test_each_class_starts_at_the_mean_of_its_own_crops(packed):
    settings = {"features": {"kind": "mfcc"}, "augment": {"speeds": [1, 1.1]}, "loss": {"kind": "am", "sub_centres": 3}}
    speech = Pack(packed, 16000)
    examples = Examples(speech, speech.speakers, None, Extractor.parse(settings))
    examples._crop = lambda index, speed, *_, **__: (np.eye(24, dtype="f")[speech.speakers[index] + 12 * speed], 0)
    np.testing.assert_allclose(class_means(torch.nn.Identity(), examples), np.eye(24)[:, None].repeat(3, axis=1))


def test_joint_training_never_reads_the_targets_speakers(resnet, packed):
    shutil.copytree(packed, "scrambled")
    write_table(Path("scrambled/utt2spk"), dict.fromkeys(read_table(packed / "utt2spk"), "voice000"))
    sv(f"extract {resnet} scrambled embeddings")
    sv("cluster embeddings labels clusters=5")
    for name, options in (("apl", "target.kind=apl"), ("ocl", "target.kind=ocl target.gate=true --labels labels")):
        for target in (packed, "scrambled"):
            sv(f"fine-tune {resnet} {packed} {name}-{Path(target).name} --target {target} {TUNE} {options}")
        np.testing.assert_equal(*(read_arrays(path, "model") for path in Path().glob(f"{name}-*")))
        assert json.loads(Path(f"{name}-scrambled/curves.json").read_text())[0]["train_target_loss"] > 0
    assert "go with --target and --labels" in refusal(
        f"fine-tune {resnet} {packed} out --target {packed} target.kind=tcl"
    )
    write("labels", "unknown a\n")
    assert "must label" in refusal(f"fine-tune {resnet} {packed} out --target {packed} --labels labels target.kind=tcl")


@pytest.mark.parametrize("leaves", [10_000, 60])
def test_clustering_finds_planted_speakers(rng, monkeypatch, leaves):
    monkeypatch.setattr(clustering, "MAX_LEAVES", leaves)
    speakers = rng.integers(8, size=300)
    vectors = 50 + rng.standard_normal((8, 20))[speakers] + 0.2 * rng.standard_normal((300, 20))
    found = cluster(vectors.astype(np.float32), Clustering(clusters=8))
    assert len(set(zip(found, speakers, strict=True))) == len(set(found)) == 8


@given(st.integers(0, 1000), st.integers(2, 6))
def test_coral_gives_the_source_the_targets_moments(seed, dim):
    rng = np.random.default_rng(seed)
    source, target = (rng.standard_normal((80, dim)) @ (rng.random((dim, dim)) + 2 * np.eye(dim)) + n for n in (0, 5))
    moved = coral(source, target, shrinkage=0)
    np.testing.assert_allclose(moved.mean(axis=0), target.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(np.cov(moved.T), np.cov(target.T), atol=1e-3)


@pytest.fixture
def domains(rng):
    """Labelled source/ and target/, which is shifted and stretched."""
    for name, stretch, shift in (("source", 1, 0), ("target", np.linspace(0.5, 3, 10), 4)):
        vectors, speakers, *_ = planted_embeddings(rng)
        utt2spk = {f"s{speaker:02}-{number:03}": f"s{speaker:02}" for number, speaker in enumerate(speakers)}
        Path(name).mkdir()
        write_embeddings(Path(name), utt2spk, (vectors * stretch + shift).astype(np.float32))
        write_table(Path(name, "utt2spk"), utt2spk)
    return list(utt2spk)


def test_mean_adaptation_centres_on_the_target(domains):
    sv("train-backend source plain --conf backends/cosine")
    sv("adapt-backend plain target adapted")
    sv(f"score {write('trials', f'{domains[0]} {domains[9]}')} target target scores --backend adapted")
    vectors = np.array(list(load("target/embeddings.scp").values()))
    first, second = vectors[[0, 9]] - vectors.mean(axis=0)
    assert scores("scores")[0] == pytest.approx(
        first @ second / np.linalg.norm(first) / np.linalg.norm(second), abs=1e-5
    )
    assert "needs a PLDA" in refusal("adapt-backend plain target out method=plda")


def test_plda_adaptation_equals_kaldis(domains, kaldi):
    sv("train-backend source plain lda_dim=8")
    sv("export-backend plain exported")
    sv("adapt-backend plain target adapted method=plda")
    chain = "ivector-subtract-global-mean scp:target/embeddings.scp ark:-"
    chain += " | transform-vec exported/transform.mat ark:- ark:-"
    kaldi(f"ivector-adapt-plda exported/plda 'ark:{chain} | ivector-normalize-length ark:- ark:- |' plda")
    ours, (mean, basis, psi) = load_backend(Path("adapted")).scorer, read_plda(Path("plda"))
    assert np.abs(psi - load_backend(Path("plain")).scorer.psi).max() > 0.05
    np.testing.assert_allclose(ours.mean, mean, atol=1e-4)
    np.testing.assert_allclose(ours.psi, psi, rtol=1e-3)
    np.testing.assert_allclose(ours.basis.T @ ours.basis, basis.T @ basis, atol=1e-3)


def test_coral_keeps_ids_and_speakers(domains):
    sv("apply-coral source target moved")
    assert Path("moved/utt2spk").read_text() == Path("source/utt2spk").read_text()
    moved, target = (np.array(list(load(f"{name}/embeddings.scp").values())) for name in ("moved", "target"))
    np.testing.assert_allclose(moved.mean(axis=0), target.mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("sessions", [1, 3])
def test_simulated_targets_cross_sessions_or_else_are_corrupted(packed, sessions, capsys):
    ids = [key for key in read_table(packed / "utt2spk") if sessions > 1 or key.split("/")[1].endswith("1")]
    sv(f"filter-data {packed} data --utterances {write('list', chr(10).join(ids))}")
    sv(f"simulate-trials data out --babble {packed} copies=6 min_duration=1 condition_copies=0")
    assert ("no added sounds" in capsys.readouterr().err) == (sessions > 1)
    made, trials = DataDir.read(Path("out")), read_trials(Path("out/trials"))
    assert len(made.utt2spk) == 72 and len(set(made.tables["utt2num_samples"].values())) > 30
    for enrol, test, is_target in trials.rows():
        assert is_target == (made.utt2spk[enrol] == made.utt2spk[test])
        assert len({key.rpartition("/" if sessions > 1 else "-copy")[0] for key in (enrol, test)}) == 2


def test_only_speakers_with_one_session_drift():
    tone = 0.3 * np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000)
    for name in ("once/a/1", "once/a/2", "twice/a/1", "twice/b/1"):
        write_audio(f"audio/{name}.wav", tone)
    sv("make-data audio data")
    sv("simulate-trials data out copies=100")
    made = DataDir.read(Path("out"))
    for speaker, spread in (("once", 0.02), ("twice", 0)):
        lengths = [int(made.tables["utt2num_samples"][key]) for key in made.spk2utt[speaker]]
        assert np.std(np.log(lengths)) == pytest.approx(spread, abs=0.004)


def test_a_session_that_is_not_listed_is_the_recording():
    segments = {"a": "r1 0 1", "b": "r2 0 1", "c": "r3 0 1"}
    data = DataDir({"utt2spk": dict.fromkeys(segments, "s"), "segments": segments, "utt2session": {"a": "x"}})
    assert find_sessions(data) == {"a": "x", "b": "r2", "c": "r3"}


def test_sessions_survive_packing_and_every_speaker_gives_targets(data):
    recordings = read_table(data / "wav.scp")
    chosen = [key for key in recordings if key < "voice003"][::6] + [key for key in recordings if "voice003" in key][:2]
    segments = {
        f"u{n}-{part}": f"{key} {part * 0.7} {part * 0.7 + 0.7}" for n, key in enumerate(chosen) for part in (0, 1)
    }
    speakers = {key: segment.partition("/")[0] for key, segment in segments.items()}
    DataDir({"wav.scp": recordings, "segments": segments, "utt2spk": speakers}).write(Path("data"))
    sv("pack-audio data packed")
    sv("simulate-trials packed out copies=4")
    targets = [(a[:4], b[:4]) for a, b, is_target in read_trials(Path("out/trials")).rows() if is_target]
    assert {speakers[a] for a, _ in targets} == set(speakers.values())
    assert all((a[:2] != b[:2]) == (speakers[a] == "voice003") for a, b in targets)


def test_copies_without_speech_get_no_trials(corpus, rng):
    shutil.copytree(corpus / "speech", "audio")
    write_audio("audio/voice000/quiet/1.wav", 1e-4 * rng.standard_normal(32000))
    sv("make-data audio data")
    for screens, kept in (("[]", True), ("[{kind:\\ mfcc,vad:\\ drop,vad_energy_threshold:\\ 5.5}]", False)):
        sv(f"simulate-trials data out copies=7 screens={screens}")
        assert ("quiet" in Path("out/trials").read_text()) == kept
