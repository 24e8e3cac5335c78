"""The guarantees of docs/guarantees.md that no other test shows."""

import gc
import json
import re
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from safetensors.numpy import load_file, save_file
from threadpoolctl import threadpool_limits

from benchmarks.replicas import writing
from sv import Gallery, UserError, Verifier
from sv.files import audio, config
from sv.files.embeddings import write_embeddings
from sv.files.packs import Pack
from sv.files.tables import read_table, write_table
from sv.methods.augment import Augmenter
from sv.methods.backends.cosine import Cosine
from sv.methods.backends.scoring import Normalisation, Trials, normalise
from sv.methods.metrics import Cost, Roc, actual_dcf, cllr
from sv.methods.networks.examples import Examples
from sv.methods.networks.pooling import make_pooling
from sv.methods.networks.settings import Extractor
from tests.helpers import ROOT, load, planted_embeddings, recipe, refusal, scores, sv, write, write_audio

FIRST, SECOND = "voice000/0/0.wav", "voice001/0/0.wav"


@pytest.fixture
def two(corpus):
    """Two recordings in audio/, and their data dir in two/."""
    for name in (FIRST, SECOND):
        write(f"audio/{name}", (corpus / "speech" / name).read_bytes())
    sv("make-data audio two")
    return f"audio/{FIRST} audio/{SECOND}"


@pytest.fixture
def vectors(rng):
    """Planted embeddings, whose ids are their rows, with a utt2spk."""
    vectors, speakers, *_ = planted_embeddings(rng)
    write_embeddings(Path(), map(str, range(len(vectors))), vectors)
    write_table(Path("utt2spk"), {str(row): str(speaker) for row, speaker in enumerate(speakers)})
    return vectors


def extracted(model, data, settings=""):
    sv(f"extract {model} {data} out {settings} --jobs 1")
    return load("out/embeddings.scp")


def edited(model, old, new):
    shutil.copytree(model, "edited")
    text = (model / "model.yaml").read_text()
    assert old in text
    return write("edited/model.yaml", text.replace(old, new)).parent


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def examples_of(folder, tree):
    settings, speech = Extractor.parse(tree), Pack(Path(folder), 16000)
    return Examples(speech, speech.speakers, Augmenter(settings.augment, {}, 16000), settings)


def test_the_manual_names_tests_that_exist():
    rows = [line.split("|") for line in (ROOT / "docs/guarantees.md").read_text().splitlines() if line[:2] == "| "]
    named = [re.findall(r"`(.*?)`", row[-2]) for row in rows[1:] if "**" not in row[1]]
    code = "".join(path.read_text() for path in ROOT.glob("tests/test_*.py"))
    assert len(named) > 20 and all(named)
    assert [name for names in named for name in names if f"\ndef test_{name}(" not in code] == []


def test_dither_never_reaches_an_embedding(model, two):
    expected, dithered = extracted(model, "two"), edited(model, "dither: 0.0", "dither: 100.0")
    sv("make-features two stored --conf features/mfcc30 kind=fbank num_mel_bins=24 dither=100")
    for folder in ("two", "stored"):
        np.testing.assert_equal(extracted(dithered, folder), expected)
    np.testing.assert_equal(Verifier(dithered).embed(f"audio/{FIRST}"), expected[FIRST])


def test_packed_training_speech_is_embedded_whole(resnet, two):
    write_audio(f"audio/{FIRST}", np.resize(soundfile.read(f"audio/{FIRST}", dtype="int16")[0], 25 * 16000))
    sv("pack-audio two packed")
    extracted(resnet, "packed", "speech_detector=none")
    assert float(read_table(Path("out/utt2dur"))[FIRST]) == pytest.approx(25, abs=0.03)
    np.testing.assert_equal(extracted(resnet, "packed")[FIRST], Verifier(resnet).embed(f"audio/{FIRST}"))


def test_training_crops_have_the_stored_features(rng):
    """The recording is as long as a crop, so there is one way to cut it."""
    words = ["kind=mfcc", "window_type=sine", "low_freq=150", "delta_order=1", "cmn_window=30"]
    write_audio("audio/a/1.wav", rng.normal(0, 0.1, 100 * 160 + 400))
    sv("make-data audio data")
    sv("pack-audio data packed")
    sv(f"make-features data features {' '.join(words)}")
    [(crop, _)] = examples_of("packed", {"features": config.load([], words)}).draw(100, rng, clean=[True])
    np.testing.assert_equal(crop, load("features/feats.scp")["a/1.wav"][:100])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["statistics", "attentive", "attentive-context", "mqmha"])
def test_pooling_stays_finite_in_16_bits(kind, dtype):
    """A unit that never varies has a root of zero, and a large one has squares beyond float16."""
    torch.manual_seed(0)
    frames = (torch.randn(2, 20, 16) * torch.tensor([0, 1000]).repeat(8)).to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        pooled = make_pooling(kind, 16)(frames)
    pooled.sum().backward()
    assert pooled.isfinite().all() and frames.grad.isfinite().all()


def test_a_model_without_all_its_weights_is_refused(model, two):
    shutil.copytree(model, "model")
    weights, commands = load_file("model/model.safetensors"), ("extract model two out", f"verify model {two}")
    save_file({name: array for name, array in weights.items() if name != "segment.bias"}, "model/model.safetensors")
    assert all("segment.bias" in refusal(command) for command in commands)
    Path("model/model.safetensors").unlink()
    assert all("model.safetensors" in refusal(command) for command in commands)


@pytest.mark.parametrize("lost", ["verifier.yaml", "verifier.*", "backend.yaml", "calibration.yaml"])
def test_half_a_packed_model_is_refused(model, two, lost):
    write("trials", "1 a b\n0 a c\n")
    write("scores", "a b 1\na c 0\n")
    sv("train-calibration trials scores calibration")
    sv(f"pack-model {model} packed --calibration calibration")
    for path in Path("packed").glob(lost):
        path.unlink()
    assert f"no {lost.replace('*', 'yaml')}" in refusal(f"verify packed {two}")


def test_compressed_audio_needs_no_other_program(shared, rng, monkeypatch):
    writing.write(Path("a.m4a"), rng.normal(0, 0.1, 16000))
    monkeypatch.setenv("PATH", "")
    assert audio.load("a.m4a")[0].std() > 1000
    assert audio.load(str(shared / "formats/sphere/123_1ulaw_shn.sph"))[0].any()
    with pytest.raises(UserError, match=r"b\.m4a: Invalid data"):
        audio.load(str(write("b.m4a", Path("a.m4a").read_bytes()[:200])))


def test_the_model_hears_audio_at_its_own_rate(model, two, shared):
    """On real speech: a synthetic voice stays near the detector's thresholds, so resampling changes its segments."""
    write_audio(f"audio/{FIRST}", soundfile.read(shared / "formats/wespeaker/speech.flac")[0])
    expected, (samples, _) = extracted(model, "two")[FIRST], soundfile.read(f"audio/{FIRST}")
    write_audio(f"audio/{FIRST}", soxr.resample(samples, 16000, 22050), 22050, subtype="FLOAT")
    for found in (extracted(model, "two")[FIRST], Verifier(model).embed(f"audio/{FIRST}")):
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
    for message, signal, rate in (("narrow-band", samples, 8000), ("2 channels", np.c_[samples, samples], 16000)):
        write_audio(f"audio/{FIRST}", signal, rate)
        assert all(message in refusal(command) for command in (f"extract {model} two out", f"verify {model} {two}"))


def test_ids_need_not_sort_like_their_speakers(model, two):
    expected = extracted(model, "two")
    write("data/wav.scp", f"1_2 audio/{FIRST}\n13_1 audio/{SECOND}\n")
    write("data/utt2spk", "13_1 13\n1_2 1\n")
    sv("validate-data data")
    sv("make-features data features --conf features/mfcc30 kind=fbank num_mel_bins=24")
    extracted(model, "features")
    sv("average-speakers out means")
    np.testing.assert_equal(load("means/embeddings.scp"), {"1": expected[FIRST], "13": expected[SECOND]})


@pytest.mark.parametrize("options", ["", "--backend plda", "--backend plda --cohort embeddings.scp"])
def test_a_trial_scores_the_same_alone(vectors, options):
    sv("train-backend embeddings.scp plda")
    for name, count in (("one", 1), ("all", len(vectors) - 1)):
        write("trials", "".join(f"{row} {row + 1}\n" for row in range(count)))
        sv(f"score trials embeddings.scp embeddings.scp {name} {options}")
    assert scores("one")[0] == pytest.approx(scores("all")[0], abs=1e-4)


def test_cosines_are_plain_and_the_mean_is_subtracted_once(vectors):
    write("trials", "0 1\n2 99\n")
    sv("train-backend embeddings.scp centring --conf backends/cosine")
    for options, own in (("", vectors), ("--backend centring", vectors - vectors.mean(axis=0))):
        sv(f"score trials embeddings.scp embeddings.ark out {options}")
        np.testing.assert_allclose(scores("out"), [cosine(own[0], own[1]), cosine(own[2], own[99])], atol=1e-5)


def test_a_bare_extractor_verifies_by_plain_cosine(model, two):
    expected = cosine(*extracted(model, "two").values())
    assert expected < 0.99 and Verifier(model).verify(*two.split()).score == pytest.approx(expected, abs=1e-5)


def test_plda_learns_from_the_copies_too(vectors, capsys):
    for name, words in {"starter": [], "voxceleb": ["corpus.voxceleb1=1", "corpus.voxceleb2=2"]}.items():
        recipe(name, ["--dry-run", *words])
        planned = r"sv train-backend \S+/xvector/train \S+/xvector/train-copies \S+/backends/xvector-plda\s"
        assert re.search(planned, capsys.readouterr().out)
    Path("copies").mkdir()
    write_embeddings(Path("copies"), map(str, range(len(vectors))), vectors + 2)
    sv("train-backend embeddings.scp copies plda --utt2spk utt2spk")
    np.testing.assert_allclose(load_file("plda/backend.safetensors")["centre.mean"], vectors.mean(0) + 1, atol=1e-4)


def test_voxceleb_uses_the_cleaned_lists():
    for name in ("veri_test", "list_test_all", "list_test_hard"):
        write(f"vox/{name}.txt", "")
    for name in ("veri_test2", "list_test_all2", "list_test_hard2"):
        missing = refusal(lambda: recipe("voxceleb", ["corpus.voxceleb1=vox", "corpus.voxceleb2=vox"]))
        assert f"{name}.txt: no such file" in missing
        write(f"vox/{name}.txt", "")


def test_a_result_counts_its_trials_and_normalises_its_cost(capsys):
    write("list", "1 a b\n1 a c\n0 a d\n0 a e\n0 a f\n")
    write("scores", "a b 9\na c 0\na d 1\na e 2\na f 3\na g 4\n")
    sv("evaluate list scores --json")
    result = json.loads(capsys.readouterr().out)
    assert (result["trials"], result["targets"], result["nontargets"], result["min_dcf"]["0.01"]) == ("list", 2, 3, 0.5)


def test_a_gallery_knows_the_extractor_that_was_loaded(model, two):
    """Not the one that has replaced it on disk, nor one with its weights and other settings."""
    other = Verifier(edited(model, "window_type: povey", "window_type: hamming"))
    shutil.copytree(model, "model")
    verifier = Verifier("model")
    shutil.copy("edited/model.yaml", "model")
    Gallery(verifier, "people").enroll("a", f"audio/{FIRST}")
    assert Gallery(Verifier(model), "people").speakers == ["a"]
    with pytest.raises(UserError, match="another model"):
        Gallery(other, "people").identify(f"audio/{FIRST}")


def test_an_extraction_leaves_nothing_of_an_earlier_one(model, two):
    before = extracted(model, "two")
    write(f"audio/{SECOND}", "junk")
    assert SECOND in refusal(f"extract {model} two out")
    np.testing.assert_equal(load("out/embeddings.scp"), before)
    sv(f"filter-data two one --speakers {write('list', 'voice000')}")
    assert list(extracted(model, "one")) == [FIRST] and len(list(Path("out").glob("*.ark"))) == 1


def test_metrics_take_memory_in_proportion_to_the_trials(rng):
    values, is_target = rng.standard_normal(10_000), rng.random(10_000) < 0.5

    def measure():
        roc, cost = Roc.of(values, is_target), Cost(0.01)
        return (
            roc.eer(),
            roc.min_dcf(cost),
            roc.min_cllr(),
            actual_dcf(values, is_target, cost),
            cllr(values, is_target),
        )

    assert peak_bytes(measure) < 200 * len(values)


def test_normalisation_never_holds_all_the_cohort_scores(rng):
    enrol, test, cohort = (rng.standard_normal((count, 4), np.float32) for count in (20_000, 20_000, 1000))
    rows = np.arange(len(enrol))
    trials = Trials(enrol, np.ones(len(enrol), int), test, rows, rows)
    with threadpool_limits(1):  # Each thread has a block of its own.
        peak = peak_bytes(lambda: normalise(np.zeros(len(rows)), Cosine(), trials, cohort, Normalisation()))
    assert peak < 4 * len(enrol) * len(cohort) / 10


def test_loaders_hold_no_object_for_each_utterance(packed):
    """Reading an object changes its reference count, so a forked loader would copy its page."""
    count, tree = 20_000, {"features": {"kind": "fbank"}, "training": {"batch_size": 2}}
    Path("large").mkdir()
    for name in ("wav.scp", "utt2num_samples", "utt2spk"):
        values = list(read_table(packed / name).values())
        write_table(Path("large", name), {f"u{number}": values[number % len(values)] for number in range(count)})
    examples_of(packed, tree)[0]  # What is imported or cached on first use does not count.
    gc.collect()
    before = sys.getallocatedblocks()
    examples = examples_of("large", tree)
    examples[0]
    gc.collect()
    assert len(examples.speakers) == count and sys.getallocatedblocks() - before < count / 10
