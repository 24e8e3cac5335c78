"""Every network: its size, its pooling, and that nothing but its own input changes an embedding."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sv.files import config
from sv.methods.networks import embedder
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.embedder import Embedder
from sv.methods.networks.fusing import Winograd
from sv.methods.networks.padding import Padding
from sv.methods.networks.pooling import Attentive, MultiQuery, Statistics
from sv.methods.networks.resnet import Unit
from sv.methods.networks.settings import Architecture, Extractor, Hardware
from tests.helpers import DEVICES, TINY_TRAINING, load, refusal, sv, write

KINDS = {
    "tdnn": {"kind": "tdnn", "width": 8, "pooled_width": 16},
    "ecapa": {"kind": "ecapa", "width": 16, "pooled_width": 24},
    "basic": {"kind": "resnet", "channels": 8, "blocks": [2, 2, 1, 2]},
    "bottleneck": {"kind": "resnet", "channels": 4, "blocks": [2, 1, 2, 1], "bottleneck": True, "second_layer": True},
    "res2net": {"kind": "res2net", "channels": 4, "blocks": [2, 2, 1, 2]},
    "campplus": {"kind": "campplus", "channels": 4, "growth_rate": 4, "dense_layers": [2, 3, 2], "input_floor": -1},
}
POOLINGS = ["statistics", "attentive", "attentive-context", "mqmha"]
BINS = 12


def random_network(kind, pooling="statistics"):
    """Its batch norms have seen data and have biases, so that zero padding would not stay zero."""
    torch.manual_seed(0)
    settings = KINDS[kind] | {"pooling": pooling, "embedding_dim": 6}
    architecture = Architecture.parse({"features": {"kind": "fbank", "num_mel_bins": BINS}, "network": settings})
    network = build_network(architecture).requires_grad_(False)
    for name, tensor in network.named_parameters():
        tensor += 0.3 * torch.randn_like(tensor) * name.endswith("bias")
    for _ in range(8):
        network(torch.randn(4, 30, BINS))
    return architecture, network.eval(), {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def distance(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


def parameters(name, *words):
    with torch.device("meta"):
        network = build_network(Extractor.parse(config.load([f"models/{name}"], words)))
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "words", "millions"),
    [
        ("resnet34", ["network.pooling=mqmha", "network.channels=64"], 27.8),
        ("resnet101", ["network.pooling=mqmha"], 23.8),
        ("resnet101", ["network.pooling=mqmha", "network.channels=64"], 68.7),
        ("resnet152", ["network.pooling=mqmha"], 27.7),
        ("resnet221", ["network.pooling=mqmha"], 31.6),
        ("resnet152", [], 19.7),
        ("res2net101", [], 28.6),
    ],
)
def test_sizes_are_those_of_the_slides(name, words, millions):
    assert parameters(name, *words) / 1e6 == pytest.approx(millions, abs=0.15)


def test_sizes_are_wespeakers():
    sizes = [parameters(name) for name in ("resnet34", "resnet101", "resnet152", "resnet221", "ecapa512")]
    assert sizes == [6_634_336, 15_892_448, 19_814_880, 23_792_224, 6_190_720]
    assert parameters("resnet34", "network.pooling=mqmha") == 8_606_560
    assert parameters("campplus") == 7_176_224 and parameters("campplus", "network.embedding_dim=192") == 6_848_544
    assert parameters("ecapa512", "network.width=1024") == 14_657_088


@pytest.mark.parametrize("correction", [0, 1])
def test_statistics_are_means_and_deviations(correction):
    frames = torch.randn(2, 30, 5, generator=torch.Generator().manual_seed(0))
    expected = torch.cat([frames.mean(1), frames.std(1, correction=correction)], 1)
    torch.testing.assert_close(Statistics(5, correction)(frames), expected)


def attend(pool, frames, seen):
    weights = pool.scores(pool.hidden(seen).tanh()).softmax(dim=0)
    mean = (weights * frames).sum(dim=0)
    return torch.cat([mean, (weights * (frames - mean) ** 2).sum(dim=0).sqrt()])


def test_attention_follows_its_formulas():
    torch.manual_seed(0)
    frames, pool, heads = torch.randn(30, 16), Attentive(16, context=True), MultiQuery(16)
    seen = torch.cat([frames, frames.mean(0).expand(30, -1), frames.std(0).expand(30, -1)], dim=1)
    torch.testing.assert_close(pool(frames[None])[0], attend(pool, frames, seen))
    parts = frames.split(2, dim=1)
    expected = [attend(query[head], parts[head], parts[head]) for query in heads.queries for head in range(8)]
    torch.testing.assert_close(heads(frames[None])[0], torch.cat(expected))


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_padding_and_neighbours_change_no_embedding(kind, pooling):
    network, lengths = random_network(kind, pooling)[1], torch.tensor([15, 16, 17, 23, 31, 40])
    batch = torch.randn(len(lengths), 48, BINS)  # Even the padding is noise.
    alone = [network(row[None, :length]) for row, length in zip(batch, lengths, strict=True)]
    torch.testing.assert_close(network(batch, Padding(lengths)), torch.cat(alone), atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_path_equals_the_plain_network_in_any_order(kind, device, rng):
    architecture, network, weights = random_network(kind, "attentive-context")
    utterances = list(enumerate(rng.standard_normal((n, BINS), np.float32) for n in (56, 15, 130, 57, 24, 55)))
    expected = [network(torch.from_numpy(features)[None])[0].numpy() for _, features in utterances]
    for precision, tolerance in (("float32", 1e-4), ("bfloat16", 0.05), ("float16", 0.01)):
        embed = Embedder(architecture, weights, Hardware(device=device, precision=precision))
        together = embed(utterances)
        assert distance([together[key] for key, _ in utterances], expected) < tolerance
        np.testing.assert_equal(embed(reversed(utterances)), together)
        np.testing.assert_equal(embed(utterances[3:4])[3], together[3])


@pytest.mark.parametrize(("height", "frames"), [(1, 1), (4, 2), (10, 7), (23, 40)])
@torch.no_grad()
def test_winograd_equals_the_plain_convolution(height, frames):
    torch.manual_seed(0)
    unit, maps, residual = Unit(5, 3, 3), torch.randn(2, 5, height, frames), torch.randn(2, 3, height, frames)
    unit.norm.running_mean.normal_()
    fast = Winograd(unit.eval(), torch.float32)
    torch.testing.assert_close(fast(maps), unit(maps))
    torch.testing.assert_close(fast(maps, residual.clone()), unit(maps, residual))


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_very_short_input_gives_a_finite_embedding(kind, pooling, rng):
    architecture, _, weights = random_network(kind, pooling)
    found = Embedder(architecture, weights, Hardware())((n, rng.standard_normal((n, BINS))) for n in (1, 2, 8, 9, 14))
    assert len(found) == 5 and np.isfinite(list(found.values())).all()


@pytest.fixture(scope="module")
def basic():
    architecture, network, weights = random_network("basic")
    return network, Embedder(architecture, weights, Hardware(device="cpu", precision="float32"))


@given(st.integers(1, 300))
def test_any_length_is_padded_without_effect(basic, frames):
    features = np.random.default_rng(frames).standard_normal((frames, BINS), np.float32)
    assert distance(basic[1]([(0, features)])[0], basic[0](torch.from_numpy(features)[None])[0].numpy()) < 1e-4


def test_long_input_is_the_mean_of_its_parts(basic, rng, monkeypatch):
    monkeypatch.setattr(embedder, "MAX_FRAMES", 50)
    features = rng.standard_normal((120, BINS), np.float32)
    expected = basic[0](torch.from_numpy(features).view(3, 40, BINS)).mean(dim=0).numpy()
    assert distance(basic[1]([(0, features)])[0], expected) < 1e-4


def test_a_setting_for_another_kind_of_network_is_refused():
    assert "width does not apply to kind=resnet" in refusal(
        "train-extractor a b --conf models/resnet34 network.width=64"
    )


OWN_NETWORK = """
import torch

class Own(torch.nn.Module):
    def __init__(self, feature_dim, settings):
        super().__init__()
        self.maps = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1).requires_grad_(False), torch.nn.Conv2d(2, 2, 3, 1, 1))
        self.frames = torch.nn.Linear(2 * feature_dim, int(settings.options["units"]))
        self.embed = torch.nn.Linear(self.frames.out_features, settings.embedding_dim)

    def forward(self, features):
        maps = self.maps(features.mT.contiguous()[:, None]).view(len(features), -1, features.shape[1])
        return self.embed(self.frames(maps.mT).relu().mean(dim=1))
"""


def test_a_users_own_network_trains_and_extracts(packed, data, monkeypatch):
    monkeypatch.syspath_prepend(write("code/own_network.py", OWN_NETWORK).parent)
    train = f"train-extractor {packed} model --conf training/small {' '.join(TINY_TRAINING)} network.embedding_dim=7"
    sv(f"{train} network.kind=own_network:Own network.options.units=20")
    sv(f"extract model {data} out")
    assert np.shape(list(load("out/embeddings.scp").values())) == (72, 7)
    assert "not a subclass of torch.nn.Module" in refusal(f"{train} network.kind=pathlib:Path")
    monkeypatch.setitem(sys.modules, "own_network", None)
    assert "PYTHONPATH" in refusal(f"extract model {data} out")


def test_int8_stays_close_to_float32_or_is_refused(resnet, model, data):
    assert "for ResNets" in refusal(f"extract {model} {data} out precision=int8 device=cpu")
    int8 = f"extract {resnet} {data} int8 precision=int8 device=cpu"
    if not torch.cpu.get_capabilities().get("avx2"):
        assert "AVX2" in refusal(int8)
        return
    sv(f"extract {resnet} {data} exact precision=float32")
    sv(int8)
    exact, rounded = (np.array(list(load(f"{name}/embeddings.scp").values())) for name in ("exact", "int8"))
    assert 0 < distance(rounded, exact) < 0.05
    assert "below min_cosine=1" in refusal(f"{int8} min_cosine=1")
