"""Speech detection in `sv extract`, `sv make-features`, `RecordingEmbedder` and the recipes' plans."""

import io
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch

from sv import BadAudio, UserError
from sv.files.audio import find_audio
from sv.files.config import read_yaml
from sv.files.tables import read_table
from sv.files.utterances import AudioOptions
from sv.methods.networks.settings import Hardware
from sv.stages.recording_embedder import MIN_RECORDINGS_FOR_WORKERS, RecordingEmbedder
from sv.stages.stored_extractor import StoredExtractor
from tests.helpers import TINY_IVECTORS, load, recipe, refusal, sv, tiny, write, write_audio

SAMPLE_RATE = 16000
FEATURE_SETTINGS = "--conf features/mfcc30 kind=fbank num_mel_bins=24"  # those of the `model` fixture


@pytest.fixture(scope="module")
def ivector_model(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ivectors")
    sv(f"make-features {data} {directory}/features {FEATURE_SETTINGS} --jobs 1")
    sv(f"train-ubm {directory}/features {directory}/ubm gaussians=4 initial_frames=3000 full_iterations=0 --jobs 1")
    sv(f"train-ivectors {directory}/features {directory}/model --ubm {directory}/ubm rank=6 iterations=1 --jobs 1")
    return directory / "model"


@pytest.fixture(params=["model", "ivector_model"])
def extractor_directory(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def samples(shared):
    return soundfile.read(shared / "formats/wespeaker/speech.flac", dtype="int16")[0]


@pytest.fixture
def variants(samples):
    """A data dir, `data`, of one recording as it is, padded with zeros, and through 8 kHz."""
    write_audio("audio/a/plain.wav", samples)
    write_audio("audio/a/padded.wav", np.pad(samples, 2 * SAMPLE_RATE))
    write_audio("audio/a/telephone.wav", soxr.resample(soxr.resample(samples / 32768, 16000, 8000), 8000, 16000))
    sv("make-data audio data")


def extract(model_directory, data_directory, settings=""):
    """Return the embeddings, the seconds of speech and the bandwidths, by utterance id."""
    sv(f"extract {model_directory} {data_directory} out {settings} --jobs 1")
    tables = [read_table(Path("out", name)) for name in ("utt2dur", "utt2bandwidth")]
    return load("out/embeddings.scp"), *({key: float(value) for key, value in table.items()} for table in tables)


def create_embedder(model_directory, **settings):
    return RecordingEmbedder(StoredExtractor(model_directory), Hardware(), AudioOptions(), **settings)


def plan_recipe(capsys, name, *arguments):
    recipe(name, [*arguments, "--dry-run"])
    return [shlex.split(line)[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("sv ")]


def test_zero_padding_changes_an_embedding_only_without_the_detector(extractor_directory, variants):
    embeddings, seconds, _ = extract(extractor_directory, "data")
    np.testing.assert_allclose(embeddings["a/padded.wav"], embeddings["a/plain.wav"], atol=1e-5)
    assert seconds["a/padded.wav"] == seconds["a/plain.wav"]
    embeddings, _, _ = extract(extractor_directory, "data", "speech_detector=none")
    assert not np.allclose(embeddings["a/padded.wav"], embeddings["a/plain.wav"], rtol=0.01)


def test_noise_padding_barely_changes_the_default_embedding(campplus, samples, rng):
    noise = rng.normal(0, 1e-3, (2, 15 * SAMPLE_RATE))
    padded = np.concatenate([noise[0], samples / 32768, noise[1]])
    plain_result, padded_result = create_embedder(campplus).embed_recordings([samples, padded], SAMPLE_RATE)
    assert np.corrcoef(plain_result.embedding, padded_result.embedding)[0, 1] > 0.97
    assert padded_result.speech_seconds == pytest.approx(plain_result.speech_seconds, abs=0.4)


@pytest.mark.parametrize("requested_detector", ["silero", "none"])
@pytest.mark.parametrize("stored_detector", ["silero", "none"])
def test_stored_features_give_the_results_of_audio(extractor_directory, variants, stored_detector, requested_detector):
    sv(f"make-features data features {FEATURE_SETTINGS} speech_detector={stored_detector} --jobs 1")
    expected = extract(extractor_directory, "data", f"speech_detector={requested_detector}")
    assert expected[2]["a/telephone.wav"] == 4000 and expected[2]["a/plain.wav"] > 6000
    np.testing.assert_equal(extract(extractor_directory, "features", f"speech_detector={requested_detector}"), expected)


def test_features_made_with_the_detector_need_no_audio(model, variants):
    expected = extract(model, "data")
    sv(f"make-features data features {FEATURE_SETTINGS} speech_detector=silero --jobs 1")
    shutil.rmtree("audio")
    np.testing.assert_equal(extract(model, "features"), expected)


def test_default_features_record_no_detector(variants):
    sv(f"make-features data features {FEATURE_SETTINGS} --jobs 1")
    assert "speech_detector" not in read_yaml(Path("features/features.yaml"))["settings"]
    assert not Path("features/utt2bandwidth").exists()


def test_features_without_audio_are_used_with_warnings(model, variants, capsys):
    expected = extract(model, "data", "speech_detector=none")[0]
    sv(f"make-features data features {FEATURE_SETTINGS} --jobs 1")
    Path("features/wav.scp").unlink()
    sv(f"extract {model} features out --jobs 1")
    np.testing.assert_equal(load("out/embeddings.scp"), expected)
    warnings = capsys.readouterr().err
    assert "speech_detector=silero cannot apply" in warnings and "utt2bandwidth is not written" in warnings
    assert Path("out/utt2dur").exists() and not Path("out/utt2bandwidth").exists()


def test_audio_is_reread_from_the_channel_of_the_stored_features(model, samples):
    write_audio("stereo/a/1.wav", np.c_[samples[::-1], samples])
    write_audio("mono/a/1.wav", samples)
    sv("make-data stereo data")
    sv(f"make-features data features {FEATURE_SETTINGS} channel=1 --jobs 1")
    np.testing.assert_equal(extract(model, "features"), extract(model, "mono"))


@pytest.mark.parametrize("directory", ["data", "features"])
def test_an_utterance_without_speech_is_an_error_unless_kept(model, samples, directory, rng):
    write_audio("audio/a/speech.wav", samples)
    write_audio("audio/a/noise.wav", rng.normal(0, 0.1, SAMPLE_RATE))
    sv("make-data audio data")
    sv(f"make-features data features {FEATURE_SETTINGS} speech_detector=silero keep_undetected=true --jobs 1")
    assert "a/noise.wav (no speech was detected" in refusal(f"extract {model} {directory} out --jobs 1")
    expected = extract(model, "data", "speech_detector=none")[0]["a/noise.wav"]
    np.testing.assert_equal(extract(model, directory, "keep_undetected=true")[0]["a/noise.wav"], expected)
    assert list(read_table(Path("out/undetected"))) == ["a/noise.wav"]
    sv(f"screen-data data screened {FEATURE_SETTINGS} max_dropped=0.5 --jobs 1")
    assert list(read_table(Path("screened/utt2spk"))) == ["a/speech.wav"]


def test_extract_takes_a_model_name_and_a_directory_of_audio(campplus, shared):
    for name in ("top level.flac", "speaker/session/1.flac"):
        write(f"audio/{name}", (shared / "formats/wespeaker/speech.flac").read_bytes())
    embeddings, _, _ = extract("campplus", "audio", "speech_detector=none precision=float32")
    assert read_table(Path("out/utt2spk")) == {
        "speaker/session/1.flac": "speaker",
        "top%20level.flac": "top%20level.flac",
    }
    expected = np.array(json.loads((shared / "formats/campplus.json").read_text())["embedding"])
    assert np.linalg.norm(embeddings["top%20level.flac"] - expected) < 1e-3 * np.linalg.norm(expected)
    assert "did you mean campplus?" in refusal("extract camplus audio out")


def test_every_form_of_audio_gives_the_results_of_extract(extractor_directory, variants, samples):
    expected = [table["a/plain.wav"] for table in extract(extractor_directory, "data")]
    path, floats = Path("audio/a/plain.wav"), samples / 32768
    with path.open("rb") as file:
        recordings = [path, str(path), path.read_bytes(), file, io.BytesIO(path.read_bytes()), samples, floats]
        recordings += [torch.from_numpy(samples), torch.tensor(floats[None], requires_grad=True)]
        results = create_embedder(extractor_directory).embed_recordings(recordings, SAMPLE_RATE)
    assert len(results) == len(recordings)
    for embedding, speech_seconds, bandwidth in results:
        np.testing.assert_allclose(embedding, expected[0], atol=1e-5)
        assert [speech_seconds, bandwidth] == pytest.approx(expected[1:])


def test_an_unusable_recording_is_named(model, samples):
    embedder, silence = create_embedder(model, job_count=2), np.zeros(SAMPLE_RATE)
    write_audio("silence.wav", silence)
    for recording, message in (
        ("silence.wav", "silence.wav: no speech"),
        (silence, "the array at index 1: no speech"),
        (b"not audio", "cannot read the byte string at index 1"),
        (io.BytesIO(), "cannot read the file object at index 1"),
    ):
        for extra_count in (0, MIN_RECORDINGS_FOR_WORKERS):
            with pytest.raises(BadAudio, match=message):
                embedder.embed_recordings([samples, recording, *[samples] * extra_count], SAMPLE_RATE)
    with Path("silence.wav").open() as file, pytest.raises(UserError, match=r"silence\.wav is open in text mode"):
        embedder.embed_recordings([file])


def test_workers_keep_order_and_need_no_main_guard(model, shared):
    """The script's own process embeds slowly, so that its worker takes some of the shards."""
    paths = find_audio(shared / "speech/dev")[::50]
    assert len(paths) >= MIN_RECORDINGS_FOR_WORKERS
    script = f"""
import os, sys, time
from pathlib import Path
import numpy as np
from sv.files.utterances import AudioOptions
from sv.methods.networks.settings import Hardware
from sv.stages import recording_embedder
from sv.stages.stored_extractor import StoredExtractor

class WaitingEmbedder(recording_embedder.RecordingEmbedder):
    parent_id = os.getpid()

    def _embed_sequentially(self, recordings):
        if os.getpid() != self.parent_id:
            Path("worker_ran").touch()
        deadline = time.monotonic() + 120
        while not Path("worker_ran").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return super()._embed_sequentially(recordings)

print("started")
embedder = WaitingEmbedder(StoredExtractor(Path("{model}")), Hardware(device="cpu"), AudioOptions(), job_count=2)
np.save("embeddings.npy", [result.embedding for result in embedder.embed_recordings(sys.argv[1:])])
"""
    output = subprocess.check_output([sys.executable, write("script.py", script), *paths], text=True)
    assert output == "started\n" and Path("worker_ran").exists()
    embedder = RecordingEmbedder(StoredExtractor(model), Hardware(device="cpu"), AudioOptions(), job_count=1)
    expected = [result.embedding for result in embedder.embed_recordings(paths)]
    np.testing.assert_array_equal(np.load("embeddings.npy"), expected, strict=True)


@pytest.mark.parametrize("name", ["starter", "voxceleb", "sre10", "voices", "rsr2015"])
def test_the_detector_changes_no_training_command(name, capsys):
    training_steps = {"pack-audio", "augment-data", "train-extractor", "train-ubm", "train-ivectors", "train-senones"}
    plans = [plan_recipe(capsys, name, f"speech_detector={detector}") for detector in ("silero", "none")]
    with_detector, without = ([command for command in plan if command[0] in training_steps] for plan in plans)
    assert with_detector == without != []
    training_inputs = {argument for command in without for argument in command if "/features/" in argument}
    for command in plans[0]:
        if command[0] == "make-features" and training_inputs & set(command):
            assert command in plans[1]
    assert all("speech_detector=none" in command for command in plans[1] if command[0] == "extract")
    assert any("speech_detector=none" not in command for command in plans[0] if command[0] == "extract")


def test_systems_on_an_acoustic_model_keep_every_frame(capsys):
    plan = plan_recipe(capsys, "sre10")
    feature_commands = [command for command in plan if command[0] == "make-features"]
    detected_features = {command[2] for command in feature_commands if "speech_detector=silero" in command[3:]}
    readers = [command for command in plan if command[0] != "make-features" and detected_features & set(command)]
    assert {(command[0], Path(command[1]).name) for command in readers} == {
        ("extract", extractor) for extractor in ("gmm-mfcc", "acoustic", "xvector")
    }


@pytest.mark.parametrize("name", ["voxceleb", "sre10", "voices", "rsr2015"])
def test_the_8khz_preset_reaches_every_step(name, capsys):
    plan = plan_recipe(capsys, name, "--conf", "small", "--conf", "8khz")
    steps = {"make-features", "pack-audio", "train-extractor", "check-setup", "check-trials"}
    commands = [" ".join(command) for command in plan if command[0] in steps]
    assert commands and [command for command in commands if "sample_frequency=8000" not in command] == []


def test_a_recipe_imports_a_pretrained_model_by_name_or_from_a_file(campplus, campplus_checkpoint, corpus):
    arguments = [f"corpus.train={corpus}/speech", "systems.pretrained.extractor=pretrained", "--stop-stage=1"]
    for work_directory, source in (("by_name", "campplus"), ("from_file", campplus_checkpoint)):
        recipe("starter", [*arguments, f"pretrained.pretrained.model={source}", "--work", work_directory, "--jobs=1"])
        assert StoredExtractor(Path(work_directory, "models/pretrained")).digest == StoredExtractor(campplus).digest


def test_the_starter_runs_on_8khz_audio_with_the_preset():
    arguments = [f"corpus.synthetic.{setting}" for setting in ("sample_frequency=8000", "speakers=8", "sessions=2")]
    arguments += [*tiny("xvector"), *(f"ivectors.ivector.{setting}" for setting in TINY_IVECTORS)]
    arguments += ["extractors.xvector.training.steps=2", "systems.ivector.extractor=ivector", "--work=work", "--jobs=1"]
    assert "--conf 8khz" in refusal(lambda: recipe("starter", arguments))
    recipe("starter", [*arguments, "--conf", "8khz"])
    assert len(json.loads(Path("work/results.json").read_text())) == 3
    for extractor in ("xvector", "ivector"):
        assert max(map(float, read_table(Path(f"work/embeddings/{extractor}/eval/utt2bandwidth")).values())) <= 4000
