import os
import shutil
import socket
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import settings

from benchmarks import kaldi as real_kaldi
from sv.runner.cli import main
from sv.stages.named_models import DEFAULT_MODEL, resolve_model
from sv.stages.synthetic import SyntheticSettings, write_corpus
from tests import slurm as real_slurm
from tests.helpers import ROOT, TINY_MODEL, TINY_RESNET

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def absent(reason):
    (pytest.fail if os.environ.get("SV_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    data = Path(os.environ.get("SV_DATA", ROOT.parent / "shared/data"))
    if not data.is_dir():
        absent(f"no real samples in {data}; set SV_DATA")
    return data


@pytest.fixture(scope="session", autouse=True)
def model_cache(tmp_path_factory):
    """An empty SV_CACHE. Both hubs point to a local port that refuses connections, so no test reaches a real one."""
    cache_directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch, socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SV_CACHE", str(cache_directory))
        monkeypatch.setenv("HF_HOME", str(cache_directory / "huggingface"))
        for variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):  # The defaults suit a local server.
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for variable in ("MODELSCOPE_ENDPOINT", "HF_ENDPOINT"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}")
        yield cache_directory


@pytest.fixture(scope="session")
def campplus_checkpoint():
    """3D-Speaker's trained CAM++ file."""
    path = Path(ROOT, os.environ.get("SV_TEST_MODELS", ".test-models"), "campplus_cn_en_common.pt")
    if not path.is_file():
        absent(f"no trained CAM++ weights at {path}; set SV_TEST_MODELS")
    return path


@pytest.fixture(scope="session")
def campplus(campplus_checkpoint, model_cache):
    """The default model's directory. A test that requests this fixture can also use the model by name."""
    download_directory = model_cache / "downloads" / DEFAULT_MODEL
    download_directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(campplus_checkpoint, download_directory)
    return resolve_model(DEFAULT_MODEL)


@pytest.fixture(scope="session")
def kaldi():
    if not real_kaldi.available():
        absent("Kaldi is not installed; run make kaldi")
    return real_kaldi.run


@pytest.fixture(scope="session")
def onnxruntime():
    if not find_spec("onnxruntime"):
        absent("onnxruntime is not installed; it has no build for Python 3.15")
    return import_module("onnxruntime")


@pytest.fixture(scope="module")
def slurm():
    if not all(map(shutil.which, real_slurm.PROGRAMS)):
        absent("Slurm is not installed; .ci/run names its packages")
    with real_slurm.running():
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Twelve synthetic speakers in speech/, with noise/ and music/."""
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder, SyntheticSettings(speakers=12, sessions=3, utterances=2))
    # The detector finds no speech in this one utterance. Reversed, it has the same voice and is detected.
    undetected_path = folder / "speech/voice004/2/0.wav"
    samples, sample_rate = soundfile.read(undetected_path, dtype="int16")
    soundfile.write(undetected_path, samples[::-1], sample_rate)
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    main(["make-data", str(corpus / "speech"), str(folder)])
    return folder


@pytest.fixture(scope="session")
def packed(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    main(["pack-audio", str(data), str(folder)])
    return folder


@pytest.fixture(scope="session")
def model(packed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    main(["train-extractor", str(packed), str(folder), "--conf", "models/xvector-small", *TINY_MODEL])
    return folder


@pytest.fixture(scope="session")
def resnet(packed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    main(["train-extractor", str(packed), str(folder), "--conf", "models/resnet-small", *TINY_RESNET])
    return folder
