"""Kills, full disks, damaged files and moves. `pytest -m faults` puts every recipe through them."""

import json
import os
import resource
import shutil
import signal
from functools import partial
from itertools import chain, count
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from sv.files.atomic import read_note
from sv.runner.fingerprints import Fingerprints
from sv.runner.step import Step, find_script
from sv.stages.iterations import iterate
from sv.stages.jobs import Jobs
from tests import tiny_recipes
from tests.faults import START, Ordeal, fill_disk, kill, run
from tests.helpers import recipe, refusal, sv, write

SEED = int(os.environ.get("SV_FAULTS_SEED", "0"))
# A step with shards, an index and two outputs.
SHARDED = """
import numpy as np
from sv.files.tables import write_table
from sv.files.utterances import Utterance
from sv.runner.step import Jobs, OutputDir, OutputFile
from sv.stages.archives import compute_tables

def main(out: OutputDir, note: OutputFile, value: int, jobs: Jobs) -> None:
    compute = lambda utterance: {"feats.scp": np.full(3, value)}
    tables = compute_tables(lambda shard: compute, [Utterance(key, "", "") for key in "ab"], out, 0, jobs)
    write_table(out / "feats.scp", tables["feats.scp"])
    note.write_text(str(value))
"""
RECIPE = """
from sv.settings import Settings

class Conf(Settings):
    value: int = 1

def stages(run, conf: Conf):
    run.stage(1, "all")
    run("sharded", run.work / "out", run.work / "note", conf.value)
    run("sharded", run.work / "other", run.work / "other-note", 0)
"""


@pytest.fixture
def small(tmp_path):
    write("mine/sharded.py", SHARDED)
    write("mine/conf.yaml", "")
    return write(tmp_path / "mine/run.py", RECIPE).parent


def contents(work):
    files = (path for path in work.rglob("*") if path.is_file() and path.parent.name not in ("log", ".state"))
    return {path.relative_to(work): path.read_bytes().replace(bytes(work), b"WORK") for path in files}


@pytest.mark.parametrize(
    ("fault", "replacing"),
    [
        (kill, False),
        (kill, True),
        *(pytest.param(partial(fill_disk, 1), replacing, marks=pytest.mark.faults) for replacing in (False, True)),
    ],
)
def test_no_moment_of_a_step_costs_a_finished_shard(small, tmp_path, fault, replacing):
    recipe(small, ["--work", "calm"])
    for moment in count():
        work = tmp_path / f"work.{moment}"
        if replacing:
            recipe(small, ["--work", work, "value=2"])
        first = run(small, [], work, ["out"], moment, fault)
        if not first.code or "other" in first.operations:
            break
        assert first.code == -signal.SIGKILL or (first.said.count("error") == 1 and "make room" in first.said)
        work = work.rename(f"{work}-moved")
        assert first.kept["out"] + run(small, [], work).kept["out"] == 2
        assert contents(work) == contents(tmp_path / "calm")
    assert moment > 10


def test_a_move_is_followed_though_the_last_was_half_followed(small, tmp_path):
    recipe(small, ["--work", "calm"])
    for moment in count():
        work = shutil.copytree("calm", tmp_path / f"work.{moment}")
        if not run(small, [], work, [START], moment, kill).code or moment == 16:
            break
        work = work.rename(f"{work}-moved")
        assert list(run(small, [], work).operations) == [START]
        assert contents(work) == contents(tmp_path / "calm")
    assert moment == 16


def test_the_starter_comes_through_a_few_faults(corpus, tmp_path):
    ordeal = Ordeal("starter", [*tiny_recipes.starter_words(corpus), "systems.xvector-plda=null"], tmp_path, 0)
    ordeal.undergo(rounds=5)
    assert len(ordeal.met) == 6


@pytest.mark.faults
@pytest.mark.parametrize("name", ["starter", "voxceleb", "sre10", "voices", "rsr2015"])
def test_a_recipe_comes_through_every_fault(name, corpus, tmp_path):
    if name == "starter":
        replica = corpus
    else:
        replica = getattr(tiny_recipes, f"{name}_replica")(tmp_path, *[corpus] * (name == "voxceleb"))
    ordeal = Ordeal(name, getattr(tiny_recipes, f"{name}_words")(replica), tmp_path, SEED)
    ordeal.undergo(rounds=40)
    print(f"{name}: {dict(ordeal.met)}, in {len(ordeal.struck)} of {len(ordeal.steps)} steps")
    assert len(ordeal.met) == 6


def test_every_kind_of_writer_reports_a_full_disk(data, capsys):
    write("trials", "".join(f"{number % 2} a b{number}\n" for number in range(200)))
    write("scores", "".join(f"a b{number} {number}\n" for number in range(200)))
    sv(f"make-features {data} features kind=mfcc")
    sv("evaluate trials scores --det first.png")
    commands = [f"make-trials {data} out", "train-ubm features out gaussians=4"]
    commands += [f"evaluate trials scores --det out.{kind}" for kind in ("png", "svg", "pdf")]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        messages = list(map(refusal, commands))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("File too large; make room" in message for message in messages) and not list(Path().glob("out*"))


def test_shards_keep_their_cut_and_a_lost_note_costs_one_shard():
    done = []

    def work(number, shard):
        done.append(number)
        return list(shard)

    results = Jobs(1, Path(), min_shards=4).map(work, range(8), "test")
    next(results), next(results), results.close()
    write("shard.2.json", "")
    assert sorted(chain(*Jobs(1, Path(), min_shards=1).map(work, range(8), "test"))) == list(range(8))
    assert done == [1, 2, 2, 3, 4]


def test_resuming_parses_only_one_note_twice(monkeypatch):
    def results():
        return list(Jobs(1, Path()).map(lambda _, shard: shard[0], range(12), "test"))

    results()
    monkeypatch.setattr("sv.stages.jobs.read_note", reader := Mock(wraps=read_note))
    assert results() == list(range(12)) and reader.call_count == 13


def test_em_starts_afresh_from_a_checkpoint_that_was_cut():
    def train():
        return iterate(lambda: {"x": np.zeros(9)}, lambda _, old: ({"x": old["x"] + 1}, 0), 3, Path(), Jobs(1, Path()))

    train()
    os.truncate("iteration.safetensors", Path("iteration.safetensors").stat().st_size - 8)
    assert (train()["x"] == 3).all() and len(json.loads(Path("objectives.json").read_text())) == 3


@pytest.mark.parametrize(
    "command",
    [
        "check-setup out features.kind=mfcc network.kind=plugged:Own",
        "extract model data out",
        "score a b c out --backend backend",
    ],
)
def test_editing_a_users_own_module_changes_the_key(monkeypatch, command):
    monkeypatch.syspath_prepend(write("code/plugged.py", "").parent)
    write("model/model.yaml", "network: {kind: 'plugged:Own'}")
    write("backend/backend.yaml", "scorer: 'plugged:Own'")
    name, *words = command.split()
    keys = []
    for source in ("units = 1", "units = 2", "units = 1"):
        write("code/plugged.py", source)
        keys.append(Step(find_script(name)).parse(words).key(Fingerprints()))
    assert keys[0] == keys[2] != keys[1]


def test_an_output_that_a_step_did_not_write_is_not_taken_for_new(small):
    recipe(small, ["--work", "work"])
    write("mine/sharded.py", SHARDED.replace("note.write_text(str(value))", ""))
    assert "did not write" in refusal(lambda: recipe(small, ["--work", "work"]))
    assert Path("work/note").read_text() == "1"
