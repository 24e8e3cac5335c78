"""The manual's recipe commands and settings are accepted, and its walk through a new corpus runs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from sv.runner.recipe import run_recipe
from sv.runner.scripts import load_script
from tests.helpers import ROOT, TINY_IVECTORS, blocks, commands, recipe, sv, tiny, write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/README.md"))]


def examples():
    """Each one's recipe, words and YAML."""
    for page in PAGES:
        for program, *words in commands(page):
            if program.startswith("recipes/"):
                yield pytest.param(program.split("/")[1], words, "", id=str(page.relative_to(ROOT)))
        name = page.parent.name if page.parent.parent.name == "recipes" else "starter"
        for settings in blocks(page, "yaml") if page.name != "architecture.md" else ():
            yield pytest.param(name, [], settings, id=str(page.relative_to(ROOT)))


@pytest.mark.parametrize(("name", "words", "settings"), list(examples()))
def test_an_example_makes_a_plan(name, words, settings, capsys):
    recipe(name, [*words, "--conf", write("example.yaml", settings), "--dry-run"])
    assert "\nsv " in capsys.readouterr().out


def test_the_walk_through_a_new_corpus_runs(corpus, capsys):
    for number, speaker in enumerate(sorted((corpus / "speech").iterdir())):
        shutil.copytree(speaker, Path("train" if number < 8 else "eval", speaker.name))
    for name, source in zip(("a.wav", "b.wav"), sorted(Path("eval").rglob("*.wav")), strict=False):
        shutil.copy(source, name)
    page, small = ROOT / "docs/corpus.md", [*tiny("xvector"), *(f"ivectors.ivector.{word}" for word in TINY_IVECTORS)]
    write("more.yaml", *blocks(page, "yaml"))
    for program, *words in commands(page):
        sv(shlex.join(words)) if program == "sv" else run_recipe(load_script(Path(program))["stages"], words + small)
    assert "models/xvector: up to date" in capsys.readouterr().err
    assert len(json.loads(Path("exp/mine/results.json").read_text())) == 4
    for words in re.findall(r"`([a-z]+\.\w[^`]*=[^`]*)`", page.read_text()):
        recipe("starter", [*words.split(), "--dry-run"])
