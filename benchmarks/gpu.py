"""ResNet34 on a GPU, against eager PyTorch with autocast. Every core may load data."""

import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import datetime
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import torch

from benchmarks import networks
from benchmarks.timing import Row, ratio, seconds, sv
from sv.runner import cli

BATCH, STEPS = 128, 400
FILES = 18_000  # forty hours


def train(folder: Path) -> Row:
    """From our first checkpoint to the second, so without compiling, but with loading and augmentation."""
    command = f"{networks.prepare_training(folder)} training.steps={2 * STEPS} training.checkpoint_steps={STEPS}"
    logging.getLogger("sv").addHandler(log := BufferingHandler(sys.maxsize))
    with chdir(folder), watching() as samples:
        cli.main([*command.split(), f"training.batch_size={BATCH}"])
    began, ended = (record.created for record in log.buffer if record.getMessage().startswith("step "))
    step = networks.plain_step(BATCH, "cuda")

    def steps(count: int) -> None:
        for _ in range(count):
            step()
        torch.cuda.synchronize()

    steps(10)
    return ratio(ended - began, seconds(lambda: steps(STEPS))) | busy(samples, began, ended)


def extract(folder: Path) -> Row:
    """Our whole command, against the network alone on ready features, one utterance at a time."""
    network, features = networks.prepare_extraction(folder, FILES).cuda(), networks.read_features(folder)
    with watching() as samples:
        began, ours = time.time(), seconds(lambda: sv("extract model data ours", folder))
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        start = time.perf_counter()
        expected = torch.cat([network(torch.from_numpy(one)[None].cuda()) for one in features]).cpu().numpy()
    row = ratio(ours, time.perf_counter() - start) | busy(samples, began, began + ours)
    return row | networks.compare_embeddings(folder, expected, 1e-3)


@contextmanager
def watching() -> Iterator[dict[float, float]]:
    """Yields a table that is filled at the end: the GPU's utilisation in percent, by time."""
    samples: dict[float, float] = {}
    query = ["--id=0", "--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with tempfile.TemporaryFile("w+") as file:
        with subprocess.Popen(["nvidia-smi", *query], stdout=file) as monitor:
            try:
                yield samples
            finally:
                monitor.terminate()
        file.seek(0)
        for stamp, percent in (line.split(", ") for line in file.readlines()[:-1]):
            samples[datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp()] = float(percent)


def busy(samples: dict[float, float], began: float, ended: float) -> Row:
    return {"busy_percent": float(np.mean([percent for at, percent in samples.items() if began <= at <= ended]))}
