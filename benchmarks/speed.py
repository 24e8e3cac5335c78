"""Time each job beside its baseline on two cores, and write exp/bench.json."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import beamforming, features, gpu, ivectors, networks, scoring, verification
from benchmarks.timing import CORES
from sv.errors import UserError
from sv.methods.networks.hardware import cpu_has_bfloat16

JOBS = {
    "fbank": (features.fbank, 2),
    "mfcc": (features.mfcc, 2),
    "ubm": (ivectors.ubm, 5),
    "ivector-train": (ivectors.ivector_train, 8),
    "ivector-extract": (ivectors.ivector_extract, 8),
    "plda-dense": (scoring.plda_dense, 10),
    "plda-sparse": (scoring.plda_sparse, 4),
    "as-norm": (scoring.as_norm, 6),
    "extract": (networks.extract, 1.5 if cpu_has_bfloat16() else 1),
    "extract-int8": (networks.extract_int8, 3),
    "train": (networks.train, 3),
    "verify": (verification.measure_verify, 1),
    "embed-batch": (verification.measure_embed_batch, 0.9),
    "gev": (beamforming.gev, 50),
    "delay-sum": (beamforming.delay_sum, 300),
    "pairwise": (beamforming.pairwise, 0.9),  # As fast as PLDA, allowing for noise in the worst of three ratios.
}
GPU_JOBS = {"extract-gpu": (gpu.extract, 2), "train-gpu": (gpu.train, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = (GPU_JOBS if torch.cuda.is_available() else {}) | JOBS
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; by default, all")
    chosen = parser.parse_args().jobs or list(jobs)
    if unknown := set(chosen) - jobs.keys():
        parser.error(f"no job called {unknown.pop()} can run here")
    Path("exp").mkdir(exist_ok=True)
    rows = []
    for job in filter(chosen.__contains__, jobs):
        measure, target = jobs[job]
        if job in JOBS:  # The GPU's jobs come first, and have every core.
            threadpool_limits(CORES)
            if sys.platform == "linux":
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
        with tempfile.TemporaryDirectory(prefix="bench-", dir="exp") as folder:
            try:
                row = measure(Path(folder).absolute())
            except UserError as error:  # The default model is not in the cache, and its hub is unreachable.
                print(f"{job:<16}not measured: {error}", flush=True)
                continue
        rows.append({"job": job, "target": target, **row})
        print(
            f"{job:<16}{row['seconds']:6.2f} s against {row['baseline_seconds']:6.2f} s: {row['ratio']:6.2f}x, "
            f"{'meets' if row['ratio'] >= target else 'MISSES'} {target}x",
            flush=True,
        )
        Path("exp/bench.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
