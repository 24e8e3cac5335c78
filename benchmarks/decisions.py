"""Measure a model's calibration on DATA/speech/eval in several conditions, through the public API.

Writes WORK/results.json. Embeddings are cached in WORK; delete it after changing the model or the speech detector.
"""

import argparse
import json
import pickle
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

import sv
from benchmarks.timing import CORES
from sv.files.audio import find_audio
from sv.methods.metrics import Cost, Roc, actual_dcf, cllr
from sv.stages.named_models import DEFAULT_MODEL

RATE = 16000
STRICT_COST = Cost(0.01)
Embeddings = dict[str, sv.Embedding | None]  # None for a recording that raises BadAudio


class Condition(NamedTuple):
    enrollment: str  # the version of the audio on each side
    test: str
    max_gap: float  # the target for Cllr - minCllr
    enrollment_count: int = 1


CONDITIONS = {
    "clean": Condition("clean", "clean", 0.03),
    "2 s of zeros at each end": Condition("zero-padded", "zero-padded", 0.06),
    "15 s of -60 dBFS noise at each end": Condition("noise-padded", "noise-padded", 0.06),
    "telephone band, one side": Condition("clean", "telephone", 0.06),
    "telephone band, both sides": Condition("telephone", "telephone", 0.06),
    "1.5 s, one side": Condition("clean", "short", 0.06),
    "1.5 s, both sides": Condition("short", "short", 0.06),
    "noise at 10 dB, one side": Condition("clean", "noisy", 0.06),
    "noise at 10 dB, both sides": Condition("noisy", "noisy", 0.06),
    "five enrollment recordings": Condition("clean", "clean", 0.06, 5),
}


def make_version(version: str, samples: np.ndarray, noise_paths: list[Path], rng: np.random.Generator) -> np.ndarray:
    """Return a `version` of `samples`, by other code than the simulation that the calibration is fitted on."""
    if version == "zero-padded":
        return np.pad(samples, 2 * RATE)
    if version == "noise-padded":
        return np.pad(samples, 15 * RATE) + rng.normal(0, 1e-3, len(samples) + 30 * RATE)
    if version == "telephone":
        return soxr.resample(soxr.resample(samples, RATE, 8000), 8000, RATE)
    if version == "short":  # The window with the greatest mean amplitude has the fewest pauses.
        window_size, sums = min(len(samples), round(1.5 * RATE)), np.append(0, np.cumsum(np.abs(samples)))
        return samples[np.argmax(sums[window_size:] - sums[:-window_size]) :][:window_size]
    if version == "noisy":
        noise = soundfile.read(noise_paths[rng.integers(len(noise_paths))])[0]
        noise = np.resize(np.roll(noise, -np.abs(noise).argmax()), len(samples))
        return samples + noise * np.sqrt(np.mean(samples**2) / np.mean(noise**2) / 10)
    return samples


def embed_files(model: str, data_directory: Path, work_directory: Path, version: str, names: list[str]) -> Embeddings:
    """Return the embeddings of a `version` of the files `names`, which are relative to `data_directory`."""
    cache_path = work_directory / f"{version}.pickle"
    embeddings = pickle.loads(cache_path.read_bytes()) if cache_path.exists() else {}
    verifier, noise_paths = sv.Verifier(model), find_audio(data_directory / "noise/eval")
    for name in sorted(set(names) - embeddings.keys()):
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        samples = make_version(version, soundfile.read(data_directory / name)[0], noise_paths, rng)
        try:
            embeddings[name] = verifier.embed(samples, rate=RATE)
        except sv.BadAudio:
            embeddings[name] = None
    cache_path.write_bytes(pickle.dumps(embeddings))
    return {name: embeddings[name] for name in names}


def choose_enrollment(first: str, test: str, speaker_files: list[str], count: int) -> list[str]:
    """Return `first` and other files of its speaker: from its own session if possible, and never from the test's."""
    first_session, test_session = first.rpartition("/")[0], test.rpartition("/")[0]
    others = [name for name in speaker_files if name != first and name.rpartition("/")[0] != test_session]
    return [first, *sorted(others, key=lambda name: name.rpartition("/")[0] != first_session)][:count]


def measure_condition(
    verifier: sv.Verifier, condition: Condition, trials: list[tuple[bool, str, str]], versions: dict[str, Embeddings]
) -> dict[str, Any]:
    enrollments, tests = versions[condition.enrollment], versions[condition.test]
    files_by_speaker = defaultdict(list)
    for name in enrollments:
        files_by_speaker[name.rsplit("/", 2)[0]].append(name)
    rows, trial_count = [], 0
    for is_target, first, test in trials:
        if first not in enrollments or test not in tests:
            continue
        names = [first]
        if condition.enrollment_count > 1:
            names = choose_enrollment(
                first, test, files_by_speaker[first.rsplit("/", 2)[0]], condition.enrollment_count
            )
        if len(names) < condition.enrollment_count:
            continue
        trial_count += 1
        embeddings: list[Any] = [*(enrollments[name] for name in names), tests[test]]
        if all(embedding is not None for embedding in embeddings):
            result = verifier.verify(embeddings[:-1], embeddings[-1])
            if result.llr is not None:
                rows.append((is_target, result.llr))
    labels, llrs = map(np.array, zip(*rows, strict=True))
    roc = Roc.of(llrs, labels)
    return {
        "targets": int(labels.sum()),
        "decided": 100 * len(rows) / trial_count,
        "eer": 100 * roc.eer(),
        "cllr": cllr(llrs, labels),
        "min_cllr": roc.min_cllr(),
        "miss": 100 * np.mean(llrs[labels] < 0),
        "false_accept": 100 * np.mean(llrs[~labels] >= 0),
        "act_dcf": actual_dcf(llrs, labels, STRICT_COST),
        "min_dcf": roc.min_dcf(STRICT_COST),
    }


def list_digit_trials(names: list[str]) -> list[tuple[bool, str, str]]:
    """Return all trials between the speakers' first and last recordings of each digit, named SPEAKER/DIGIT_ROUND."""
    recordings = defaultdict(list)
    for name in sorted(names):
        recordings[Path(name).parent, Path(name).name.partition("_")[0]].append(name)
    return [
        (speaker == test_speaker, enrollments[0], tests[-1])
        for (speaker, digit), enrollments in recordings.items()
        for (test_speaker, test_digit), tests in recordings.items()
        if digit == test_digit
    ]


def count_decisions(verifier: sv.Verifier, embeddings: Embeddings) -> int:
    usable = [embedding for embedding in embeddings.values() if embedding is not None]
    return sum(verifier.verify(embedding, embedding).same_speaker is not None for embedding in usable)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=["eval", "dev"], default="eval")
    parser.add_argument("--stride", type=int, default=1, help="use every Nth file, except of the clean speech")
    parser.add_argument("--work", type=Path, default=Path("exp/decisions"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    def list_files(directory: str) -> list[str]:
        return [str(path.relative_to(arguments.data)) for path in find_audio(arguments.data / directory)]

    speech = f"speech/{arguments.split}"
    lines = map(str.split, (arguments.data / speech / "trials").read_text().splitlines())
    trials = [(label == "1", f"{speech}/{first}", f"{speech}/{second}") for label, first, second in lines]
    files = {condition.test: list_files(speech)[:: arguments.stride] for condition in CONDITIONS.values()}
    files |= {"clean": list_files(speech), "digits": list_files("digits")[:: arguments.stride]}
    files["non-speech"] = list_files("noise/eval") + list_files("music")
    verifier = sv.Verifier(arguments.model)
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        embed = partial(embed_files, arguments.model, arguments.data, arguments.work)
        versions = dict(zip(files, pool.map(embed, files, files.values()), strict=True))
    print(
        f"{'condition':<36}targets decided%   EER%   Cllr minCllr    gap   miss%    FA%  DCF(0.01) minDCF", flush=True
    )
    results = []
    for name, condition in CONDITIONS.items():
        row = measure_condition(verifier, condition, trials, versions)
        gap = row["cllr"] - row["min_cllr"]
        print(
            f"{name:<36}{row['targets']:7}{row['decided']:9.1f}{row['eer']:7.2f}{row['cllr']:7.3f}"
            f"{row['min_cllr']:8.3f}{gap:7.3f}{row['miss']:8.2f}{row['false_accept']:7.2f}{row['act_dcf']:11.3f}"
            f"{row['min_dcf']:7.3f}  {'meets' if gap <= condition.max_gap else 'MISSES'} {condition.max_gap}",
            flush=True,
        )
        results.append({"condition": name, **row})
    row = measure_condition(
        verifier, Condition("digits", "digits", np.inf), list_digit_trials(files["digits"]), versions
    )
    print("single digits:", ", ".join(f"{name} {value:.3f}" for name, value in row.items()))
    results.append({"condition": "single digits", **row})
    for name in ("clean", "digits", "non-speech"):
        print(f"{name}: {count_decisions(verifier, versions[name])} of {len(files[name])} files get a decision")
    (arguments.work / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
