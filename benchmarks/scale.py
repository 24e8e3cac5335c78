"""Time and peak memory at VoxCeleb2's size and at a tenth of it, on synthetic input. Writes exp/scale.json."""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from copy import copy
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.timing import time_and_memory
from sv.files.ark import write_entry
from sv.files.config import BUNDLED
from sv.files.tables import write_table
from sv.runner.call import Call
from sv.runner.cluster import Launcher
from sv.runner.recipe import run_recipe
from sv.runner.scripts import load_script
from sv.stages.jobs import SHARD_SIZE

SPEAKERS, SESSIONS, FILES = 5994, 23, 8  # 1.1M utterances
DIM, TRIALS, TESTED = 512, 40_000_000, 145_000
STARTER = BUNDLED / "recipes/starter/run.py"
SCRIPTS = {"RECIPE": STARTER, "LOADERS": Path(__file__).with_name("loaders.py")}
WORDS = ["--work", "work", "corpus.train=train", "corpus.eval=eval"]
RESULT = {"system": "none", "trials": "none", "eer": 0, "min_dcf": {}, "act_dcf": {"": 0}, "cllr": 0, "min_cllr": 0}
JOBS = {
    "validate": "-m sv validate-data work/data/train",
    "up-to-date": " ".join(["RECIPE", *WORDS]),
    "each-loader": "LOADERS work/data/train/utt2spk",
    "lda-plda": "-m sv train-backend training plda --conf backends/plda lda_dim=200",
    "score": "-m sv score trials tested tested scores --backend plda --cohort cohort",
    "evaluate": "-m sv evaluate trials scores",
    "evaluate-unordered": "-m sv evaluate shuffled scores",
    "evaluate-intervals": "-m sv evaluate trials scores --utt2spk tested/utt2spk draws=100",
}


def utterances(speakers: int, first: int = 0) -> list[str]:
    numbers = range(first, first + speakers)
    return [f"id{n:05}/video{s:06}/{f:05}.m4a" for n in numbers for s in range(SESSIONS) for f in range(FILES)]


def write_shards(folder: Path, table: str, ids: list[str], vectors: Iterator[np.ndarray]) -> None:
    folder.mkdir(exist_ok=True)
    index: dict[str, str] = {}
    for start in range(0, len(ids), SHARD_SIZE):
        with (path := folder.absolute() / f"{table}.{start}.ark").open("wb") as ark:
            index |= {key: f"{path}:{write_entry(ark, key, next(vectors))}" for key in ids[start : start + SHARD_SIZE]}
    write_table(folder / f"{table}.scp", index)
    write_table(folder / "utt2spk", {key: key[:7] for key in ids})


def write_work_folder(speakers: int) -> None:
    """The starter recipe on empty files. Past make-data, stand-ins write indexes of the true length."""
    ids = utterances(speakers)
    for root, names in (("train", ids), ("eval", utterances(2, speakers))):
        for name in names[::FILES]:
            Path(root, name).parent.mkdir(parents=True)
        for name in names:
            os.mknod(f"{root}/{name}")

    def stand_in(**arguments: Any) -> None:
        for out in (path for path in arguments.values() if isinstance(path, Path) and path.parent.name == "draft"):
            if not out.is_dir():
                out.write_text(json.dumps([RESULT]))
            elif out.name.startswith("train"):
                write_shards(out, "feats", ids, iter(np.zeros((len(ids), 1), np.float32)))
            else:
                for name in ("embeddings.scp", "utt2spk"):
                    (out / name).touch()

    def run(launcher: Launcher, call: Call, command: str, key: str) -> None:
        step = copy(call.step)
        step.main = step.main if step.name == "make-data" else stand_in
        launcher.work.execute(Call(step, call.arguments), key)

    with patch.object(Launcher, "run", run):
        run_recipe(load_script(STARTER)["stages"], WORDS)


def write_embeddings_and_trials(speakers: int) -> None:
    rng, share = np.random.default_rng(0), speakers / SPEAKERS

    def draw(count: int, each: int = SESSIONS * FILES) -> Iterator[np.ndarray]:
        for centre in rng.standard_normal((count, DIM), np.float32):
            yield from 0.3 * centre + rng.standard_normal((each, DIM), np.float32)

    tested = utterances(round(share * TESTED / SESSIONS / FILES), speakers)
    write_shards(Path("training"), "embeddings", utterances(speakers), draw(speakers))
    write_shards(Path("tested"), "embeddings", tested, draw(len(tested)))
    write_shards(Path("cohort"), "embeddings", [f"id{n:05}" for n in range(SPEAKERS)], draw(SPEAKERS, 1))
    names, (enrol, test) = pl.Series(tested), rng.integers(len(tested), size=(2, int(share * TRIALS)), dtype=np.int32)
    same = enrol // (SESSIONS * FILES) == test // (SESSIONS * FILES)
    trials = pl.DataFrame([pl.Series("label", same, pl.UInt8), names[enrol].alias("a"), names[test].alias("b")])
    trials.write_csv("trials", separator=" ", include_header=False)
    trials.reverse().write_csv("shuffled", separator=" ", include_header=False)


def measure(command: str) -> dict[str, float]:
    with Path("log").open("w") as log:
        row = time_and_memory([str(SCRIPTS.get(word, word)) for word in command.split()], stdout=log, stderr=log)
    if re.search(r"(?m)^  \S+: (?!up to date)", said := Path("log").read_text()):
        raise RuntimeError(f"{command} had work to do:\n{said}")
    return row | {"gigabytes": float(said.split()[-1])} if command.startswith("LOADERS") else row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=float, nargs="*", default=[0.1, 1], help="as shares of VoxCeleb2")
    Path("exp").mkdir(exist_ok=True)
    rows = []
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory(prefix="scale-", dir="exp") as folder, chdir(folder):
            with ProcessPoolExecutor(2, get_context("fork")) as pool:  # A child's peak memory would start from ours.
                writers = (write_work_folder, write_embeddings_and_trials)
                for written in [pool.submit(write, round(size * SPEAKERS)) for write in writers]:
                    written.result()
            for job, command in JOBS.items():
                rows.append({"job": job, "size": size, **(row := measure(command))})
                print(f"{job:<20}{size:4g}x {row['seconds']:7.1f} s {row['gigabytes']:6.2f} GB", flush=True)
    Path("exp/scale.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
