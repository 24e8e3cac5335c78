"""Twenty hours of WAV to ark, against two Kaldi jobs."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks import kaldi
from benchmarks.timing import CORES, Row, compare, require_equal, sv
from sv.files.ark import load_array
from sv.files.audio import FULL_SCALE, encode_wav
from sv.files.datadir import DataDir
from sv.files.tables import read_table, write_table
from sv.files.utterances import Utterance
from sv.methods.synthesis import Voice

RATE = 16000
MFCC = "--num-mel-bins=30 --num-ceps=24 --high-freq=7600 --snip-edges=false"
VAD = "--vad-energy-threshold=5.5 --vad-energy-mean-scale=0.5 --vad-proportion-threshold=0.12 --vad-frames-context=2"


def fbank(folder: Path) -> Row:
    options = "--dither=0 --num-mel-bins=80 --window-type=hamming"
    return _compare(folder, "features/fbank80", f"compute-fbank-feats {options} scp:wav.JOB.scp OUT")


def mfcc(folder: Path) -> Row:
    """The steps of Kaldi's i-vector recipe."""
    return _compare(
        folder,
        "features/mfcc24-deltas",
        f"compute-mfcc-feats --dither=0 {MFCC} scp:wav.JOB.scp ark:kaldi/raw.JOB.ark"
        f" && compute-vad {VAD} ark:kaldi/raw.JOB.ark ark:kaldi/vad.JOB.ark"
        " && add-deltas --delta-window=3 ark:kaldi/raw.JOB.ark ark:-"
        " | apply-cmvn-sliding --center=true --cmn-window=300 ark:- ark:-"
        " | select-voiced-frames ark:- ark,s,cs:kaldi/vad.JOB.ark OUT",
    )


def write_audio(folder: Path, files: int, seconds: float) -> None:
    """Files of a quarter to 1.75 times `seconds`, cut from ten minutes of synthetic speech."""
    rng = np.random.default_rng(0)
    speech = np.concatenate([Voice(rng).say(10, RATE, rng) for _ in range(60)]) * FULL_SCALE
    (folder / "wav").mkdir()
    utterances = []
    for number, length in enumerate((rng.uniform(0.25, 1.75, files) * seconds * RATE).astype(int)):
        start, path = rng.integers(len(speech) - length), folder / f"wav/{number:05}.wav"
        path.write_bytes(encode_wav(speech[start : start + length], RATE))
        utterances.append(Utterance(path.stem, path.stem, str(path)))
    DataDir.of(utterances).write(folder / "data")
    for job in range(CORES):
        write_table(folder / f"wav.{job}.scp", {u.id: u.source for u in utterances[job::CORES]})


def _compare(folder: Path, conf: str, pipeline: str) -> Row:
    def reset() -> None:
        for name in ("ours", "kaldi"):
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / "kaldi").mkdir()

    write_audio(folder, files=9000, seconds=8)
    pipeline = pipeline.replace("OUT", "ark,scp:kaldi/feats.JOB.ark,kaldi/feats.JOB.scp")
    row = compare(
        lambda: sv(f"make-features data ours --conf {conf} --jobs {CORES}", folder),
        lambda: kaldi.run(*(pipeline.replace("JOB", str(job)) for job in range(CORES)), cwd=folder),
        reset,
    )
    ours, theirs = read_table(folder / "ours/feats.scp"), read_table(folder / "kaldi/feats.0.scp")
    errors = [
        np.abs(load_array(ours[key], folder) - load_array(theirs[key], folder / "kaldi")).ravel()
        for key in list(theirs)[::50]
    ]
    # A few near-empty bins hold little but rounding noise.
    return row | require_equal(np.quantile(np.concatenate(errors), 0.99), 1e-3)
