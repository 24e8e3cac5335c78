"""A user's own step, corpus, network and back end, as docs/architecture.md gives them."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from sv.files.config import BUNDLED
from sv.files.embeddings import write_embeddings
from sv.files.tables import write_table
from sv.methods.backends.protocol import BackendSettings
from sv.runner.fingerprints import Fingerprints
from sv.runner.recipe import run_recipe
from sv.runner.step import Step
from sv.settings import Settings
from tests.helpers import ROOT, TINY_TRAINING, blocks, planted_embeddings, recipe, refusal, scores, sv, write

PAGE = ROOT / "docs/architecture.md"
VARIANTS = """
from dataclasses import dataclass
from pathlib import Path

from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import Scorer

class Doubled(Plda):
    def factors(self, enrol, counts, test):
        left, right = super().factors(enrol, counts, test)
        return 2 * left, right

class Lopsided(Scorer):
    def factors(self, enrol, counts, test):
        return enrol + 1, test

@dataclass(frozen=True)
class Wordy(Scorer):
    mode: str = "fast"

class Other:
    def __init__(self, **arrays):
        Path("ran").touch()
"""


@pytest.fixture(autouse=True)
def mine(in_scratch_folder, monkeypatch):
    sv("new mine")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        write(name, text)
    write("mine/own_package/variants.py", VARIANTS)
    write("mine/own_package/__main__.py", "open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path("mine").absolute())  # as starting mine/run.py does
    yield
    for name in ("pooled", "wccn", "own_package", "own_package.variants"):
        sys.modules.pop(name, None)


@pytest.fixture
def embeddings(mine, rng):
    vectors, speakers, *_ = planted_embeddings(rng)
    write_embeddings(Path(), map(str, range(len(vectors))), vectors)
    write_table(Path("utt2spk"), {str(number): str(speaker) for number, speaker in enumerate(speakers)})
    write("trials", "0 1\n0 99\n")
    return "embeddings.scp"


def test_the_examples_of_the_page_run(corpus, capsys, monkeypatch):
    shutil.copytree(corpus / "speech", "recordings")
    files = sorted(path.relative_to("recordings") for path in Path("recordings").rglob("*.wav"))
    write("recordings/speakers.csv", "file,speaker\n" + "".join(f"{path},{path.parts[0]}\n" for path in files))
    listing, running, verifying = blocks(PAGE, "sh")[0].splitlines()
    sv(listing.removeprefix("sv "))
    sv("mine/count.py data/listed counts")
    assert Path("counts").read_text().startswith("voice000 6\n")

    brief = ["sounds.simulated_rooms=2", "metrics.draws=0", *(f"extractors.pooled.{word}" for word in TINY_TRAINING)]
    monkeypatch.setattr(sys, "argv", [*running.split(), *brief, "extractors.pooled.training.steps=10"])
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert [row["system"] for row in json.loads(Path("exp/mine/results.json").read_text())] == ["own"]
    assert "wccn:Wccn" in Path("exp/mine/verifiers/own/backend.yaml").read_text()
    assert "pooled:Pooled" in Path("exp/mine/verifiers/own/model.yaml").read_text()

    first, second, expected = Path("exp/mine/scores/own/eval").read_text().split()[:3]
    shutil.copy(f"recordings/{first}", "a.wav")
    shutil.copy(f"recordings/{second}", "b.wav")
    capsys.readouterr()
    sv(f"{verifying.removeprefix('PYTHONPATH=mine sv ')} --json")
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(float(expected), 1e-3, 1e-3)


def test_a_subclass_in_a_package_is_never_taken_for_its_base(embeddings):
    for name, scorer in (("plain", "plda"), ("doubled", "own_package.variants:Doubled")):
        sv(f"train-backend {embeddings} {name} scorer={scorer}")
        sv(f"score trials {embeddings} {embeddings} {name}.scores --backend {name}")
    np.testing.assert_allclose(scores("doubled.scores"), 2 * scores("plain.scores"), rtol=1e-4)
    assert "only a PLDA" in refusal("export-backend doubled exported")
    assert "needs a PLDA" in refusal(f"adapt-backend doubled {embeddings} adapted method=plda")


def test_a_scorer_edited_during_a_run_redoes_its_steps(embeddings):
    def stages(run, conf: Settings):
        run.stage(1, "score")
        sources, backend = [Path(embeddings)], run.work / "backend"
        run("train-backend", *sources, backend, settings=BackendSettings(scorer="own_package.variants:Doubled"))
        run("score", Path("trials"), *sources * 2, run.work / "scores", backend=backend)
        write("mine/own_package/variants.py", VARIANTS.replace("2 * left", "6.0 * left"))

    stages.__code__ = stages.__code__.replace(co_filename=str(write("tiny/conf.yaml", "")))
    found = []
    for _ in range(2):
        run_recipe(stages, ["--work", "work"])
        found.append(scores("work/scores"))
        del sys.modules["own_package.variants"]  # as the end of the process does
    np.testing.assert_allclose(found[1], 3 * found[0], rtol=1e-4)


def test_a_key_is_of_the_script_that_was_loaded():
    text = (BUNDLED / "steps/combine-data.py").read_text()
    script = write("own-step.py", text)
    planned = Step(script).parse(["in", "out"])
    before = planned.key(Fingerprints())
    write("own-step.py", f"{text}# edited\n")
    assert before == planned.key(Fingerprints()) != Step(script).parse(["in", "out"]).key(Fingerprints())


def test_a_scorer_that_cannot_work_is_refused(embeddings):
    for settings, message in {
        "scorer=pdla": "expected plda, cosine, gb, dplda, nplda or MODULE:CLASS",
        "options.ridge=1": "does not apply to scorer=plda",
        "scorer=own_package.variants:Lopsided": "whichever is the enrolment",
        "scorer=own_package.variants:Wordy": "which mode is not",
    }.items():
        assert message in refusal(f"train-backend {embeddings} backend {settings}")
    mistyped = ["--dry-run", "systems.xvector-plda.backend.scorer=wccn:Wcnn"]
    assert "no attribute 'Wcnn'" in refusal(lambda: recipe("starter", mistyped))


def test_making_a_key_runs_no_program_that_a_model_names(model, data):
    stored = (shutil.copytree(model, Path("model")) / "model.yaml").read_text()
    write("model/model.yaml", stored.replace("kind: tdnn", "kind: own_package.__main__.part:Any"))
    assert "MODULE:CLASS" in refusal(f"extract model {data} out") and not Path("ran").exists()


def test_a_stored_back_end_calls_only_scorers(embeddings):
    sv(f"train-backend {embeddings} backend scorer=wccn:Wccn options.ridge=0.1")
    stored = Path("backend/backend.yaml").read_text()
    for name, message in {
        "own_package.variants:Other": "not a subclass",
        "own_package.__main__:Any": "not MODULE:CLASS",
        "nowhere:Wccn": "PYTHONPATH",
    }.items():
        write("backend/backend.yaml", stored.replace("wccn:Wccn", name))
        assert message in refusal(f"score trials {embeddings} {embeddings} out --backend backend")
    assert not Path("ran").exists()
