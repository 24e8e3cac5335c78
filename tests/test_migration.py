"""Work directories of sv 0.1.0 and 0.2.0 keep their models, and their unfinished steps resume."""

import json
import shlex
import shutil
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from sv.runner import migration
from sv.runner.fingerprints import Fingerprints
from sv.runner.scripts import load_script
from sv.runner.step import Step, find_script
from sv.runner.work import WorkFolder
from sv.stages import training
from tests.helpers import refusal, scores, sv, write
from tests.work_directories import (
    FIXTURE_DIRECTORY,
    MODELS,
    WORK,
    list_rebuilt,
    read_model_files,
    run_starter,
    unpack_work_directory,
)

RECORDER = load_script(FIXTURE_DIRECTORY / "record.py")
LEGACY_KEYS = json.loads((FIXTURE_DIRECTORY / "legacy_keys.json").read_text())
SYSTEMS = "xvector-plda", "xvector-cosine", "ivector-plda"
NO_DETECTOR = "speech_detector=none"
DETECTOR_OUTPUTS = "data/eval", "features/"  # what the detector changes before training


def parse_command(command):
    name, *arguments = shlex.split(command)
    return Step(find_script(name)).parse(arguments)


def test_legacy_keys_equal_the_recorded_keys():
    write("user-step.py", RECORDER["USER_STEP"])
    actual = {}
    for command in LEGACY_KEYS:
        keys = migration.compute_legacy_keys(parse_command(command), RECORDER["NameFingerprints"]())
        actual[command] = sorted(key[:16] for key in keys)
    assert actual == LEGACY_KEYS


def test_every_legacy_step_has_a_recorded_key():
    legacy_steps = json.loads(Path(migration.__file__).with_suffix(".json").read_text())["scripts"].keys()
    assert legacy_steps <= {command.split()[0] for command in LEGACY_KEYS}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_finished_work_directory_keeps_its_scores_without_the_detector(release, capsys):
    unpack_work_directory(f"finished-{release}")
    models, expected_scores = read_model_files(), [scores(WORK / f"scores/{name}/eval") for name in SYSTEMS]
    messages, _ = run_starter(capsys, NO_DETECTOR)
    rebuilt_before_extraction = takewhile(lambda name: not name.startswith("embeddings/"), list_rebuilt(messages))
    assert list(rebuilt_before_extraction) == ["data/eval"]  # screen-data and extract are at result version 2.
    assert read_model_files() == models
    actual_scores = [scores(WORK / f"scores/{name}/eval") for name in SYSTEMS]
    np.testing.assert_allclose(actual_scores, expected_scores, rtol=0, atol=1e-4)  # Processors round differently.
    origin = yaml.safe_load((WORK / "versions.yaml").read_text())["outputs"]["models/xvector"]
    assert origin == {"sv": release, "step": "train-extractor", "result_version": 1}
    assert not list(WORK.glob(".state/*.done"))
    assert list_rebuilt(run_starter(capsys, NO_DETECTOR)[0]) == []


def test_finished_work_directory_gains_the_detector_without_retraining(capsys):
    unpack_work_directory("finished-0.2.0")
    models, previous_scores = read_model_files(), [scores(WORK / f"scores/{name}/eval") for name in SYSTEMS]
    messages, _ = run_starter(capsys)
    assert [messages[name] for name in MODELS] == ["up to date"] * len(MODELS) and read_model_files() == models
    assert "result version 1 to 2" in messages["data/eval"]
    for name, previous in zip(SYSTEMS, previous_scores, strict=True):
        assert not np.allclose(scores(WORK / f"scores/{name}/eval"), previous, atol=1e-3)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_interrupted_training_resumes_from_its_checkpoint(release, capsys):
    unpack_work_directory(f"finished-{release}")
    expected = load_file(WORK / "models/xvector/model.safetensors")
    shutil.rmtree(WORK)
    unpack_work_directory(f"interrupted-{release}")
    messages, console_text = run_starter(capsys)
    assert "resuming from step 4" in console_text
    assert next(name for name in list_rebuilt(messages) if not name.startswith(DETECTOR_OUTPUTS)) == "models/xvector"
    assert (WORK / "results.json").exists()
    if release == "0.2.0":  # 0.1.0 drew other crops from the same seed.
        for name, weights in load_file(WORK / "models/xvector/model.safetensors").items():
            np.testing.assert_allclose(weights, expected[name], rtol=1e-2, atol=2e-3, err_msg=name)


def test_list_shows_migrated_stages_as_done(capsys):
    unpack_work_directory("finished-0.2.0")
    run_starter(capsys, NO_DETECTOR, "--stop-stage", 1)  # screen-data and extract are at result version 2.
    states = [line.split()[-1] for line in run_starter(capsys, NO_DETECTOR, "--list")[1].splitlines()]
    assert states[:5] == ["done"] * 4 + ["stale"]


def test_setting_changed_at_the_upgrade_retrains_and_backs_up_the_model(capsys):
    unpack_work_directory("finished-0.2.0")
    previous_weights = (WORK / "models/xvector/model.safetensors").read_bytes()
    messages, _ = run_starter(capsys, "extractors.xvector.training.decay=exponential", NO_DETECTOR, "--stop-stage", 4)
    assert list_rebuilt(messages) == ["data/eval", "models/xvector"]
    (backup,) = WORK.glob("replaced/0.2.0-*/models/xvector/model.safetensors")
    assert backup.read_bytes() == previous_weights != (WORK / "models/xvector/model.safetensors").read_bytes()


def test_output_that_was_stale_stays_stale(capsys):
    unpack_work_directory("finished-0.2.0")
    trial_lines = (WORK / "data/trials").read_text().splitlines(keepends=True)
    write(WORK / "data/trials", "".join(trial_lines[1:]))
    rebuilt = list_rebuilt(run_starter(capsys)[0])
    assert "scores/xvector-plda/eval" in rebuilt and not set(rebuilt) & {"data/trials", *MODELS}
    assert len(scores(WORK / "scores/xvector-plda/eval")) == len(trial_lines) - 1


def test_unplanned_outputs_are_migrated_from_their_logs(capsys):
    unpack_work_directory("finished-0.2.0")
    run_starter(capsys, "systems.ivector-plda=null", "--list")
    assert WorkFolder(WORK.absolute()).read_record(WORK.absolute() / "models/ivector").step == "train-ivectors"
    assert not set(list_rebuilt(run_starter(capsys)[0])) & set(MODELS)


def test_stamps_without_logs_are_migrated_when_a_later_run_plans_them(capsys):
    unpack_work_directory("finished-0.2.0")
    shutil.rmtree(WORK / "log")
    run_starter(capsys, "systems.ivector-plda=null", "--list")
    work = WorkFolder(WORK.absolute())
    assert work.read_record(work.path / "models/ivector").step is None and not migration.needs_migration(work)
    assert not set(list_rebuilt(run_starter(capsys)[0])) & set(MODELS)


def test_stamp_written_after_the_migration_replaces_the_record(capsys):
    unpack_work_directory("finished-0.2.0")
    stamp_path = WORK / ".state/data%2Ftrials.done"
    stamp = json.loads(stamp_path.read_text())
    run_starter(capsys, "--list")
    stamp_path.write_text(json.dumps(stamp | {"key": "of other settings"}))
    assert list_rebuilt(run_starter(capsys, "--stop-stage", 1)[0]) == ["data/eval", "data/trials"]


def test_steps_that_read_from_their_own_or_each_others_outputs_are_ordered():
    commands = {"a": "sample-data a/part a count=1", "b": "sample-data a b count=1"}
    calls = {Path(name): parse_command(commands[name]) for name in "ba"}
    assert migration._sort_by_dependency(calls) == [Path("a"), Path("b")]
    calls[Path("a")] = parse_command("sample-data b/part a count=1")
    assert sorted(migration._sort_by_dependency(calls)) == [Path("a"), Path("b")]


def test_published_output_with_a_pending_stamp_is_not_rebuilt(capsys):
    unpack_work_directory("finished-0.2.0")
    (WORK / ".state/models%2Fxvector.done").rename(WORK / ".state/models%2Fxvector.built")
    assert run_starter(capsys, "--stop-stage", 4)[0]["models/xvector"] == "up to date"


def test_interrupted_migration_continues(capsys, monkeypatch):
    unpack_work_directory("finished-0.2.0")
    adopt_output = migration._adopt_output

    def adopt_until_model(output, *arguments):
        adopt_output(output, *arguments)
        if output.name == "xvector":
            raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(migration, "_adopt_output", adopt_until_model)
        assert "interrupted" in refusal(lambda: run_starter(capsys))
    assert list_rebuilt(run_starter(capsys, NO_DETECTOR, "--stop-stage", 4)[0]) == ["data/eval"]


def test_step_outside_a_recipe_resumes_from_a_legacy_checkpoint(packed, capsys, monkeypatch):
    command = (
        f"train-extractor {packed} model --conf models/xvector-small network.width=8 network.pooled_width=8 "
        "training.steps=4 training.checkpoint_steps=2 training.batch_size=4 augment.probability=0"
    )
    write_checkpoint = training.write_whole

    def write_checkpoint_and_fail(*arguments):
        write_checkpoint(*arguments)
        raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(training, "write_whole", write_checkpoint_and_fail)
        refusal(command)
    (attempt_directory,) = Path(".model.partial").glob("*/")
    legacy_key = min(migration.compute_legacy_keys(parse_command(command), Fingerprints()))
    attempt_directory.rename(attempt_directory.with_name(legacy_key[:16]))
    sv(command)
    assert "resuming from step 2" in capsys.readouterr().err
