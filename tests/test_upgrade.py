"""What a step's key covers, and what a new release reruns and keeps."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from sv.files import config
from sv.methods.features.spectral import Spectral
from sv.runner.extractors import ExtractorWiring
from sv.runner.fingerprints import Fingerprints
from sv.runner.recipe import run_recipe
from sv.runner.scripts import load_script
from sv.runner.step import Step, find_script
from sv.runner.work import get_versions
from sv.stages import data as data_stage
from tests.helpers import ROOT, refusal, write
from tests.work_directories import MODELS, WORK, list_rebuilt, read_model_files, run_starter, unpack_work_directory

NEW_RELEASE = "99.0.0"


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """A copy of the packaged scripts and configuration files, which a test changes as a release would."""
    for name in ("conf", "local", "steps"):
        shutil.copytree(ROOT / name, tmp_path / "bundled" / name)
    monkeypatch.setattr(config, "BUNDLED", tmp_path / "bundled")
    return config.BUNDLED


@pytest.fixture
def install_release(bundled, monkeypatch):
    def install(*changed_steps):
        monkeypatch.setitem(get_versions(), "sv", NEW_RELEASE)
        for name in changed_steps:
            replace_text(bundled / f"steps/{name}.py", "RESULT_VERSION = ", "RESULT_VERSION = 100 + ")

    return install


@pytest.fixture
def models(bundled, capsys):
    """The model files of a work directory that is up to date under the current release."""
    unpack_work_directory("finished-0.2.0")
    run_starter(capsys)
    return read_model_files()


@pytest.fixture
def install_other_features(install_release, monkeypatch):
    def install():
        compute_features = Spectral.__call__

        def compute_scaled_features(self, samples):
            features, log_energy = compute_features(self, samples)
            return 1.01 * features, log_energy

        monkeypatch.setattr(Spectral, "__call__", compute_scaled_features)
        install_release("make-features")

    return install


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def compute_key(command):
    name, *arguments = command.split()
    return Step(find_script(name)).parse(arguments).key(Fingerprints())


def test_packaged_key_ignores_comments_parameter_names_and_new_defaults(bundled):
    script, expected = bundled / "steps/sample-data.py", compute_key("sample-data a b count=2")
    replace_text(script, "def main(", "class Sampling(Sampling):\n    extra: int = 3\n\n\n# A comment.\ndef main(")
    replace_text(script, "data_dir", "data_directory")
    replace_text(script, "settings: Sampling", "settings: Sampling, *, verbose: bool = False, ids: Input | None = None")
    assert compute_key("sample-data a b count=2") == compute_key("sample-data a b count=2 extra=3") == expected
    others = "a b count=2 extra=4", "a b count=2 --verbose", "a b count=2 --ids c", "a b count=3", "c b count=2"
    assert len({expected, *(compute_key(f"sample-data {arguments}") for arguments in others)}) == 1 + len(others)


def test_packaged_key_covers_the_result_version(install_release):
    previous_keys = compute_key("make-data a b"), compute_key("filter-data a b")
    install_release("make-data")
    assert compute_key("make-data a b") != previous_keys[0]
    assert compute_key("filter-data a b") == previous_keys[1]


def test_user_script_among_the_packaged_scripts_is_keyed_by_its_text(bundled):
    script = write(bundled / "steps/mine.py", "def main(name: str):\n    pass\n")
    previous_key = compute_key("mine a")
    replace_text(script, "pass", "print(name)")
    assert compute_key("mine a") != previous_key


def test_release_without_result_changes_reruns_nothing(models, install_release, capsys):
    install_release()
    assert set(run_starter(capsys)[0].values()) == {"up to date"}
    versions = yaml.safe_load((WORK / "versions.yaml").read_text())
    assert versions["sv"] == NEW_RELEASE and versions["outputs"]["models/xvector"]["sv"] == "0.2.0"


def test_changed_features_are_rebuilt_and_models_are_kept(models, install_other_features, capsys):
    previous_scores = (WORK / "scores/ivector-plda/eval").read_text()
    install_other_features()
    stage_states = [line.split()[-1] for line in run_starter(capsys, "--list")[1].splitlines()]
    assert stage_states == ["done", "done", "stale", "done", "stale", "stale", "stale", "stale"]
    messages, _ = run_starter(capsys)
    assert messages["features/ivector/train"].startswith(
        f"make-features, because sv {NEW_RELEASE} changed make-features (result version"
    )
    assert messages["models/xvector"] == "up to date"
    assert messages["models/ivector"].startswith("kept") and "move it away" in messages["models/ivector"]
    assert read_model_files() == models
    assert (WORK / "scores/ivector-plda/eval").read_text() != previous_scores
    outputs = yaml.safe_load((WORK / "versions.yaml").read_text())["outputs"]
    assert (outputs["features/ivector/train"]["sv"], outputs["models/ivector.ubm"]["sv"]) == (NEW_RELEASE, "0.2.0")
    messages, _ = run_starter(capsys, "--stage", 4)
    assert list_rebuilt(messages) == [] and messages["models/ivector"].startswith("kept")


def test_models_are_kept_when_the_upgrade_takes_several_runs(models, install_other_features, capsys):
    install_other_features()
    run_starter(capsys, "--stop-stage", 3)
    run_starter(capsys, "--stage", 4, "metrics.draws=5")
    assert read_model_files() == models


def test_model_is_kept_when_its_own_step_changed_until_forced(models, install_release, capsys):
    install_release("train-extractor")
    messages, _ = run_starter(capsys)
    assert list_rebuilt(messages) == [] and "changed train-extractor" in messages["models/xvector"]
    assert list_rebuilt(run_starter(capsys, "--stage", 4, "--stop-stage", 4, "--force")[0]) == list(MODELS)
    assert run_starter(capsys, "--stop-stage", 4)[0]["models/xvector"] == "up to date"


def test_model_is_kept_when_a_release_changes_its_packaged_settings(models, bundled, install_release, capsys):
    replace_text(bundled / "conf/models/xvector-small.yaml", "weight_decay: 0.1", "weight_decay: 0.2")
    install_release()
    assert "packaged recipe or its settings differ" in run_starter(capsys)[0]["models/xvector"]
    assert read_model_files() == models


def test_editing_packaged_settings_without_a_release_retrains(models, bundled, capsys):
    replace_text(bundled / "conf/models/xvector-small.yaml", "weight_decay: 0.1", "weight_decay: 0.2")
    assert list_rebuilt(run_starter(capsys, "--stop-stage", 4)[0]) == ["models/xvector"]
    assert list(WORK.glob("replaced/*/models/xvector/model.safetensors"))


@pytest.mark.parametrize("is_migrated", [True, False])
def test_run_stops_if_either_the_user_or_the_release_changed_a_model(is_migrated, bundled, install_release, capsys):
    unpack_work_directory("finished-0.2.0")
    models = read_model_files()
    if is_migrated:
        run_starter(capsys, "--stop-stage", 4)
    replace_text(bundled / "conf/models/xvector-small.yaml", "weight_decay: 0.1", "weight_decay: 0.2")
    install_release()
    arguments = "--stop-stage", 4, "metrics.draws=5"
    assert "add --keep-models" in refusal(lambda: run_starter(capsys, *arguments))
    assert run_starter(capsys, *arguments, "--keep-models")[0]["models/xvector"].startswith("kept")
    assert run_starter(capsys, *arguments)[0]["models/xvector"].startswith("kept")
    assert read_model_files() == models


def test_model_whose_record_is_lost_is_backed_up(models, capsys):
    write(WORK / ".state/models%2Fivector.record", "")
    assert list_rebuilt(run_starter(capsys, "--stop-stage", 4)[0]) == ["models/ivector"]
    (backup,) = WORK.glob("replaced/*/models/ivector/model.safetensors")
    assert backup.read_bytes() == models[WORK / "models/ivector/model.safetensors"]


@pytest.mark.parametrize("change", ["override", "configuration file", "corpus", "edited table"])
def test_user_change_at_an_upgrade_retrains(change, models, install_release, install_other_features, capsys):
    if change in ("corpus", "edited table"):
        install_other_features()
    else:
        install_release("score")
    overrides = []
    if change == "override":
        overrides = ["ivectors.ivector.features.num_ceps=5"]
    elif change == "configuration file":
        replace_text(WORK / "settings.yaml", "num_ceps: 4", "num_ceps: 5")
    elif change == "corpus":
        for speaker_directory in (WORK / "corpus").iterdir():
            shutil.copytree(speaker_directory / "0", speaker_directory / "2")
    else:
        for table in (WORK / "data/train/utt2spk", WORK / "data/train/wav.scp"):
            table.write_text("".join(table.read_text().splitlines(keepends=True)[1:]))
    assert "models/ivector" in list_rebuilt(run_starter(capsys, "--stop-stage", 4, *overrides)[0])
    (backup,) = WORK.glob("replaced/*/models/ivector/model.safetensors")
    assert backup.read_bytes() == models[WORK / "models/ivector/model.safetensors"]


def test_run_stops_if_both_a_setting_and_an_earlier_step_changed(models, install_other_features, capsys):
    install_other_features()
    arguments = "--stop-stage", 4, "ivectors.ivector.features.num_ceps=5"
    assert "add --keep-models" in refusal(lambda: run_starter(capsys, *arguments))
    assert read_model_files() == models
    shutil.rmtree(WORK / "models/ivector.ubm")
    assert list_rebuilt(run_starter(capsys, *arguments)[0]) == ["models/ivector.ubm", "models/ivector"]


def test_migrated_model_is_kept_when_a_release_changes_the_commands_before_it(
    bundled, install_release, capsys, monkeypatch
):
    unpack_work_directory("finished-0.2.0")
    replace_text(WORK / "config.yaml", "/tmp/sv-fixtures/finished-0.2.0", str(WORK.absolute()))  # as if not moved
    models, plan_features = read_model_files(), ExtractorWiring._features

    def plan_other_features(self, front_end, *arguments):
        conf = self.conf
        self.conf = conf.model_copy(update={"max_dropped": 0.5})
        try:
            return plan_features(self, front_end, *arguments)
        finally:
            self.conf = conf

    monkeypatch.setattr(ExtractorWiring, "_features", plan_other_features)
    install_release()
    assert run_starter(capsys, "--stop-stage", 4)[0]["models/ivector"].startswith("kept")
    assert read_model_files() == models


def test_kept_model_follows_a_later_user_change(models, install_other_features, capsys):
    install_other_features()
    run_starter(capsys, "--stop-stage", 4)
    messages, _ = run_starter(capsys, "--stop-stage", 4, "ivectors.ivector.training.rank=2")
    assert list_rebuilt(messages) == ["models/ivector"]
    assert not (WORK / "replaced").exists()


def test_retraining_a_model_retrains_the_models_that_read_it(models, install_other_features, capsys):
    install_other_features()
    shutil.rmtree(WORK / "models/ivector.ubm")
    assert list_rebuilt(run_starter(capsys, "--stop-stage", 4)[0])[-2:] == ["models/ivector.ubm", "models/ivector"]


def test_edited_output_survives_a_release_that_changes_its_step(models, install_release, capsys):
    edited_trials = "".join((WORK / "data/trials").read_text().splitlines(keepends=True)[1:])
    write(WORK / "data/trials", edited_trials)
    install_release("make-trials")
    assert run_starter(capsys)[0]["data/trials"].startswith("kept")
    assert (WORK / "data/trials").read_text() == edited_trials


def test_model_is_not_evaluated_on_its_training_speakers_after_a_new_split(
    models, install_release, capsys, monkeypatch
):
    hold_out = data_stage.hold_out
    monkeypatch.setattr(data_stage, "hold_out", lambda *arguments: hold_out(*arguments)[::-1])
    install_release("hold-out")
    for _ in range(2):
        message = refusal(lambda: run_starter(capsys, "speech_detector=none"))  # It rejects one of the few recordings.
        assert "trained on speakers that are no longer in its training data" in message
    assert read_model_files() == models


USER_RECIPE = """
from sv.settings import Settings


def stages(run, conf: Settings):
    run.stage(1, "train")
    run("local/synthetic", run.work / "speech", "speakers=2", "sessions=1", "utterances=1")
    run("fit", run.work / "speech", run.work / "weights")
"""
USER_STEP = """
from sv.runner.step import Input, OutputFile


def main(speech: Input, weights: OutputFile):
    weights.write_text(str(len(list(speech.rglob("*.wav")))))
"""


@pytest.mark.parametrize("declaration", ["", "KEEP_ON_UPGRADE = True", "KEEP_ON_UPGRADE = False"])
def test_output_of_a_user_script_is_kept_or_backed_up_as_declared(declaration, bundled, install_release):
    write("mine/conf.yaml", "")
    write("mine/fit.py", USER_STEP + declaration)
    stages = load_script(write("mine/run.py", USER_RECIPE))["stages"]
    run_recipe(stages, ["--work", "work"])
    previous_weights = Path("work/weights").read_text()
    install_release()
    replace_text(bundled / "local/synthetic.py", "RESULT_VERSION = ", "RESULT_VERSION = 100 + ")
    replace_text(
        bundled / "local/synthetic.py", "(out_dir, settings)", '(out_dir, settings); (out_dir / "a.wav").touch()'
    )
    run_recipe(stages, ["--work", "work"])
    assert (Path("work/weights").read_text() == previous_weights) == declaration.endswith("True")
    backups = [path.read_text() for path in Path("work").glob("replaced/*/weights")]
    assert backups == ([] if declaration else [previous_weights])


def test_record_of_a_later_format_is_refused(models, capsys):
    record_path = WORK / ".state/models%2Fxvector.record"
    record_path.write_text(json.dumps({"format": 2, "release": NEW_RELEASE}))
    assert f"use sv {NEW_RELEASE} or later" in refusal(lambda: run_starter(capsys))
    assert read_model_files() == models
