"""Files that users stored with releases 0.1.0 and 0.2.0 stay usable. Those releases computed the expected values."""

import json
from pathlib import Path

import numpy as np
import pytest

from sv.files.models import write_part
from tests.helpers import load, sv, write_audio
from tests.regression.released_cases import CASES, compute_case_values, unpack_fixtures

# Passed to every extract, verify, identify and enroll command, to select the behavior of 0.2.0.
INFERENCE_SETTINGS = "speech_detector=none"
TOLERANCE = 1e-4  # relative to the largest magnitude in an array, or to 1 if that is smaller


@pytest.fixture(scope="module")
def fixture_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release_0_2_0")
    unpack_fixtures(directory)
    return directory


@pytest.fixture(scope="module")
def expected_values(fixture_directory):
    return json.loads((fixture_directory / "expected.json").read_text())


def assert_matches(actual, expected, key_path):
    """Compare numbers within TOLERANCE and other values exactly. A later release may add keys to a JSON object."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{key_path}.{key}")
    elif isinstance(expected, list) and isinstance(expected[0], dict):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_matches(actual_item, expected_item, f"{key_path}[{index}]")
    elif isinstance(expected, list | float):
        tolerance = TOLERANCE * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=key_path, strict=True)
    else:
        assert actual == expected, key_path


@pytest.mark.parametrize("name", CASES)
def test_0_2_0_fixture_gives_recorded_values(name, fixture_directory, expected_values, tmp_path, monkeypatch):
    monkeypatch.chdir(fixture_directory)
    assert_matches(compute_case_values(name, tmp_path, INFERENCE_SETTINGS), expected_values[name], name)


def test_every_recorded_case_is_run(expected_values):
    assert CASES.keys() == expected_values.keys()


def extract_with_0_1_0_model():
    random, widths, weights = np.random.RandomState(0), [23, 4, 4, 4, 4, 6], {}
    for layer, taps in enumerate([5, 3, 3, 1, 1]):
        weights[f"frames.{layer}.0.weight"] = random.randn(widths[layer + 1], widths[layer], 1, taps) / 3
        for name in ("0.bias", "2.weight", "2.bias", "2.running_mean", "2.running_var"):
            weights[f"frames.{layer}.{name}"] = random.uniform(0.5, 1, widths[layer + 1])
        weights[f"frames.{layer}.2.num_batches_tracked"] = np.array(1)
    weights |= {"segment.weight": random.randn(3, 12), "segment.bias": random.randn(3)}
    Path("model").mkdir()
    network = {"kind": "tdnn", "width": 4, "pooled_width": 6, "embedding_dim": 3}
    write_part(Path("model"), "model", {"kind": "network", "features": {"kind": "fbank"}, "network": network}, weights)
    write_audio("audio/a/1.wav", 0.1 * random.randn(8000))
    sv("make-data audio data")
    sv(f"extract model data out precision=float32 {INFERENCE_SETTINGS}")
    return load("out/embeddings.scp")["a/1.wav"]


def test_a_stored_xvector_model_gives_the_same_embedding():
    np.testing.assert_allclose(extract_with_0_1_0_model(), [-2.97029, -5.8843, 1.19619], rtol=1e-4)
