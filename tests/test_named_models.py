"""Model names, the cache and downloads, against a local server in place of the hubs."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch

from sv.errors import UserError
from sv.files.models import read_description
from sv.stages.model_registry import NAMED_MODELS
from sv.stages.named_models import get_cache_directory, resolve_model
from tests.campplus_reference import make_checkpoint
from tests.helpers import ROOT, refusal, sv, write

MODELSCOPE_PATH = "/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/campplus_cn_en_common.pt"
REPOSITORY, COMMIT = "Wespeaker/wespeaker-voxceleb-campplus-LM", "a" * 40
WESPEAKER_CONFIG = b"model: CAMPPlus\nmodel_args: {embed_dim: 6}\n"


def serialize_checkpoint(tensors):
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    return buffer.getvalue()


CHECKPOINT = serialize_checkpoint(make_checkpoint())
WESPEAKER_CHECKPOINT = serialize_checkpoint(make_checkpoint() | {"projection.weight": torch.zeros(9, 6)})


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(urlsplit(self.path).path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.wfile.write(self.do_HEAD()[: self.server.byte_limit])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """An empty cache, in which the name campplus stands for the small checkpoint."""
    model = NAMED_MODELS["campplus"]
    source = replace(model.source, sha256=hashlib.sha256(CHECKPOINT).hexdigest())
    monkeypatch.setitem(NAMED_MODELS, "campplus", replace(model, source=source))
    monkeypatch.setenv("SV_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(monkeypatch):
    repository_files = {"lm.yaml": WESPEAKER_CONFIG, "lm.pt": WESPEAKER_CHECKPOINT, "lm.onnx": b"unused"}
    listing = [
        {"type": "file", "path": name, "size": len(data), "oid": name} for name, data in repository_files.items()
    ]
    information = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": name} for name in repository_files]}
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requested_paths, server.byte_limit = [], None
        server.files = {
            MODELSCOPE_PATH: CHECKPOINT,
            f"/api/models/{REPOSITORY}/revision/main": json.dumps(information).encode(),
            f"/api/models/{REPOSITORY}/tree/{COMMIT}": json.dumps(listing).encode(),
            **{f"/{REPOSITORY}/resolve/{COMMIT}/{name}": content for name, content in repository_files.items()},
        }
        for variable in ("MODELSCOPE_ENDPOINT", "HF_ENDPOINT"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def get_error_message(name):
    with pytest.raises(UserError) as error:
        resolve_model(name)
    return str(error.value)


def test_first_use_downloads_with_progress_and_later_uses_do_not(hub, cache_directory, capsys):
    model_directory = resolve_model("campplus")
    assert model_directory == cache_directory / "models/campplus" and "100%" in capsys.readouterr().err
    assert read_description(model_directory, "model")["network"]["dense_layers"] == ["2", "3", "1"]
    shutil.rmtree(cache_directory / "downloads")
    assert resolve_model("campplus") == model_directory and hub.requested_paths == [MODELSCOPE_PATH]


def test_concurrent_first_uses_download_once(hub):
    def read_weights(name):
        return (resolve_model(name) / "model.safetensors").read_bytes()

    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(read_weights, ["campplus"] * 4))) == 1
    assert hub.requested_paths == [MODELSCOPE_PATH]


def test_wrong_digest_leaves_nothing_in_cache(hub, cache_directory):
    hub.files[MODELSCOPE_PATH] = WESPEAKER_CHECKPOINT
    assert "does not match" in get_error_message("campplus")
    assert [path for path in cache_directory.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_interrupted_download_is_repeated_at_next_use(hub):
    hub.byte_limit = 1000
    assert "cannot download" in get_error_message("campplus")
    hub.byte_limit = None
    assert (resolve_model("campplus") / "model.safetensors").is_file()


def test_incomplete_cache_directories_are_replaced(hub, cache_directory):
    for name in ("campplus", ".campplus.partial"):
        write(cache_directory / "models" / name / "model.safetensors", "truncated")
    assert (resolve_model("campplus") / "model.safetensors").stat().st_size > 10_000


def test_offline_error_names_url_and_path_from_which_file_is_then_used(cache_directory):
    message, path = get_error_message("campplus"), cache_directory / "downloads/campplus/campplus_cn_en_common.pt"
    assert f"Fetch {os.environ['MODELSCOPE_ENDPOINT']}{MODELSCOPE_PATH}" in message
    assert message.endswith(f"save it as {path}")
    path.write_bytes(b"<html>")
    assert f"has SHA-256 {hashlib.sha256(b'<html>').hexdigest()}" in get_error_message("campplus")
    path.write_bytes(CHECKPOINT)
    assert (resolve_model("campplus") / "model.yaml").is_file()


def test_hugging_face_name_and_repository_give_same_model(hub):
    sv("import-model wespeaker-campplus-lm by_name")
    sv(f"import-model {REPOSITORY} by_repository")
    assert Path("by_name/model.safetensors").read_bytes() == Path("by_repository/model.safetensors").read_bytes()
    assert read_description(Path("by_name"), "model")["features"]["window_type"] == "hamming"
    assert not any("onnx" in path for path in hub.requested_paths)


def test_offline_hugging_face_error_names_directory_from_which_files_are_then_used(cache_directory):
    directory = cache_directory / "downloads/wespeaker-campplus-lm"
    write(directory / "avg_model.pt", WESPEAKER_CHECKPOINT)
    assert f"{REPOSITORY}/tree/main and save them in {directory}" in get_error_message("wespeaker-campplus-lm")
    write(directory / "config.yaml", WESPEAKER_CONFIG)
    assert (resolve_model("wespeaker-campplus-lm") / "model.yaml").is_file()


def test_existing_path_takes_precedence_over_name():
    Path("campplus").mkdir()
    assert resolve_model("campplus") == Path("campplus")


@pytest.mark.parametrize("command", ["import-model {} model", "export {} model.onnx", "fine-tune {} . model"])
def test_steps_resolve_names(command):
    assert "did you mean campplus?" in refusal(command.format("camplus"))
    assert "cannot download campplus_cn_en_common.pt" in refusal(command.format("campplus"))


@pytest.mark.parametrize("source", ["exp/my--model", "exp/a..b", "exp/model.", "exp/model.git", "exp/missing"])
def test_mistyped_import_source_gives_message(hub, source):
    assert f"{source}: no such file or directory" in refusal(f"import-model {source} model")


def test_unwritable_cache_error_names_variable(monkeypatch):
    monkeypatch.setenv("SV_CACHE", str(write("regular_file", "")))
    assert "set SV_CACHE" in get_error_message("campplus")


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's convention")
def test_default_cache_is_platform_directory(monkeypatch, tmp_path):
    monkeypatch.delenv("SV_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_cache_directory() == tmp_path / "sv"


def test_models_lists_names_without_importing_torch():
    code = "import sys; from sv.runner.cli import main; main(['models']); sys.exit('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    rows = {line.partition(" ")[0]: line for line in output.splitlines()}
    assert all(text in rows["campplus"] for text in ("6.8M", "Apache-2.0", "Chinese and English", "measured: 2.73"))
    assert all(text in rows["wespeaker-resnet34-lm"] for text in ("CC BY 4.0", "VoxCeleb2", "published: 0.80 on"))


def test_manual_lists_every_name(capsys):
    sv("models --json")
    names = [model["name"] for model in json.loads(capsys.readouterr().out)]
    page = (ROOT / "docs/networks.md").read_text()
    assert "campplus" in names and [name for name in names if f"| `{name}` |" not in page] == []
