"""Recipes on a real Slurm."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT, TINY_IVECTORS, recipe, refusal, scores, tiny, write
from tests.slurm import ask, until

ONE_CPU = ["--conf", "cluster/slurm-cpu", "cluster.resources.cpus=1"]
# A step whose shards wait for a file, so that a test can act while they run.
WAITING = """
import os, submitit, time
from pathlib import Path
from sv.errors import UserError
from sv.runner.step import Jobs, OutputDir

def main(out: OutputDir, jobs: Jobs) -> None:
    def work(number, shard):
        Path(f"started.{number}").write_text(submitit.JobEnvironment().job_id)
        while not Path("go").exists():
            time.sleep(0.05)
        if Path("go").read_text() == "mistake":
            raise UserError("a mistake of the user's")
        if Path("go").read_text() == "crash":
            os._exit(1)
        return sum(shard)

    (out / "sum").write_text(str(sum(jobs.map(work, [3, 4], "sum"))))
"""
RECIPE = """
from sv.runner.recipe import run_recipe
from sv.settings import Settings

def stages(run, conf: Settings):
    run.stage(1, "wait")
    run("waiting", run.work / "out")

run_recipe(stages)
"""


@pytest.fixture
def waiting(slurm):
    write("mine/waiting.py", WAITING)
    write("mine/run.py", RECIPE)
    write("mine/conf.yaml", "cluster: {kind: slurm, retries: 1, resources: {cpus: 1}, steps: {waiting: {jobs: 2}}}")
    started = []

    def start(*words):
        command = [sys.executable, "mine/run.py", "--work", "my work", *words]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stderr.close()
    ask("scancel", "--me")


def both_started():
    return until(lambda: all(Path(f"started.{n}").exists() and Path(f"started.{n}").read_text() for n in (1, 2)))


def test_a_recipe_gives_the_local_scores_though_a_job_is_killed(slurm, corpus):
    words = [f"corpus.train={corpus}/speech", "corpus.held_out.share=0.3", *tiny("xvector"), "--jobs", "1"]
    words += ["systems.xvector-plda=null", "systems.ivector.extractor=ivector", "systems.ivector.augment_backend=false"]
    words += [f"ivectors.ivector.{word}" for word in (*TINY_IVECTORS, "ubm.diagonal_iterations=1")]
    words += ["ivectors.ivector.training.iterations=1", "ivectors.ivector.ubm.full_iterations=0"]
    recipe("starter", ["--work", "local", *words])
    words += [f"cluster.steps.{name}.jobs=2" for name in ("pack-audio", "train-ubm", "train-ivectors", "extract")]
    words += [f"cluster.steps.{name}=null" for name in ("make-features", "simulate-rooms", "screen-data")]
    command = [sys.executable, ROOT / "recipes/starter/run.py", "--work", "work", *ONE_CPU, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        until(lambda: process.poll() is not None or list(Path("work/models").glob(".xvector.*/*/*/checkpoint.*")))
        ask("scancel", "--me", "--signal=KILL")
        said = process.communicate()[1]
    assert not process.returncode and "is tried again" in said, said
    assert "resuming from step" in Path("work/log/models/xvector.log").read_text()
    assert Path("work/scores/xvector-cosine/eval").read_text() == Path("local/scores/xvector-cosine/eval").read_text()
    np.testing.assert_allclose(scores("work/scores/ivector/eval"), scores("local/scores/ivector/eval"), 1e-3, 1e-2)
    assert len(list(Path("work/log/audio/train.jobs").glob("*_[01]_0_log.out"))) == 2
    assert len(list(Path("work/log/models/ivector.ubm.jobs").glob("*_log.out"))) == 2


def test_ctrl_c_cancels_the_jobs(waiting):
    process = waiting()
    both_started()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and ask("squeue", "--noheader") == ""


def test_the_jobs_of_a_killed_run_are_cancelled_by_the_next(waiting):
    first = waiting()
    both_started()
    first.kill()
    old = Path("started.1").read_text()
    second = waiting()
    until(lambda: Path("started.1").read_text() not in (old, ""))
    assert old not in ask("squeue", "--noheader", "--format=%i").split()
    write("go", "")
    assert second.wait(60) == 0 and Path("my work/out/sum").read_text() == "7"


def test_a_pre_empted_job_is_requeued(waiting):
    process = waiting()
    both_started()
    job = Path("started.1").read_text()
    Path("started.1").unlink()
    ask("scancel", "--signal=USR2", job)
    until(lambda: ask("squeue", "--noheader", "--states=PENDING"))
    write("go", "")
    assert process.wait(120) == 0 and Path("started.1").read_text() == job


def test_a_job_that_slurm_ends_is_submitted_again_from_inside_an_allocation(waiting, monkeypatch):
    for name, value in {"SLURM_MEM_PER_CPU": "1", "SLURM_MEM_PER_NODE": "1", "SQUEUE_PARTITION": "other"}.items():
        monkeypatch.setenv(name, value)
    process = waiting()
    both_started()
    monkeypatch.delenv("SQUEUE_PARTITION")
    ask("scancel", old := Path("started.1").read_text())
    until(lambda: "JobState=CANCELLED" in ask("scontrol", "show", "job", old))
    write("go", "")
    assert process.wait(60) == 0 and Path("started.1").read_text() != old and Path("my work/out/sum").read_text() == "7"


@pytest.mark.parametrize(
    ("fault", "message", "logs"), [("mistake", "a mistake of the user's", 2), ("crash", "see ", 4)]
)
def test_a_crash_is_retried_and_a_mistake_is_not(waiting, fault, message, logs):
    write("go", fault)
    last = waiting().communicate()[1].splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert len(list(Path("my work/log/out.jobs").glob("*_log.out"))) == logs


def test_wrong_resources_are_refused_before_any_step(slurm, corpus):
    for message, word in {
        "partition": "cluster.resources.partition=nowhere",
        "did you mean extract?": "cluster.steps.extrakt.jobs=2",
        "cannot be split": "cluster.steps.train-extractor.jobs=2",
        "nodes and ranks are for": "cluster.steps.extract.nodes=2",
    }.items():
        assert message in refusal(
            lambda word=word: recipe("starter", [f"corpus.train={corpus}/speech", *ONE_CPU, word])
        )
    assert not Path("exp/starter/data").exists()
