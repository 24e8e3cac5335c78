"""EM that resumes from its last finished iteration, and sums its statistics across jobs."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from sv.files.models import Arrays
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)


def summed(gather: Callable[[range], Sequence[Any]], count: int, jobs: Jobs) -> Sequence[Any]:
    """`gather(range(count))` for statistics that add up. On a cluster each job takes a part of the range."""
    if not jobs.array:
        return gather(range(count))
    size, scratch = min(jobs.array.size, count), jobs.scratch
    parts = [range(number, count, size) for number in range(size)]
    jobs.array.run(lambda part: np.savez(scratch / f"sums.{part.start}.npz", *gather(part)), parts)

    def take(part: range) -> list[np.ndarray]:
        with np.load(path := scratch / f"sums.{part.start}.npz") as file:
            arrays = list(file.values())
        path.unlink()
        return arrays

    totals = take(parts[0])
    for part in parts[1:]:
        for total, own in zip(totals, take(part), strict=True):
            total += own
    return totals


def can_resume(checkpoint: Path) -> bool:
    try:
        with safe_open(checkpoint, "np"):
            return True
    except FileNotFoundError:
        return False
    except SafetensorError:
        log.warning(f"{checkpoint} is damaged; starting afresh")
        return False


def iterate(
    start: Callable[[], Arrays],
    improve: Callable[[int, Arrays], tuple[Arrays, float]],
    count: int,
    out: Path,
    jobs: Jobs,
) -> Arrays:
    """Returns the last state. OUT/objectives.json lists each iteration's log-likelihood per frame."""
    checkpoint = jobs.scratch / "iteration.safetensors"
    objectives: list[float] = []

    def keep(state: Arrays) -> Arrays:
        state = {name: np.ascontiguousarray(array) for name, array in state.items()}
        if len(objectives) < count:
            _save(checkpoint, state, {"objectives": json.dumps(objectives)})
        return state

    if can_resume(checkpoint):
        with safe_open(checkpoint, "np") as file:
            state, objectives = load_file(checkpoint), json.loads(file.metadata()["objectives"])
        log.info(f"resuming after iteration {len(objectives)}")
    else:
        state = keep(start())
    while len(objectives) < count:
        state, objective = improve(len(objectives), state)
        objectives.append(float(objective))
        state = keep(state)
        log.info(f"iteration {len(objectives)}/{count}: log-likelihood {objective:.4f} per frame")
    (out / "objectives.json").write_text(json.dumps(objectives))
    return state


def in_passes(passes: Sequence[Callable[[Arrays], Arrays]], jobs: Jobs) -> Arrays:
    """For work that has no objective. Each pass gets the arrays so far, and returns those that it adds or changes."""
    checkpoint, done = jobs.scratch / "iteration.safetensors", 0
    state: Arrays = {}
    if can_resume(checkpoint):
        with safe_open(checkpoint, "np") as file:
            state, done = load_file(checkpoint), int(file.metadata()["passes"])
        log.info(f"resuming after pass {done}")
    for number, work in enumerate(passes[done:], done + 1):
        state |= {name: np.ascontiguousarray(array) for name, array in work(state).items()}
        _save(checkpoint, state, {"passes": str(number)})
        log.info(f"pass {number}/{len(passes)}")
    return state


def _save(checkpoint: Path, state: Arrays, metadata: dict[str, str]) -> None:
    draft = checkpoint.with_name("draft")
    try:
        save_file(state, draft, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot write {checkpoint}: {error}") from None
    with draft.open("rb") as file:
        os.fsync(file.fileno())  # Else a power cut could cost this checkpoint and the last.
    draft.replace(checkpoint)
