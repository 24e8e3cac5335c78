"""The default model through sv verify and through Python. It must be in the cache, or its hub must be reachable."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.features import RATE, write_audio
from benchmarks.networks import FILES
from benchmarks.timing import CORES, Row, compare, require_equal, sv
from sv.files.audio import FULL_SCALE, encode_wav
from sv.files.datadir import DataDir
from sv.files.embeddings import read_embeddings
from sv.methods.synthesis import Voice
from sv.stages.named_models import DEFAULT_MODEL, resolve_model

STARTUP_ALLOWANCE = 1.0  # seconds beyond importing torch
EMBED_BATCH_SCRIPT = """
import pathlib, numpy, sv
numpy.save("embeddings.npy", sv.Verifier(device="cpu").embed_batch(sorted(pathlib.Path("wav").iterdir())))
"""


def measure_verify(directory: Path) -> Row:
    """Two files of 5 s. The baseline is the time to import torch plus STARTUP_ALLOWANCE."""
    resolve_model(DEFAULT_MODEL)
    compileall.compile_dir(Path(__file__).parent.parent / "sv", quiet=1)  # as pip has done for torch
    rng = np.random.default_rng(0)
    for name in ("a.wav", "b.wav"):
        (directory / name).write_bytes(encode_wav(Voice(rng).say(5, RATE, rng) * FULL_SCALE, RATE))
    row = compare(
        lambda: sv("verify a.wav b.wav device=cpu", directory), lambda: _run_python("import torch", directory)
    )
    allowed_seconds = row["baseline_seconds"] + STARTUP_ALLOWANCE
    return {"ratio": allowed_seconds / row["seconds"], "seconds": row["seconds"], "baseline_seconds": allowed_seconds}


def measure_embed_batch(directory: Path) -> Row:
    """One hour of mixed lengths. Both sides start Python, load the model and write the embeddings."""
    resolve_model(DEFAULT_MODEL)
    write_audio(directory, FILES, seconds=8)
    _remove_undetected_files(directory)
    row = compare(
        lambda: _run_python(EMBED_BATCH_SCRIPT, directory),
        lambda: sv(f"extract {DEFAULT_MODEL} wav extracted device=cpu --jobs {CORES}", directory),
        reset=lambda: shutil.rmtree(directory / "extracted", ignore_errors=True),
    )
    difference = np.load(directory / "embeddings.npy") - read_embeddings(directory / "extracted").vectors
    return row | require_equal(np.abs(difference).max(), 0)


def _remove_undetected_files(directory: Path) -> None:
    """The speech detector rejects a few synthetic recordings, which both sides would report as errors."""
    sv("screen-data data screened --conf features/fbank80 max_dropped=0.2", directory)
    detected_paths = {Path(utterance.source) for utterance in DataDir.read(directory / "screened").utterances()}
    for path in set((directory / "wav").iterdir()) - detected_paths:
        path.unlink()


def _run_python(code: str, directory: Path) -> None:
    subprocess.run([sys.executable, "-c", code], cwd=directory, check=True)
