import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sv.errors import UserError
from sv.files import config
from sv.methods.backends.protocol import BackendSettings
from sv.methods.features.settings import FrontEnd
from sv.methods.networks.settings import Extractor
from tests.helpers import ROOT, refusal, sv, write


def test_later_files_and_words_win():
    write(
        "mine.yaml",
        "\ufeffbase: models/xvector\r\ntraining: {learning_rate: 1e-2, steps: 5}\r\nfeatures: {center: no}\r\n",
    )
    settings = Extractor.parse(config.load(["mine"], ["training.steps=7", "augment.speeds=[0.9,1]"]))
    assert (settings.training.learning_rate, settings.training.steps, settings.augment.speeds) == (0.01, 7, [0.9, 1])
    assert (settings.features.center, settings.features.num_ceps) == (False, 30)


def test_two_bases_never_mix():
    write("mine.yaml", "model: {base: models/xvector-small}")
    assert config.load(["mine"], ["model.base=models/xvector"])["model"] == config.load(["models/xvector"])


def test_a_file_beside_the_recipe_wins():
    write("recipe/conf/features/vad.yaml", "cmn_window: 7")
    assert config.load(["models/xvector"], beside=Path("recipe"))["features"]["cmn_window"] == "7"


@pytest.mark.parametrize(
    ("folder", "kind"), [("features", FrontEnd), ("models", Extractor), ("backends", BackendSettings)]
)
def test_packaged_configurations_are_valid(folder, kind):
    paths = [path for path in (ROOT / "conf" / folder).glob("*.yaml") if path.stem != "vad"]
    assert len({kind.parse(config.load([str(path)])).model_dump_json() for path in paths}) == len(paths) > 1


@given(st.text(st.characters(exclude_categories=["Cs"])), st.lists(st.text(st.characters(max_codepoint=0x2FFF))))
def test_settings_survive_the_command_line(text, texts):
    tree = {"a": {"b": text, "c": None}, "d": texts}
    assert config.load([], list(config.as_words(tree))) == tree


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2\n", "line 2: a is set twice"),
        ("a:\n\tb: 1\n", "line 2: YAML takes spaces here, not a tab"),
        ("a: !!timestamp 1", "line 1: .* tag"),
        ("a: &a {b: *a}", "aliases"),
        pytest.param(
            "0: &0 x\n" + "".join(f"{n + 1}: &{n + 1} {{a: *{n}, b: *{n}}}\n" for n in range(30)), "aliases", id="bomb"
        ),
        pytest.param("#" * config.MAX_BYTES + "\n", "at most 16 MB", id="large"),
        ("base: bad", "own base"),
        ("- a", "name: value"),
    ],
)
def test_faults_in_yaml_are_named(text, message):
    with pytest.raises(UserError, match=message):
        config.load([str(write("bad.yaml", text))])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("make-features a b kind=fbank num_mel_bin=3", "did you mean num_mel_bins?"),
        ("make-features a b kind=fbank num_mel_bins=many", "num_mel_bins: Input should be a valid integer"),
        ("make-features a b --conf features/fbank8", "did you mean features/fbank80?"),
        ("make-features a b", "set kind="),
        ("make-feature a b", "did you mean make-features?"),
        (
            "train-extractor a b --conf models/xvector training.step=1",
            "training: unknown setting step; did you mean steps?",
        ),
        ("evaluate a b costs=2", "prior between 0 and 1"),
        ("evaluate a b", "a: no such file"),
    ],
)
def test_mistakes_get_one_message(command, message):
    assert message in refusal(command)


def test_every_command_has_help(capsys):
    sv("--help")
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]]
    assert {"demo", "new", "make-data", "make-features", "extract", "score", "evaluate"} <= set(names)
    for name in names:
        with pytest.raises(SystemExit) as stop:
            sv(f"{name} --help")
        assert stop.value.code == 0 and "usage:" in capsys.readouterr().out


def test_planning_and_scoring_import_no_torch():
    code = "import sys; from sv.runner.cli import main; main(['demo', '--dry-run']); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "sv score" in done.stdout
