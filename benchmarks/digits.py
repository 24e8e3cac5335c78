"""Time and peak memory of the rsr2015 recipe at the size of part III, on synthetic features. Writes exp/digits.json."""

import json
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.replicas.rsr2015 import FIRST, write_keys
from benchmarks.timing import time_and_memory
from sv.files.config import BUNDLED
from sv.stages.prompted import GENDERS, SETS
from sv.stages.workers import available_cores

SPEAKERS = {"m": (50, 50, 57), "f": (47, 47, 49)}
PHASES = {"data and features": (1, 2), "training and scoring": (3, 8), "evaluation": (9, 9)}


def write_corpus(root: Path) -> None:
    """The keys and file names of the corpus. All the names lead to one short recording."""
    root.mkdir()
    soundfile.write(root / "any.sph", np.random.default_rng(0).normal(0, 0.1, 16000), 16000, "PCM_16", format="NIST")
    for gender, spelt in GENDERS.items():
        for name, first, count in zip(SETS, FIRST[gender], SPEAKERS[gender], strict=True):
            speakers = [f"{gender}{number:03}" for number in range(first, first + count)]
            for speaker in speakers:
                (folder := root / "sph" / spelt / speaker).mkdir(parents=True)
                for session, phrase in product(range(1, 10), range(61, 74)):
                    (folder / f"{speaker}_{session:02}_{phrase:03}.sph").symlink_to(root / "any.sph")
            if name != "background":
                write_keys(root / "key/part3", name, gender, speakers, np.random.default_rng(0), replays=1)


def main() -> None:
    Path("exp").mkdir(exist_ok=True)
    rows, jobs = [], min(2, available_cores())
    with tempfile.TemporaryDirectory(prefix="digits-", dir="exp") as name:
        folder = Path(name).absolute()
        write_corpus(folder / "corpus")
        shutil.copytree(BUNDLED / "recipes/rsr2015", folder / "recipe")
        shutil.copy(Path(__file__).with_name("digit_features.py"), folder / "recipe/make-features.py")
        for phase, (first, last) in PHASES.items():
            words = f"--work work --jobs {jobs} --stage {first} --stop-stage {last} corpus.rsr2015=corpus".split()
            row = time_and_memory(["recipe/run.py", *words], cwd=folder)
            rows.append({"phase": phase, "jobs": jobs, **row})
            print(f"{phase}: {row['seconds']:.0f} s, {row['gigabytes']:.2f} GB with --jobs {jobs}", flush=True)
    Path("exp/digits.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
