"""CAM++: inference against a separate implementation, both checkpoint formats, training and ONNX export."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from sv.files.models import read_arrays, read_description
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.features.settings import FrontEnd
from sv.methods.networks.campplus_fusion import fuse_pointwise_layer
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.embedder import Embedder, load_weights
from sv.methods.networks.padding import Padding
from sv.methods.networks.settings import Architecture, Hardware
from tests.campplus_reference import compute_embedding, make_checkpoint
from tests.helpers import DEVICES, TINY_TRAINING, refusal, sv, write

TENSORS = make_checkpoint()
WESPEAKER_CONFIG = {"model": "CAMPPlus", "model_args": {"feat_dim": 80, "embed_dim": 6, "pooling_func": "TSTP"}}
# Around the segment length (200 input frames) and the tile length (512).
FRAME_COUNTS = 5, 199, 200, 201, 203, 400, 505, 1130


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("campplus")
    torch.save(TENSORS, directory / "campplus.bin")
    sv(f"import-model {directory / 'campplus.bin'} {directory / 'model'}")
    return directory / "model"


def read_model(model_directory):
    model_directory = Path(model_directory)
    return Architecture.parse(read_description(model_directory, "model")), read_arrays(model_directory, "model")


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def make_features(frame_count):
    """Log energies above the input floor, with a slow trend that makes the segment means differ."""
    noise = np.random.default_rng(frame_count).uniform(6, 10, (frame_count, 80))
    return (noise + np.outer(1 + np.sin(np.arange(frame_count) / 70), np.linspace(0, 4, 80))).astype(np.float32)


def compute_expected_embedding(features):
    return compute_embedding(TENSORS, features - features.mean(axis=0))


def make_samples(sample_count):
    """Noise in [-1, 1] whose quiet stretches fall below 3D-Speaker's energy floor."""
    envelope = np.sin(np.arange(sample_count) / 3000 + 1) ** 8
    return (np.random.default_rng(0).normal(0, 0.1, sample_count) * envelope).astype(np.float32)


def compute_filter_banks(samples, window_type):
    return FeaturePipeline(FrontEnd(kind="fbank", num_mel_bins=80, window_type=window_type))(samples)


def embed_samples(model_directory, samples):
    architecture, weights = read_model(model_directory)
    features = FeaturePipeline(architecture.features)(32768 * samples)
    return Embedder(architecture, weights, Hardware(precision="float32"))([(0, features)])[0]


@pytest.mark.parametrize("device", DEVICES)
def test_embedder_matches_reference_across_segment_boundaries(small_model, device):
    embedder = Embedder(*read_model(small_model), Hardware(device=device, precision="float32"))
    utterances = {frame_count: make_features(frame_count) for frame_count in FRAME_COUNTS}
    embeddings = embedder(utterances.items())
    for frame_count, features in utterances.items():
        assert compute_relative_error(embeddings[frame_count], compute_expected_embedding(features)) < 1e-5
        np.testing.assert_array_equal(embedder([(0, features)])[0], embeddings[frame_count])


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_padded_batch_matches_reference(small_model, device):
    architecture, weights = read_model(small_model)
    network = build_network(architecture)
    load_weights(network, weights, device)
    utterances = [make_features(frame_count) for frame_count in FRAME_COUNTS]
    batch = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(features) for features in utterances], True, 50.0)
    padding = Padding(torch.tensor(FRAME_COUNTS, device=device))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        embeddings = network(torch.nn.functional.pad(batch, (0, 0, 0, 8), value=50).to(device), padding).cpu().numpy()
    for embedding, features in zip(embeddings, utterances, strict=True):
        assert compute_relative_error(embedding, compute_expected_embedding(features)) < 1e-5


@torch.no_grad()
def test_fused_layer_handles_zero_and_negative_norm_scales():
    torch.manual_seed(0)
    norm, conv = torch.nn.BatchNorm2d(10).eval(), torch.nn.Conv2d(10, 3, 1, bias=False)
    norm.weight[:] = torch.tensor([0, 1e-40, 1e-9, -0.7, 2]).repeat(2)
    norm.bias[:] = torch.tensor([0.5, -0.5]).repeat_interleave(5)
    buffer = torch.randn(20, 12)
    expected = conv(norm(buffer[:, :10, None, None]).relu()).flatten(1)
    torch.testing.assert_close(fuse_pointwise_layer(norm, conv, None, torch.float32)(buffer), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_trained_weights_match_reference_embedding(shared, campplus, device):
    expected = np.array(json.loads((shared / "formats/campplus.json").read_text())["embedding"])
    architecture, weights = read_model(campplus)
    samples, _ = soundfile.read(shared / "formats/wespeaker/speech.flac", dtype="int16")
    features = FeaturePipeline(architecture.features)(samples)
    for precision, tolerance in (("float32", 1e-3), ("auto", 0.04)):
        embedding = Embedder(architecture, weights, Hardware(device=device, precision=precision))([(0, features)])[0]
        assert compute_relative_error(embedding, expected) < tolerance


def test_3dspeaker_directory_uses_povey_window_and_unit_scale():
    write("source/config.yaml", "model: CAMPPlus\nmodel_conf: {feat_dim: 80}\n")
    torch.save(TENSORS, "source/campplus_cn_common.bin")
    sv("import-model source model")
    samples = make_samples(40_000)
    expected = compute_expected_embedding(compute_filter_banks(samples, "povey"))
    assert compute_relative_error(embed_samples("model", samples), expected) < 1e-5


def test_wespeaker_checkpoint_uses_hamming_window_and_16_bit_scale():
    write("source/config.yaml", yaml.safe_dump(WESPEAKER_CONFIG))
    torch.save(TENSORS | {"projection.weight": torch.zeros(9, 6)}, "source/avg_model.pt")
    sv("import-model source model")
    samples = make_samples(40_000)
    expected = compute_expected_embedding(compute_filter_banks(32768 * samples, "hamming"))
    assert compute_relative_error(embed_samples("model", samples), expected) < 1e-5


def test_wespeaker_checkpoint_without_config_is_rejected():
    torch.save(TENSORS | {"projection.weight": torch.zeros(9, 6)}, "avg_model.pt")
    assert "expected config.yaml" in refusal("import-model avg_model.pt model")


@pytest.mark.parametrize(
    ("key", "message"),
    [("xvector.dense.linear.weight", "not a complete CAM++"), ("xvector.block2.tdnnd3.linear1.weight", "do not fit")],
)
def test_incomplete_checkpoint_is_rejected(key, message):
    torch.save({name: tensor for name, tensor in TENSORS.items() if name != key}, "campplus.pt")
    assert message in refusal("import-model campplus.pt model")


def test_int8_is_rejected(small_model, data):
    assert "network.kind=campplus" in refusal(f"extract {small_model} {data} out precision=int8 device=cpu")


def test_training_reduces_loss(packed):
    sizes = "network.channels=4 network.growth_rate=8 network.dense_layers=[1,1,1] features.num_mel_bins=24"
    schedule = f"{' '.join(TINY_TRAINING)} training.steps=60 training.learning_rate=0.01 augment.speeds=[1]"
    sv(f"train-extractor {packed} model --conf models/campplus-small {sizes} {schedule} loss.margin=0")
    curves = json.loads(Path("model/curves.json").read_text())
    assert curves[-1]["train_loss"] < 0.7 * curves[0]["train_loss"]
    assert curves[-1]["train_accuracy"] > 3 / 12  # three times chance


def test_fine_tuning_an_imported_model_updates_every_weight(small_model, packed):
    settings = "training.steps=2 training.batch_size=8 training.min_frames=210 training.learning_rate=0.01"
    sv(f"fine-tune {small_model} {packed} tuned --conf tuning/pretrained {settings} training.weight_decay=0")
    (architecture, weights), (tuned_architecture, tuned_weights) = read_model(small_model), read_model("tuned")
    assert tuned_architecture == architecture
    assert [name for name, array in weights.items() if np.array_equal(array, tuned_weights[name])] == []


def test_onnx_export_matches_reference_across_segment_boundaries(onnxruntime, small_model):
    sv(f"export {small_model} model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    for frame_count in FRAME_COUNTS:
        samples = make_samples(240 + 160 * frame_count)
        expected = compute_expected_embedding(compute_filter_banks(samples, "povey"))
        assert compute_relative_error(session.run(None, {"samples": samples})[0], expected) < 1e-4
