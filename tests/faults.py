"""Puts a recipe through kills, full disks, cut arks and moves, and compares its end with an undisturbed run's.

Each run is a process of its own. A fault strikes at the nth file operation of a step, so a seed repeats it.
"""

import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.helpers import recipe

# Forked from a process that has imported these, but started no thread, a run begins at once.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["torch._dynamo", "matplotlib.figure", "pyroomacoustics", "pytest", "sv.runner.wiring", "sv.stages.training"]
)
START = ""  # stands for a step: what a run does before its first
PUBLISHING = 16  # about how many operations end a step
PROGRESS = "shard.", "checkpoint.", "iteration."


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def kill_in_a_write(size):
    signal.signal(signal.SIGXFSZ, kill)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def _run(name, words, work, pipe, targets, count, strike):
    """`strike` comes at operation `count`, from the start of the first step that is among `targets`."""
    gc.freeze()  # A collection would copy every inherited page.
    for stream in (1, 2):
        os.dup2(pipe.fileno(), stream)
    step, left = START, count if START in targets else None

    def watch(event, arguments):
        nonlocal step, left
        writes = event == "open" and arguments[2] & os.O_CREAT and str(arguments[0]).startswith(str(work))
        if not (writes or event in ("os.rename", "os.remove", "os.rmdir")):
            return
        path = Path(arguments[event == "os.rename"])
        if writes and path.is_relative_to(work / "log"):
            step = str(path.relative_to(work / "log").with_suffix(""))
            left = count if left is None and step in targets else left
        if left is not None and (left := left - 1) == -1:
            strike()
        kept = event == "os.rename" and path.name.startswith(PROGRESS)
        os.write(1, f"\0{step}\0{'kept' * kept}\n".encode())

    sys.addaudithook(watch)
    recipe(name, [*words, "--work", work, "--jobs", 1])


@dataclass
class Outcome:
    code: int
    said: str
    operations: Counter  # by step, in their order
    kept: Counter  # shards, iterations and checkpoints, by step


def run(name, words, work, targets=(), count=0, strike=None):
    ours, theirs = FORKS.Pipe(duplex=False)
    process = FORKS.Process(target=_run, args=(name, words, work, theirs, targets, count, strike))
    process.start()
    theirs.close()
    with ours, open(ours.fileno(), closefd=False) as pipe:
        lines = pipe.read().splitlines()
    process.join()
    events = [line.split("\0")[1:] for line in lines if "\0" in line]
    said = "\n".join(line for line in lines if "\0" not in line)
    return Outcome(process.exitcode, said, Counter(s for s, _ in events), Counter(s for s, kept in events if kept))


class Ordeal:
    """Everything happens in `folder`. `met` counts the faults, and `struck` the steps that they ended."""

    def __init__(self, name, words, folder, seed):
        self.run, self.rng, self.folder = partial(run, name, words), random.Random(seed), folder
        self.calm, self.work, self.former = folder / "calm", folder / "work.0", []
        self.expected = self.run(self.calm)
        assert self.expected.code == 0, self.expected.said
        self.steps = list(self.expected.operations)
        self.met, self.struck, self.kept = Counter(), Counter(), Counter()
        self.times, self.damaged = {}, set()

    def undergo(self, rounds):
        """Up to `rounds` steps get a fault each, and so does the recovery from the moves and cuts between them."""
        mishaps = _shuffled_cycle(self.rng, [self.cut_an_ark, self.move, self.copy, None, None])
        faults = _shuffled_cycle(self.rng, [kill, kill, kill_in_a_write, fill_disk])
        for place in sorted(self.rng.sample(range(1, len(self.steps)), min(rounds, len(self.steps) - 1))):
            self.strike(self.steps[place], next(faults))
            if (mishap := next(mishaps)) and (affected := mishap()) is not None:
                self.strike(affected, next(faults))
        self.finish()

    def strike(self, step, fault):
        """Half the faults come near the end of the step, where its output is published."""
        total = 2 * len(list(self.work.rglob("*.scp"))) + 2 if step == START else self.expected.operations[step]
        count = self.rng.randrange(self.rng.choice([0, max(0, total - PUBLISHING)]), total)
        size = int(2 ** self.rng.uniform(0, 14))
        outcome = self._note(self.run(self.work, self.steps[self.steps.index(step) :], count, partial(fault, size)))
        if not outcome.code:  # What was left of the recipe ended first.
            return
        if fault is fill_disk:
            assert outcome.said.count("error") == 1 and "make room" in outcome.said.splitlines()[-1], outcome.said
        else:
            assert outcome.code == -signal.SIGKILL, outcome.said
        self.met[fault.__name__] += 1
        self.struck[[START, *outcome.operations][-1]] += 1

    def cut_an_ark(self):
        """A published one, or that of a finished shard. Returns the step that must make it again."""
        if not (arks := sorted(self.work.rglob("*.ark"))):
            return None
        ark = self.rng.choice(arks)
        os.truncate(ark, self.rng.randrange(ark.stat().st_size or 1))
        home = str(ark.parent.relative_to(self.work))
        if ".partial" in home:
            above, _, name = home.partition(".partial")[0].rpartition("/.")
            home = above if above in self.steps else f"{above}/{name}"
        self.damaged.add(home)
        self.met["cut"] += 1
        return home

    def move(self, how=os.rename):
        """A copy's original is there for a while, and then deleted."""
        for old in self.former:
            shutil.rmtree(old, ignore_errors=True)
        self.former.append(self.work)
        self.work = self.folder / f"work.{len(self.former)}"
        how(self.former[-1], self.work)
        self.met[how.__name__] += 1
        return START

    def copy(self):
        return self.move(shutil.copytree)

    def finish(self):
        outcome = self._note(self.run(self.work))
        assert outcome.code == 0, outcome.said
        assert _files(self.work).keys() == _files(self.calm).keys()
        scores = [name for name in _files(self.calm) if name.startswith("scores/")]
        for name in (*scores, "results.json"):
            assert (self.work / name).read_bytes() == (self.calm / name).read_bytes(), name
        for name in _files(self.work):
            stale = [old for old in self.former if b"%s/" % bytes(old) in (self.work / name).read_bytes()]
            assert not stale or name.startswith(("log/", ".state/digests")), name
        redone = (self.kept - self.expected.kept).keys() - self.damaged
        assert scores and not redone, "finished shards, iterations or checkpoints were made again"

    def _note(self, outcome):
        """An output that was once in place is never written again, unless its ark was cut."""
        assert "Traceback" not in outcome.said, outcome.said
        self.kept += outcome.kept
        for name, time in _files(self.work).items():
            own = "/" in name and not name.startswith((".", "log/")) and "/." not in name and name[-4:] != ".scp"
            if own and str(Path(name).parent) not in self.damaged:
                assert self.times.setdefault(name, time) == time, f"{name} was made again"
        return outcome


def _files(work):
    return {str(path.relative_to(work)): path.stat().st_mtime_ns for path in work.rglob("*") if path.is_file()}


def _shuffled_cycle(rng, items):
    while True:
        yield from rng.sample(items, len(items))
