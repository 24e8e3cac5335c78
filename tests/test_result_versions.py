"""A packaged step's results and defaults change only together with its RESULT_VERSION."""

from contextlib import chdir
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from sv.files.ark import write_archive
from sv.settings import Settings
from tests.conftest import absent
from tests.helpers import write
from tests.regression import result_records
from tests.regression.result_records import (
    RECORD_DIRECTORY,
    compute_record,
    find_record_error,
    read_record,
    update_record,
)
from tests.regression.step_cases import CASES, find_missing_module
from tests.regression.step_inputs import write_step_inputs
from tests.regression.step_scripts import StepScript, list_setting_defaults, list_step_scripts
from tests.regression.summaries import compare_summaries, summarize_directory

SCRIPTS = list_step_scripts()


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("step_inputs")
    with chdir(directory):
        write_step_inputs()
    return directory


@pytest.mark.parametrize("step_name", SCRIPTS)
def test_step_matches_record_of_its_result_version(step_name, input_directory, monkeypatch):
    script = StepScript(SCRIPTS[step_name])
    assert isinstance(script.result_version, int), f"declare RESULT_VERSION = 1 in the script of {step_name}"
    if not script.has_outputs() and step_name not in CASES:
        return
    assert step_name in CASES, f"{step_name} writes an output, so add a case to tests/regression/step_cases.py"
    if module := find_missing_module(step_name):
        absent(f"{module} is not installed")
    monkeypatch.chdir(input_directory)
    if error := find_record_error(step_name, read_record(step_name), compute_record(step_name)):
        pytest.fail(error, pytrace=False)


def test_every_record_belongs_to_a_step_with_outputs():
    paths = RECORD_DIRECTORY.rglob("*.json")
    recorded_names = {path.relative_to(RECORD_DIRECTORY).with_suffix("").as_posix() for path in paths}
    assert recorded_names == {name for name, path in SCRIPTS.items() if StepScript(path).has_outputs()}


def summarize_example(directory, scale=1.0, key="a", row_count=20, description="width: 4\n", extra_file=False):
    values = np.random.RandomState(0).standard_normal((row_count, 5)).astype(np.float32)
    values[0] *= scale
    write(f"{directory}/model.yaml", description)
    write(f"{directory}/scores", "".join(f"{key} b {value:.6f}\n" for value in values.ravel()))
    write_archive(Path(directory), "feats", [(key, values)])
    save_file({"weight": values}, f"{directory}/model.safetensors")
    if extra_file:
        write(f"{directory}/dropped", "a silent\n")
    return summarize_directory(Path(directory))


@pytest.mark.parametrize(
    ("change", "expected_keys"),
    [
        ({"scale": 1.00001}, set()),
        ({"description": "width: 4\nnew_setting: 1\n"}, set()),
        ({"scale": 1.01}, {"feats.scp", "scores", "model.safetensors:weight"}),
        ({"row_count": 21}, {"feats.scp", "scores", "model.safetensors:weight"}),
        ({"scale": np.nan}, {"feats.scp", "scores", "model.safetensors:weight"}),
        ({"key": "c"}, {"feats.scp", "scores"}),
        ({"description": "width: 5\n"}, {"model.yaml:width"}),
        ({"description": "height: 4\n"}, {"model.yaml:width"}),
        ({"extra_file": True}, {"dropped"}),
    ],
)
def test_comparison_names_changed_outputs(change, expected_keys):
    differences = compare_summaries(summarize_example("old"), summarize_example("new", **change), 1e-4)
    assert {message.partition(": ")[0] for message in differences} == expected_keys


def test_defaults_include_nested_and_optional_settings():
    class InnerSettings(Settings):
        width: int = 4

    class OuterSettings(Settings):
        required: InnerSettings
        optional: InnerSettings | None = None
        overridden: InnerSettings = InnerSettings(width=8)

    assert dict(list_setting_defaults(OuterSettings)) == {
        "required.width": 4,
        "optional": None,
        "optional.width": 4,
        "overridden": {"width": 8},
        "overridden.width": 4,
    }


@pytest.fixture
def record(tmp_path, monkeypatch):
    """A record of the step `score`, stored in a temporary record directory."""
    monkeypatch.setattr(result_records, "RECORD_DIRECTORY", tmp_path)
    record = {"version": 2, "defaults": {"top": 300}, "results": {"default": {"scores": ["1 lines", [0.5]]}}}
    assert update_record("score", record) is None
    return record


CHANGES = [
    {"defaults": {"top": 200}},
    {"defaults": {}},
    {"results": {"default": {"scores": ["1 lines", [0.6]]}}},
    {"results": {}},
]


@pytest.mark.parametrize("change", [*CHANGES, {"version": 1}])
def test_change_without_greater_version_fails_and_is_not_recorded(record, change):
    assert "RESULT_VERSION" in find_record_error("score", record, record | change)
    assert "RESULT_VERSION" in update_record("score", record | change)
    assert read_record("score") == record


@pytest.mark.parametrize("change", CHANGES)
def test_change_with_greater_version_fails_until_recorded(record, change):
    changed_record = record | change | {"version": 3}
    assert "not fully recorded" in find_record_error("score", record, changed_record)
    assert update_record("score", changed_record) is None
    assert find_record_error("score", read_record("score"), changed_record) is None


def test_new_default_is_recorded_without_replacing_results(record):
    extended_record = deepcopy(record)
    extended_record["defaults"]["new_setting"] = 1
    extended_record["results"]["default"]["scores"][1] = [0.50001]
    assert find_record_error("score", record, extended_record) is None
    assert update_record("score", extended_record) is None
    assert read_record("score") == record | {"defaults": {"top": 300, "new_setting": 1}}
