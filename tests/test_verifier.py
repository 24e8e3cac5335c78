"""A packed model: the recipe, the commands, Python and ONNX agree on it."""

import io
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from sv import BadAudio, Embedding, Gallery, UserError, Verifier
from sv.files.audio import find_audio
from sv.methods.backends.comparing import compute_bayes_threshold
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.features.portable import PortableFrontEnd
from sv.methods.features.presence import require_speech
from sv.methods.features.settings import FrontEnd
from sv.methods.metrics import Cost
from tests.helpers import ROOT, TINY_IVECTORS, blocks, load, recipe, refusal, sv, tiny, write, write_audio


@pytest.fixture(scope="module")
def work(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifiers")
    words = [f"corpus.train={corpus}/speech", "corpus.held_out.share=0.3", "calibration.held_out=0.3", *tiny("xvector")]
    words += ["systems.qmf.base=systems/qmf", "systems.qmf.extractor=xvector", "systems.qmf.normalise.top=4"]
    words += ["systems.ivector.extractor=ivector", *(f"ivectors.ivector.{word}" for word in TINY_IVECTORS)]
    words += ["systems.ivector.calibrate=score"]
    recipe("starter", ["--work", folder, *words, "calibration.copies=8", "calibration.condition_copies=8"])
    return folder


@pytest.fixture
def speakers(work, corpus):
    """The evaluation speakers, copied to eval/."""
    names = [line.split()[0] for line in (work / "data/eval/spk2utt").read_text().splitlines()]
    for name in names:
        shutil.copytree(corpus / "speech" / name, f"eval/{name}")
    return names


@pytest.fixture(scope="module")
def calibrated(work, tmp_path_factory):
    """xvector-cosine after sv calibrate on the evaluation speakers."""
    directory = tmp_path_factory.mktemp("calibrated")
    sv(f"calibrate {work}/verifiers/xvector-cosine {work}/data/eval {directory} --jobs 1")
    return directory


def answer(command, capsys):
    capsys.readouterr()
    sv(f"{command} --json")
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("system", ["xvector-plda", "xvector-cosine", "qmf", "ivector"])
def test_recipe_command_and_python_agree(work, speakers, system, capsys):
    shutil.copytree(work / "verifiers" / system, "moved")
    verifier, extractor = Verifier("moved"), "ivector" if system == "ivector" else "xvector"
    stored = load(work / f"embeddings/{extractor}/eval/embeddings.scp")
    for line in (work / f"scores/{system}/eval").read_text().splitlines()[::40]:
        first, second, expected = line.split()
        np.testing.assert_allclose(
            verifier.embed(f"eval/{first}"), stored[first], atol=1e-4 * (system == "ivector"), rtol=0
        )
        verdict = verifier.verify(Path("eval", first), f"eval/{second}")
        actual = verdict.llr if system in ("qmf", "ivector") else verdict.score
        assert actual == pytest.approx(float(expected), 1e-3, 1e-3)
    assert answer(f"verify moved eval/{first} eval/{second}", capsys) == verdict.as_dict()


def test_arrays_give_the_files_embedding(work, speakers):
    verifier, path = Verifier(work / "verifiers/xvector-plda"), f"eval/{speakers[0]}/0/0.wav"
    samples, rate = soundfile.read(path)
    for array in (
        samples,
        samples[None],
        samples[:, None],
        soundfile.read(path, dtype="int16")[0],
        torch.tensor(samples),
    ):
        np.testing.assert_array_equal(verifier.embed(array, rate=rate), verifier.embed(path))
    for message, array, given_rate in (
        ("needs its rate", samples, None),
        ("divide by 32768", samples * 32768, rate),
        ("float or int16", (samples * 1e6).astype(np.int32), rate),
        ("2 channels", np.stack([samples, samples]), rate),
        ("narrow-band", samples, 8000),
        ("NaN", samples * np.nan, rate),
    ):
        with pytest.raises(UserError, match=message):
            verifier.embed(array, rate=given_rate)


def test_an_uncalibrated_model_decides_nothing_until_it_is_calibrated(work, speakers, capsys):
    model, pair = work / "verifiers/xvector-cosine", f"eval/{speakers[0]}/0/0.wav eval/{speakers[0]}/1/0.wav"
    before = answer(f"verify {model} {pair}", capsys)
    assert [before[key] for key in ("calibrated", "llr", "threshold", "same_speaker")] == [False, None, None, None]
    with pytest.raises(UserError, match="not calibrated"):
        bool(Verifier(model).verify(*pair.split()))
    sv(f"calibrate {model} eval calibrated condition_copies=6 --jobs 1")
    report = capsys.readouterr().out
    assert all(text in report for text in ("Cross-validated", "prior=0.01", "as recorded", "calibration covers"))
    strict = answer(f"verify calibrated {pair} prior=0.01 miss=10 false_alarm=1000", capsys)
    assert strict["score"] == before["score"] and strict["threshold"] == pytest.approx(np.log(0.99 * 1000 / 0.1))
    assert strict["same_speaker"] is False and answer(f"verify calibrated {pair} prior=0.999", capsys)["same_speaker"]
    verifier, llrs = Verifier("calibrated"), {"target": [], "nontarget": []}
    embeddings = dict(zip(paths := find_audio(Path("eval")), verifier.embed_batch(paths), strict=True))
    for first, second, label in map(str.split, (work / "data/trials").read_text().splitlines()):
        llrs[label].append(verifier.verify(embeddings[Path("eval", first)], embeddings[Path("eval", second)]).llr)
    assert np.mean(llrs["nontarget"]) < 0 < np.mean(llrs["target"])


def test_a_work_folder_in_place_of_a_model_names_one(work, speakers):
    assert f"such as {work}/verifiers/ivector" in refusal(f"calibrate {work} eval out")


@pytest.mark.parametrize("model_path", ["verifiers/qmf", "verifiers/ivector", "models/ivector"])
def test_training_speakers_cannot_calibrate(work, corpus, model_path):
    assert "was trained on" in refusal(f"calibrate {work}/{model_path} {corpus}/speech out")


def test_ivector_model_without_speaker_list_calibrates(work, speakers):
    shutil.copytree(work / "verifiers/ivector", "model")
    Path("model/speakers.yaml").unlink()
    sv("calibrate model eval calibrated condition_copies=2 --jobs 1")
    assert Verifier("calibrated").verify(f"eval/{speakers[0]}/0/0.wav", f"eval/{speakers[1]}/0/0.wav").llr is not None


def test_calibration_is_not_used_with_another_speech_detector(work, calibrated, speakers, capsys):
    first, second = f"eval/{speakers[0]}/0/0.wav", f"eval/{speakers[0]}/1/0.wav"
    result = answer(f"verify {calibrated} {first} {second} speech_detector=none", capsys)
    assert result["llr"] is None and "fitted with speech_detector=silero" in result["reason"]
    assert "fitted with speech_detector=silero" in refusal(
        f"enroll {calibrated} people Ada {first} speech_detector=none"
    )
    sv(f"enroll {work}/models/xvector people Ada {first} speech_detector=none")
    reason = answer(f"identify {calibrated} people {second}", capsys)["reason"]
    assert "Ada was embedded with speech_detector=none" in reason
    command = f"pack-model {work}/models/xvector packed --calibration {calibrated} speech_detector=none"
    assert "fitted with speech_detector=silero" in refusal(command)
    sv(f"calibrate {calibrated} eval undetected speech_detector=none condition_copies=0 --jobs 1")
    unconfigured = Verifier("undetected").verify(first, second)
    assert unconfigured.score == result["score"] and unconfigured.llr is not None


def test_packed_model_keeps_its_speech_detector(work):
    sv(f"pack-model {work}/models/xvector packed speech_detector=none")
    assert Verifier("packed").speech_detector == "none"
    assert Verifier("packed", speech_detector="silero").speech_detector == "silero"


def test_threshold_outside_supported_ratios_gives_warning(calibrated, speakers, caplog):
    pair = f"eval/{speakers[0]}/0/0.wav", f"eval/{speakers[0]}/1/0.wav"
    Verifier(calibrated).verify(*pair)
    assert not caplog.text
    for prior, outcome in ((1e-6, "rejected"), (1 - 1e-6, "accepted")):
        Verifier(calibrated, prior=prior).verify(*pair)
        assert f"every recording is {outcome}" in caplog.text


def test_embed_batch_equals_embed_for_every_input_type(calibrated, speakers):
    verifier, paths = Verifier(calibrated), find_audio(Path("eval"))[:5]
    recordings = [paths[0], paths[1].read_bytes(), io.BytesIO(paths[2].read_bytes()), soundfile.read(paths[3])[0]]
    batch = verifier.embed_batch(iter([*recordings, torch.tensor(soundfile.read(paths[4])[0])]), rate=16000)
    expected = [verifier.embed(path) for path in paths]
    np.testing.assert_array_equal(batch, expected)
    for rows in (batch, batch[::-1][[4, 3, 2, 1, 0]], pickle.loads(pickle.dumps(batch))):
        assert [row.metadata for row in rows] == [embedding.metadata for embedding in expected]
    assert verifier.embed_batch([]).shape == (0, 12)
    with pytest.raises(UserError, match="use embed"):
        verifier.embed_batch(str(paths[0]))


def test_verify_takes_embeddings_with_their_conditions(work, calibrated, speakers):
    verifier, paths = Verifier(calibrated), find_audio(Path("eval"))[:2]
    first, second = verifier.embed_batch(paths)
    expected = verifier.verify(*paths)
    rebuilt = Embedding(first.tolist(), first.speech_seconds, first.bandwidth)
    for enrollment in (first, pickle.loads(pickle.dumps(first)), rebuilt):
        assert verifier.verify(enrollment, second) == verifier.verify(enrollment, paths[1]) == expected
    for vector in (np.asarray(first), first * 1, first.copy(), torch.tensor(first)):
        result = verifier.verify(vector, second)
        assert (result.score, result.llr) == (expected.score, None) and "without its speech_seconds" in result.reason
    with pytest.raises(UserError, match="without its speech_seconds"):
        Gallery(verifier, "people").enroll("Ada", np.asarray(first))
    for message, embedding in (
        ("another model", Embedding(first, weights_digest="0")),
        ("3 dimensions", Embedding(first[:3])),
        ("finite", first * np.nan),
    ):
        with pytest.raises(UserError, match=message):
            verifier.verify(embedding, second)


def test_several_enrollment_recordings_give_gallery_ratio(calibrated, speakers):
    verifier, (*paths, test) = Verifier(calibrated), find_audio(Path("eval"))[:4]
    gallery = Gallery(verifier, "people")
    gallery.enroll("Ada", *paths)
    expected = gallery.identify(test).candidates[0]
    for enrollment in (paths, verifier.embed_batch(paths), (paths[0], *verifier.embed_batch(paths[1:]))):
        result = verifier.verify(enrollment, test)
        assert (result.score, result.llr) == pytest.approx((expected.score, expected.llr))
    with pytest.raises(UserError, match="at least one"):
        verifier.verify([], test)


def test_verify_reports_wrong_arguments(work, speakers):
    path = f"eval/{speakers[0]}/0/0.wav"
    assert "expected 2 or 3 paths" in refusal(f"verify {path}")
    assert "[MODEL] ENROLLMENT TEST" in refusal(f"verify {work}/verifiers/qmf {path}")
    assert "did you mean campplus" in refusal(f"verify camplus {path} {path}")


@pytest.mark.parametrize("sound", ["silence", "hiss", "rumble", "hum", "late tone", "click"])
def test_no_speech_is_an_error(work, speakers, sound, rng):
    time, noise = np.arange(64000) / 16000, rng.normal(0, 0.05, 64000)
    samples = {
        "silence": 0 * time,
        "hiss": noise,
        "rumble": np.convolve(noise, np.ones(200) / 20, "same"),
        "hum": 0.2 * np.sin(2 * np.pi * 50 * time) + noise / 100,
        "late tone": 0.3 * np.sin(2 * np.pi * 440 * time) * (time > 2),
        "click": noise / 100 + (np.abs(time - 1) < 0.01) * noise * 5,
    }[sound]
    write_audio("sound.wav", samples)
    assert "sound.wav: no speech" in refusal(f"verify {work}/verifiers/qmf eval/{speakers[0]}/0/0.wav sound.wav")
    with pytest.raises(BadAudio):
        Gallery(Verifier(work / "verifiers/qmf"), "gallery").enroll("nobody", "sound.wav")
    assert not Path("gallery").exists()


def test_real_speech_is_not_refused_even_quiet_or_6_db_above_noise(shared, rng):
    for path in find_audio(shared / "speech/eval")[::25]:
        samples, rate = soundfile.read(path, dtype="float32")
        for heard in (samples * 300, 32768 * (samples + rng.normal(0, samples.std() / 2, len(samples)))):
            require_speech(heard, rate)
        with pytest.raises(BadAudio):
            require_speech(32768 * rng.permutation(samples), rate)


def test_a_gallery_names_its_speakers_and_no_stranger(work, calibrated, speakers, capsys):
    shutil.copytree(calibrated, "model")
    for name in speakers[1:]:
        sv(f"enroll model people '{name} é' eval/{name}/0/0.wav eval/{name}/0/0.wav")
    assert "has 1 recording in" in capsys.readouterr().out
    own = answer(f"identify model people eval/{speakers[1]}/0/0.wav prior=0.99 miss=100", capsys)
    assert own["speaker"] == f"{speakers[1]} é" and own["candidates"][0]["score"] == pytest.approx(1, abs=1e-5)
    sv(f"identify model people eval/{speakers[0]}/0/0.wav prior=0.001")
    assert capsys.readouterr().out.startswith("none of them\n")
    plain = answer(f"identify {work}/verifiers/xvector-cosine people eval/{speakers[1]}/0/0.wav", capsys)
    assert (plain["speaker"], plain["calibrated"], len(plain["candidates"])) == (None, False, len(speakers) - 1)
    sv(f"enroll model twins a eval/{speakers[1]}/0/0.wav")
    sv(f"enroll model twins b eval/{speakers[1]}/0/0.wav")
    twins = answer(f"identify model twins eval/{speakers[1]}/0/0.wav prior=0.999 false_alarm=2", capsys)
    assert (twins["speaker"], twins["ambiguous"], own["ambiguous"]) == (None, True, False)
    Path("people").chmod(0o600)
    sv(f"unenroll people '{speakers[1]} é'")
    assert Gallery(Verifier("model"), "people").speakers == [f"{name} é" for name in speakers[2:]]
    assert Path("people").stat().st_mode & 0o777 == 0o600


def test_several_enrolments_score_as_in_sv_score(work, speakers):
    own, test = [f"{speakers[0]}/{session}/0.wav" for session in (0, 1)], f"{speakers[1]}/0/0.wav"
    write("enrolments", f"m {' '.join(own)}\n")
    write("trials", f"m {test}\n")
    embeddings, model = work / "embeddings/xvector/eval", work / "verifiers/xvector-plda"
    sv(f"score trials {embeddings} {embeddings} scores --backend {model} --enrolments enrolments")
    gallery = Gallery(Verifier(model), "people")
    assert [gallery.enroll("m", f"eval/{name}") for name in own] == [1, 2]
    expected = float(Path("scores").read_text().split()[2])
    assert gallery.identify(f"eval/{test}").candidates[0].score == pytest.approx(expected, 1e-4, 1e-4)


def test_a_gallery_refuses_another_model_and_other_files_stay(work, model, speakers):
    audio = f"eval/{speakers[0]}/0/0.wav"
    sv(f"enroll {work}/verifiers/qmf people a {audio}")
    for command in (f"enroll {model} people b {audio}", f"identify {model} people {audio}"):
        assert "another model" in refusal(command)
    content = Path(audio).read_bytes()
    assert "not a gallery" in refusal(f"enroll {model} {audio} a {audio}") and Path(audio).read_bytes() == content


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=6), st.floats(0.01, 0.99), st.floats(0.1, 10))
def test_the_threshold_is_where_naming_the_best_candidate_breaks_even(llrs, prior, false_alarm):
    cost, others = Cost(prior, 2.0, false_alarm), np.sort(llrs)[:-1]
    weights = np.exp([compute_bayes_threshold(np.array(llrs), cost), *others]) * prior / len(llrs)
    assert cost.miss * weights[0] == pytest.approx(false_alarm * (weights[1:].sum() + 1 - prior))


@pytest.mark.parametrize("kind", ["xvector", "resnet"])
def test_onnx_gives_the_same_embedding_at_any_length(onnxruntime, work, resnet, speakers, kind):
    model = work / "verifiers/qmf" if kind == "xvector" else resnet
    sv(f"export {model} model.onnx")
    session, verifier = (
        onnxruntime.InferenceSession("model.onnx"),
        Verifier(model, precision="float32", speech_detector="none"),
    )
    samples, rate = soundfile.read(f"eval/{speakers[0]}/0/0.wav", dtype="float32")
    for signal in (samples, samples[4000:20000], np.resize(samples, 230 * rate)):
        expected = verifier.embed(signal, rate=rate)
        assert np.linalg.norm(session.run(None, {"samples": signal})[0] - expected) < 1e-3 * np.linalg.norm(expected)
    assert np.isfinite(session.run(None, {"samples": samples[8000:9200]})[0]).all()
    with pytest.raises(Exception, match="Gather"):
        session.run(None, {"samples": np.zeros(rate, np.float32)})
    assert bytes(ROOT) not in Path("model.onnx").read_bytes()


@given(
    st.fixed_dictionaries(
        {"kind": st.sampled_from(["fbank", "mfcc"]), "vad": st.sampled_from(["none", "mark"])}
        | {
            "delta_order": st.integers(0, 2),
            "cmn_window": st.sampled_from([21, 300]),
            "vad_frames_context": st.integers(0, 2),
        }
        | dict.fromkeys(("snip_edges", "remove_dc_offset", "use_energy", "raw_energy", "use_power"), st.booleans())
        | dict.fromkeys(("htk_compat", "subtract_mean", "center", "norm_vars", "round_to_power_of_two"), st.booleans())
    ),
    st.integers(8000, 24000),
)
def test_the_exported_front_end_is_the_pipeline(values, length):
    settings = FrontEnd(**values, vad_energy_threshold=8)
    samples = (np.random.default_rng(length).normal(0, 1000, length) * np.sin(np.arange(length) / 1500) ** 4).astype(
        "f4"
    )
    expected, marks = FeaturePipeline(settings).with_vad(samples)
    features, speech = PortableFrontEnd(settings, 1)(torch.from_numpy(samples))
    np.testing.assert_allclose(features, expected, atol=5e-3)
    assert (speech.numpy() == (True if marks is None else marks)).all()


def test_the_manuals_examples_run(onnxruntime, work, campplus, speakers):
    shutil.copytree(work / "verifiers/xvector-plda", "exp/starter/verifiers/xvector-plda")
    shutil.copytree("eval", "labeled", ignore=shutil.ignore_patterns("1.wav", "2"))
    for name, source in {"a": f"{speakers[0]}/0/0", "b": f"{speakers[0]}/1/0", "c": f"{speakers[1]}/0/0"}.items():
        shutil.copy(f"eval/{source}.wav", f"{name}.wav")
    page, names = ROOT / "docs/verifier.md", {}
    for command in re.findall(r"^sv (.*?)(?:  #.*)?$", page.read_text(), re.MULTILINE):
        sv(command)
    for code in blocks(page, "python"):
        exec(code, names)
    assert names["result"].calibrated and names["embedding"].shape == (12,) and names["embeddings"].shape == (2, 192)
