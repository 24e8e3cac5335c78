"""Peak memory of one pass at the papers' sizes, with few recordings and with more. Writes exp/memory.json."""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from benchmarks.timing import time_and_memory
from sv.files.alignments import encode_posteriors
from sv.files.ark import write_entry
from sv.files.models import write_part
from sv.files.tables import write_table
from sv.methods.mixtures.gmm import Gmm
from sv.stages.ubm import as_arrays

FRAMES, DIM, SENONES, GAUSSIANS = 500, 60, 10_000, 2048
PASSES = {
    "ubm, 2,048 full": ("train-ubm . out --initial ubm diagonal_iterations=0 full_iterations=1", 600),
    "ivector-train, 2,048 full, rank 600": ("train-ivectors . out --ubm ubm rank=600 iterations=1", 750),
    "ivector-train, 10,000 senones, rank 500": (
        "train-ivectors . out --posteriors post.scp rank=500 iterations=1",
        400,
    ),
}


def write_inputs(folder: Path, recordings: int) -> None:
    """Random features and posteriors, and a random UBM."""
    rng = np.random.default_rng(0)
    ubm = Gmm(np.full(GAUSSIANS, 1 / GAUSSIANS), rng.normal(0, 0.3, (GAUSSIANS, DIM)), np.ones((GAUSSIANS, DIM)))
    (folder / "ubm").mkdir()
    write_part(folder / "ubm", "ubm", {}, as_arrays(ubm=ubm.full()))
    features, posteriors, path = {}, {}, folder / "all.ark"
    with path.open("wb") as ark:
        for key in map(str, range(recordings)):
            features[key] = f"{path}:{write_entry(ark, key, rng.standard_normal((FRAMES, DIM), np.float32))}"
            pairs = np.full(4 * FRAMES, 0.25), rng.integers(SENONES, size=4 * FRAMES), 4 * np.arange(FRAMES + 1)
            posteriors[key] = f"{path}:{write_entry(ark, key, encode_posteriors(csr_array(pairs)))}"
    for name, table in {"feats.scp": features, "post.scp": posteriors, "utt2spk": dict.fromkeys(features, "s")}.items():
        write_table(folder / name, table)


def measure(command: str, recordings: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="memory-", dir="exp") as name:
        write_inputs(Path(name).absolute(), recordings)
        return {"recordings": recordings} | time_and_memory(["-m", "sv", *command.split(), "--jobs", "2"], cwd=name)


def main() -> None:
    Path("exp").mkdir(exist_ok=True)
    rows = []
    for job, (command, recordings) in PASSES.items():
        for count in (recordings, 3 * recordings):
            row = measure(command, count)
            rows.append({"job": job, **row})
            print(f"{job}: {count} recordings, {row['seconds']:.0f} s, {row['gigabytes']:.2f} GB", flush=True)
    Path("exp/memory.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
