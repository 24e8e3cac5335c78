"""Scoring trials with any scorer, and normalising the scores against a cohort."""

from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_info, threadpool_limits

from sv.errors import UserError
from sv.methods.backends.protocol import Scorer
from sv.settings import Settings

DENSE_WASTE = 16  # A whole matrix product pays while it has at most this many cells per trial.
DENSE_CELLS = 1 << 27
TRIAL_BLOCK = 1024
COHORT_BLOCK = 512


class Normalisation(Settings):
    norm: Literal["z", "t", "s", "as"] = Field("as", description="Z-, T-, S- or adaptive S-norm, given a cohort")
    top: int = Field(300, ge=2, description="adaptive S-norm uses each side's highest cohort scores")


class Trials(NamedTuple):
    enrol: np.ndarray  # (models, dim)
    counts: np.ndarray  # (models,): utterances behind each model
    test: np.ndarray  # (tests, dim)
    enrol_rows: np.ndarray  # (trials,)
    test_rows: np.ndarray  # (trials,)


def score(scorer: Scorer, trials: Trials) -> np.ndarray:
    left, right = scorer.factors(trials.enrol, trials.counts, trials.test)
    if len(left) * len(right) <= min(DENSE_CELLS, DENSE_WASTE * len(trials.enrol_rows)):
        return (left @ right.T)[trials.enrol_rows, trials.test_rows]
    scores = np.empty(len(trials.enrol_rows), np.float32)
    for start in range(0, len(scores), TRIAL_BLOCK):
        block = slice(start, start + TRIAL_BLOCK)
        np.vecdot(left[trials.enrol_rows[block]], right[trials.test_rows[block]], out=scores[block])
    return scores


def normalise(
    scores: np.ndarray, scorer: Scorer, trials: Trials, cohort: np.ndarray, settings: Normalisation
) -> np.ndarray:
    """Z-norm standardises by the enrolment's cohort scores, and T-norm by the test's. S-norm averages
    the two; adaptive S-norm keeps only the top scores (Matejka et al., Interspeech 2017, variant 1).
    """
    top = min(settings.top, len(cohort)) if settings.norm == "as" else len(cohort)
    sides = []
    if settings.norm != "t":
        statistics = cohort_statistics(*scorer.factors(trials.enrol, trials.counts, cohort), top)
        sides.append((statistics, trials.enrol_rows))
    if settings.norm != "z":
        # Scores of single utterances are symmetric, so one set on both sides needs one pass.
        if not (sides and trials.test is trials.enrol and trials.counts.max() == 1):
            models, tests = scorer.factors(cohort, np.ones(len(cohort), int), trials.test)
            statistics = cohort_statistics(tests, models, top)
        sides.append((statistics, trials.test_rows))
    if not all((deviation > 1e-6 * np.abs(mean))[rows].all() for (mean, deviation), rows in sides):
        raise UserError("the cohort's scores do not vary; it needs several different speakers")
    return np.mean([(scores - mean[rows]) / deviation[rows] for (mean, deviation), rows in sides], axis=0)


def cohort_statistics(rows: np.ndarray, cohort: np.ndarray, top: int) -> np.ndarray:
    """Mean and standard deviation (2, n) of the `top` highest products of each row with the cohort."""
    statistics = np.empty((2, len(rows)), np.float32)
    threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)

    def work(thread: int) -> None:
        buffer = np.empty((COHORT_BLOCK, len(cohort)), np.float32)
        for start in range(thread * COHORT_BLOCK, len(rows), threads * COHORT_BLOCK):
            block = rows[start : start + COHORT_BLOCK]
            scores = np.matmul(block, cohort.T, out=buffer[: len(block)])
            scores.partition(len(cohort) - top, axis=1)
            best = scores[:, -top:]
            statistics[:, start : start + len(block)] = best.mean(axis=1), best.std(axis=1)

    # Threads over blocks keep every core busy in the selection too, which BLAS's threads would not.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return statistics
