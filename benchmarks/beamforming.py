"""The beamformers against real time, and the pairwise back ends against PLDA."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

from benchmarks.scoring import _embed
from benchmarks.timing import REPEATS, Row, compare, sv
from sv.files.datadir import DataDir
from sv.files.utterances import Utterance
from sv.methods.beamforming.mixing import below, images
from sv.methods.rooms import simulate_array
from sv.methods.synthesis import Voice, noise

RATE, SECONDS, ROOMS = 16000, 15, 4  # VOiCES' recordings last about 15 s.


def delay_sum(folder: Path) -> Row:
    return _against_real_time(folder, 240, "")


def gev(folder: Path) -> Row:
    """With the full-size mask network. Its weights do not affect the time, so one step of training will do."""
    sv("simulate-arrays rooms count=1", folder)
    soundfile.write(folder / "sound.wav", 0.1 * noise(SECONDS * RATE, np.random.default_rng(0)), RATE)
    DataDir.of([Utterance("sound", "none", str(folder / "sound.wav"))]).write(folder / "sound")
    sv("pack-audio sound packed", folder)
    training = "--conf masks/blstm training.steps=1 training.batch_size=1"
    sv(f"train-masks packed masks --rooms rooms --noise packed {training}", folder)
    return _against_real_time(folder, 120, "--model masks method=gev device=cpu")


def pairwise(folder: Path) -> Row:
    """The slowest of the three, on plda-dense's trials."""
    enrol, test = _embed(folder / "enrol", 256, 0), _embed(folder / "test", 15_648, 1000)
    enrol.to_frame("a").join(test.to_frame("b"), how="cross").write_csv(
        folder / "trials", separator=" ", include_header=False
    )
    speakers = pl.DataFrame({"id": test, "speaker": np.arange(len(test)) // 20})
    speakers.write_csv(folder / "test/utt2spk", separator=" ", include_header=False)
    for scorer in ("plda", "gb", "dplda", "nplda"):
        sv(f"train-backend test {scorer} scorer={scorer} pairs.steps=5 pairs.count=20000", folder)
    command = "score trials enrol/embeddings.scp test/embeddings.scp scores --backend"
    rows = [
        compare(partial(sv, f"{command} {scorer}", folder), partial(sv, f"{command} plda", folder))
        for scorer in ("gb", "dplda", "nplda")
    ]
    return min(rows, key=lambda row: row["ratio"])


def _against_real_time(folder: Path, count: int, options: str) -> Row:
    """Four-channel files of a synthetic talker and a noise in simulated rooms."""
    rng = np.random.default_rng(0)
    for number in range(ROOMS):
        room = simulate_array(2, 4, RATE, rng)
        speech = images(Voice(rng).say(SECONDS, RATE, rng)[None], room[:1])
        mixture = speech + below(speech, images(noise(SECONDS * RATE, rng)[None], room[1:]), 10)
        soundfile.write(folder / f"{number}.wav", 0.5 * mixture.T / np.abs(mixture).max(), RATE)
    DataDir.of(Utterance(f"u{n}", "none", str(folder / f"u{n}.wav")) for n in range(count)).write(folder / "data")
    for number in range(count):  # Under their own names, so that each is decoded.
        (folder / f"u{number}.wav").hardlink_to(folder / f"{number % ROOMS}.wav")
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        sv(f"beamform data out {options}", folder)
        times.append(time.perf_counter() - began)
    return {"ratio": count * SECONDS / min(times), "seconds": min(times), "baseline_seconds": count * SECONDS}
