"""WeSpeaker's checkpoints, against embeddings from WeSpeaker's own code."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.campplus_reference import make_checkpoint
from tests.helpers import load, refusal, sv, write

SMALL_CONFIG = {"model": "CAMPPlus", "model_args": {"embed_dim": 6}}


def tensor(number, name, shape):
    """As the samples' README defines them."""
    random = np.random.RandomState(number)
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if len(shape) > 1:
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    elif name.endswith(("weight", "running_var")):
        values = random.uniform(0.5, 1.5, shape)
    else:
        values = 0.1 * random.standard_normal(shape)
    return torch.tensor(values, dtype=torch.float32)


def sample(shared, name):
    found = json.loads((shared / f"formats/wespeaker/{name}.json").read_text())
    tensors = {key: tensor(number, key, shape) for number, (key, shape) in enumerate(found["shapes"].items())}
    return found["config"], tensors, np.array(found["embedding"])


def save(config, tensors, name="avg_model.pt"):
    write("source/config.yaml", yaml.safe_dump(config))
    torch.save(tensors, f"source/{name}")


def read_model_files(directory):
    return [Path(directory, name).read_bytes() for name in ("model.yaml", "model.safetensors")]


def embed(shared, settings="precision=float32"):
    Path("audio/a").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(shared / "formats/wespeaker/speech.flac", "audio/a/speech.flac")
    sv("make-data audio data")
    sv(f"extract model data out speech_detector=none {settings}")
    return load("out/embeddings.scp")["a/speech.flac"]


@pytest.mark.parametrize("name", ["ResNet34", "ECAPA_TDNN_GLOB_c512"])
def test_an_import_gives_wespeakers_embedding(shared, name):
    config, tensors, expected = sample(shared, name)
    save(config, tensors | {"projection.weight": torch.zeros(10, len(expected))})
    sv("import-model source model")
    assert np.linalg.norm(embed(shared) - expected) < 1e-4 * np.linalg.norm(expected)
    assert np.linalg.norm(embed(shared, "") - expected) < 0.02 * np.linalg.norm(expected)


def test_3dspeaker_checkpoint_gives_reference_embedding(shared, campplus_checkpoint):
    expected = np.array(json.loads((shared / "formats/campplus.json").read_text())["embedding"])
    sv(f"import-model {campplus_checkpoint} model")
    assert np.linalg.norm(embed(shared) - expected) < 1e-4 * np.linalg.norm(expected)


def test_a_hub_name_gives_the_same_model_as_a_folder(shared, monkeypatch):
    config, tensors, _ = sample(shared, "ResNet34")
    save(config, {"state_dict": tensors}, "avg_model")
    sv("import-model source expected")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"Owner/name": "source"}[name])
    sv("import-model Owner/name model")
    sv("import-model model copy")
    assert len({Path(name, "model.safetensors").read_bytes() for name in ("expected", "model", "copy")}) == 1
    assert "no such file or directory" in refusal("import-model /some/missing/folder model")


@pytest.mark.parametrize(
    ("checkpoint_name", "config_name", "source"),
    [
        ("model_5.pt", "config.yaml", "other"),
        ("voxceleb_resnet221_LM.pt", "voxceleb_resnet221_LM.yaml", "other"),
        ("models/avg_model.pt", "config.yaml", "other"),
        ("models/model_150.pt", "config.yaml", "other/models/model_150.pt"),
    ],
)
def test_wespeaker_file_names_give_same_model(checkpoint_name, config_name, source):
    save(SMALL_CONFIG, make_checkpoint())
    sv("import-model source expected")
    write(f"other/{checkpoint_name}", Path("source/avg_model.pt").read_bytes())
    write(f"other/{config_name}", Path("source/config.yaml").read_bytes())
    sv(f"import-model {source} model")
    assert read_model_files("model") == read_model_files("expected")


def test_dino_checkpoints_give_teacher_without_projection_head():
    tensors = make_checkpoint()
    save(SMALL_CONFIG, tensors)
    sv("import-model source expected")
    teacher = tensors | {"projection_head.mlp.0.weight": torch.zeros(8, 6)}
    state = {f"t_model.{key}": value for key, value in teacher.items()}
    state |= {f"s_model.{key}": 2 * value for key, value in teacher.items()}
    for name, checkpoint in (("averaged", teacher), ("training", {"model": state, "epoch": 3})):
        save(SMALL_CONFIG, checkpoint)
        sv(f"import-model source {name}")
        assert read_model_files(name) == read_model_files("expected")


@pytest.mark.parametrize(
    ("file_names", "source", "message"),
    [
        (["model_1.pt", "model_2.pt"], "source", "several checkpoints (model_1.pt, model_2.pt)"),
        (["config.yaml"], "source", "no checkpoint"),
        (["config.yaml"], "source/config.yaml", "other than named tensors"),
        (["resnet34.zip"], "source/resnet34.zip", "extract it"),
    ],
)
def test_source_without_one_checkpoint_is_rejected(file_names, source, message):
    for file_name in file_names:
        write(f"source/{file_name}", "model: ResNet34")
    assert message in refusal(f"import-model {source} model")


def test_a_second_layer_is_told_by_its_tensors(shared):
    config, tensors, first = sample(shared, "ResNet34")
    shapes = {"seg_bn_1.running_mean": [256], "seg_bn_1.running_var": [256], "seg_bn_1.num_batches_tracked": []}
    shapes |= {"seg_2.weight": [256, 256], "seg_2.bias": [256]}
    added = {name: tensor(number, name, shape) for number, (name, shape) in enumerate(shapes.items())}
    save(config, tensors | added)
    sv("import-model source model")
    mean, variance, _, weight, bias = (value.numpy() for value in added.values())
    expected = weight @ ((first.clip(min=0) - mean) / np.sqrt(variance + 1e-5)) + bias
    assert np.linalg.norm(embed(shared) - expected) < 1e-4 * np.linalg.norm(expected)


def test_multi_query_pooling_is_imported(shared):
    config, tensors, _ = sample(shared, "ResNet34")
    config["model_args"]["pooling_func"] = "MQMHASTP"
    shapes = {"att_0.weight": [64, 320, 1], "att_0.bias": [64], "att_1.weight": [320, 64, 1], "att_1.bias": [320]}
    for query, head in np.ndindex(2, 8):
        for name, shape in shapes.items():
            tensors[f"pool.n_query.{query}.heads_att_trans.{head}.{name}"] = tensor(len(tensors), name, shape)
    save(config, tensors | {"seg_1.weight": tensor(0, "weight", [256, 10240])})
    sv("import-model source model")
    assert "pooling: mqmha" in Path("model/model.yaml").read_text() and embed(shared).std() > 0


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_what_cannot_be_imported_exactly_is_refused(shared):
    config, tensors, _ = sample(shared, "ResNet34")
    for changed, weights, message in [
        ({"model": "ERes2Net34_Base"}, {}, "cannot import a ERes2Net34_Base"),
        ({"model": "CAMPPlus"}, {}, "not a complete CAM++"),
        ({"model_args": {"pooling_func": "TAP"}}, {}, "TAP pooling"),
        ({"dataset_args": {"cmvn_args": {"norm_var": True}}}, {}, "not variance"),
        ({}, {name: value for name, value in tensors.items() if name != "bn1.bias"}, "stem.norm.bias"),
        ({}, {"conv1.weight": Runs()}, "other than named tensors"),
    ]:
        save(config | changed, weights)
        assert message in refusal("import-model source model")
    assert not Path("ran").exists() and not Path("model").exists()
    write("source/avg_model.pt", "version https://git-lfs.github.com/spec/v1\n")
    assert "damaged" in refusal("import-model source model")
