"""PLDA scoring against Kaldi, and AS-norm against a full sort."""

import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import kaldi
from benchmarks.timing import Row, compare, require_equal, sv
from sv.files.embeddings import write_embeddings
from sv.files.kaldi_models import write_plda
from sv.files.trials import read_scores
from sv.methods.backends.cosine import Cosine
from sv.methods.backends.scoring import Normalisation, Trials, normalise, score

UTTERANCES, TRIALS = 145_000, 580_000  # as in VoxCeleb1-E


def plda_dense(folder: Path) -> Row:
    enrol, test = _embed(folder / "enrol", 256, 0), _embed(folder / "test", 15_648, 1000)
    return _plda(folder, enrol.to_frame("enrol").join(test.to_frame("test"), how="cross"), "test")


def plda_sparse(folder: Path) -> Row:
    ids, rng = _embed(folder / "enrol", UTTERANCES, 0), np.random.default_rng(1)
    enrol, test = np.arange(TRIALS) * UTTERANCES // TRIALS, rng.integers(UTTERANCES, size=TRIALS)
    return _plda(folder, pl.DataFrame({"enrol": ids[enrol], "test": ids[test]}), "enrol")


def as_norm(folder: Path) -> Row:
    rng = np.random.default_rng(0)
    vectors, cohort = (rng.standard_normal((count, 256), np.float32) for count in (UTTERANCES, 5994))
    enrol, test = rng.integers(UTTERANCES, size=(2, TRIALS))
    trials = Trials(vectors, np.ones(UTTERANCES, int), vectors, enrol, test)
    raw, results = score(Cosine(), trials), {}

    def ours() -> None:
        results["ours"] = normalise(raw, Cosine(), trials, cohort, Normalisation(norm="as", top=300))

    def full_sort() -> None:
        left, right = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, cohort))
        best = np.sort(left @ right.T, axis=1)[:, ::-1][:, :300]
        mean, deviation = best.mean(axis=1), best.std(axis=1)
        results["baseline"] = ((raw - mean[enrol]) / deviation[enrol] + (raw - mean[test]) / deviation[test]) / 2

    row = compare(ours, full_sort)
    tracemalloc.start()
    ours()
    gigabytes = (tracemalloc.get_traced_memory()[1] + vectors.nbytes + cohort.nbytes) / 1e9
    tracemalloc.stop()
    if gigabytes >= 1:
        raise RuntimeError(f"AS-norm took {gigabytes:.2f} GB, and the limit is 1 GB")
    return row | {"gigabytes": gigabytes} | require_equal(np.abs(results["ours"] - results["baseline"]).max(), 1e-3)


def _embed(folder: Path, count: int, first_speaker: int) -> pl.Series:
    """Random 128-d embeddings, with ids as long as VoxCeleb's."""
    ids = [f"id{10000 + first_speaker + n // 120}/{n // 8:011}/{n % 8:05}.wav" for n in range(count)]
    folder.mkdir()
    write_embeddings(folder, ids, np.random.default_rng(count).standard_normal((count, 128), np.float32))
    return pl.Series(ids)


def _plda(folder: Path, pairs: pl.DataFrame, test: str) -> Row:
    rng = np.random.default_rng(0)
    basis, psi = np.linalg.qr(rng.standard_normal((128, 128)))[0], np.geomspace(10, 0.1, 128)
    write_plda(folder / "plda", rng.normal(0, 0.1, 128), basis, psi)
    pairs.write_csv(folder / "trials", separator=" ", include_header=False)

    def reset() -> None:
        for path in folder.glob("*.txt"):
            path.unlink()

    row = compare(
        lambda: sv(f"score trials enrol/embeddings.scp {test}/embeddings.scp ours.txt --backend plda", folder),
        lambda: kaldi.run(
            f"ivector-plda-scoring plda ark:enrol/embeddings.ark ark:{test}/embeddings.ark trials kaldi.txt", cwd=folder
        ),
        reset,
    )
    ours, theirs = (read_scores(folder / name)["score"].to_numpy() for name in ("ours.txt", "kaldi.txt"))
    return row | require_equal(np.abs(ours - theirs).max(), 2e-3)  # Kaldi prints six digits.
