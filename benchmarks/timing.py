"""Timing commands, and two sides of a comparison."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CORES = 2
REPEATS = 3

Row = dict[str, float]


def sv(command: str, cwd: Path) -> None:
    done = subprocess.run([sys.executable, "-m", "sv", *command.split()], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"sv {command} failed:\n{done.stderr}")


def time_and_memory(words: list[str], **options: Any) -> Row:
    """Run Python on `words`, with Popen's `options`. The memory is the peak of its largest process."""
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *words], **options).pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(words)} failed")
    return {"seconds": time.perf_counter() - began, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def compare(
    ours: Callable[[], object], baseline: Callable[[], object], reset: Callable[[], object] = lambda: None
) -> Row:
    """The best time of each side, taken in turns. `reset` runs before each round, off the clock."""
    rounds = []
    for _ in range(REPEATS):
        reset()
        rounds.append((seconds(ours), seconds(baseline)))
    return ratio(*map(min, zip(*rounds, strict=True)))


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def ratio(ours: float, baseline: float) -> Row:
    return {"ratio": baseline / ours, "seconds": ours, "baseline_seconds": baseline}


def require_equal(difference: float, tolerance: float) -> Row:
    """A time counts only if both sides gave the same result."""
    if not difference <= tolerance:
        raise RuntimeError(f"the results differ by {difference:g}, more than {tolerance:g}")
    return {"difference": float(difference)}
