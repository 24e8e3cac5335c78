"""Scoring enrolled models straight from the features of the tests, a block at a time, with S-norm by gender."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
import polars as pl
from pydantic import Field

from sv.errors import BadAudio, UserError, some
from sv.files.trials import needed_utterances, read_enrolments, read_trials, write_scores
from sv.methods.backends.protocol import Scorer
from sv.methods.backends.scoring import Normalisation, Trials, normalise, score
from sv.settings import Settings
from sv.stages.frames import Frames
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)

BLOCK, PAIR_BLOCK = 256, 32  # tests, and pairs of vectors, in memory at a time


class CohortSettings(Settings):
    cohort_size: int = Field(300, ge=2, description="the most models, and the most tests, of each gender")
    by_gender: bool = Field(True, description="if spk2gender covers the speakers")


class Embedder(Protocol):
    """One row for each model or test, which the system's scorer understands."""

    def models(self, frames: Frames, enrolments: Sequence[Sequence[str]]) -> np.ndarray: ...

    def tests(self, frames: Frames, keys: Sequence[str]) -> np.ndarray: ...


class Pairs(NamedTuple):
    """Some trials of a few tests."""

    numbers: np.ndarray  # (trials,): their places in the list
    enrol_rows: np.ndarray
    test_rows: np.ndarray
    tests: list[str]


@dataclass(frozen=True)
class Enrolled:
    """Stored features with a trial list, whose models are enrolled on one or more utterances."""

    frames: Frames
    models: dict[str, list[str]]  # those of the trials
    trials: pl.DataFrame

    @classmethod
    def read(cls, folder: Path, lists: Path, training: bool = False, name: str = "trials") -> Self:
        """`lists` holds `trials` and `enrolments`. Training goes on without the utterances that were unusable."""
        frames, path, enrolments = Frames(folder), lists / name, lists / "enrolments"
        if not (path.is_file() and enrolments.is_file()):
            raise UserError(f"{lists} must be a folder with the files trials and enrolments")
        trials, known = read_trials(path), frames.data.utt2spk
        models = read_enrolments(enrolments, trials["enrol"])
        if not training:
            needed_utterances(trials, path, enrolments, known, folder)
            return cls(frames, models, trials)
        if "target" not in trials.columns:
            raise UserError(f"{path}: training needs trials with labels")
        models = {model: kept for model, keys in models.items() if (kept := [key for key in keys if key in known])}
        usable = trials.filter(pl.col("enrol").is_in(list(models)), pl.col("test").is_in(frames.ids))
        if 2 * len(usable) <= len(trials):
            raise UserError(f"{folder} has the utterances of only {len(usable)} of the {len(trials)} trials of {path}")
        if len(usable) < len(trials):
            log.warning(f"leaving out {len(trials) - len(usable)} trials of {path}, for want of their features")
        return cls(frames, models, trials).only(usable)

    def only(self, trials: pl.DataFrame) -> Self:
        return replace(
            self, models={name: self.models[name] for name in trials["enrol"].unique().sort()}, trials=trials
        )

    @property
    def tests(self) -> list[str]:
        return self.trials["test"].unique().sort().to_list()

    @property
    def speakers(self) -> dict[str, str]:
        """Of the models."""
        return {model: self.frames.data.utt2spk[keys[0]] for model, keys in self.models.items()}

    def genders(self) -> pl.Series | None:
        """Of each trial's model, if all are known."""
        known = self.frames.data.tables.get("spk2gender", {})
        if not known.keys() >= set(self.speakers.values()):
            return None
        return self.trials["enrol"].replace_strict({model: known[own].lower() for model, own in self.speakers.items()})

    def blocks(self) -> list[Pairs]:
        """All the trials, by test. `enrol_rows` count through `models`."""
        tests = self.tests
        enrol_rows, test_rows = (
            self.trials[side].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
            for side, names in (("enrol", list(self.models)), ("test", tests))
        )
        order, starts = np.argsort(test_rows, kind="stable"), range(0, len(tests), BLOCK)
        return [
            Pairs(numbers, enrol_rows[numbers], test_rows[numbers] - start, tests[start : start + BLOCK])
            for start, numbers in zip(starts, np.split(order, test_rows[order].searchsorted(starts[1:])), strict=True)
        ]

    def pairs(self, embedder: Embedder) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Blocks of trials: their places in the list, and the rows of both sides."""
        models = embedder.models(self.frames, list(self.models.values()))
        for numbers, enrol_rows, test_rows, keys in self.blocks():
            tests = embedder.tests(self.frames, keys)
            for start in range(0, len(numbers), PAIR_BLOCK):
                part = slice(start, start + PAIR_BLOCK)
                yield numbers[part], models[enrol_rows[part]], tests[test_rows[part]]


def speech(frames: Frames, key: str) -> np.ndarray:
    try:
        return frames.marked(key).speech
    except BadAudio as error:
        raise BadAudio(f"{frames.folder}: {key}: {error}") from None


def read_cohort(paths: Sequence[Path] | None, data: Enrolled) -> Enrolled | None:
    if not paths:
        return None
    if len(paths) != 2:
        raise UserError("--cohort takes two folders: the features, and the one with trials and enrolments")
    cohort = Enrolled.read(paths[0], paths[1], training=True)
    if shared := set(cohort.frames.data.utt2spk.values()) & set(data.frames.data.utt2spk.values()):
        raise UserError(f"speakers are in both the cohort and the evaluation set: {some(sorted(shared))}")
    return cohort


def score_enrolled(
    embedder: Embedder,
    scorer: Scorer,
    data: Enrolled,
    cohort: Enrolled | None,
    out: Path,
    settings: CohortSettings,
    jobs: Jobs,
) -> None:
    scores = np.empty(len(data.trials), np.float32)
    for name, chosen, peers in _by_gender(data, cohort, settings):
        (scratch := jobs.scratch / name).mkdir(exist_ok=True)
        own = data.only(data.trials.filter(chosen))
        scores[chosen] = _score(embedder, scorer, own, peers, settings.cohort_size, replace(jobs, scratch=scratch))
    if not (finite := np.isfinite(scores)).all():
        raise UserError(f"the score of {' '.join(data.trials.row(int(finite.argmin()))[:2])} is not finite")
    write_scores(out, data.trials, scores)


def _by_gender(
    data: Enrolled, cohort: Enrolled | None, settings: CohortSettings
) -> Iterator[tuple[str, np.ndarray, Enrolled | None]]:
    """Each gender's trials, and their cohort."""
    genders, others = data.genders(), cohort.genders() if cohort and settings.by_gender else None
    if genders is None or others is None or not cohort:
        yield "all", np.ones(len(data.trials), bool), cohort
        return
    for gender in genders.unique().sort():
        peers = cohort.only(cohort.trials.filter(others == gender))
        if len(set(peers.speakers.values())) < 2:
            log.warning(f"the cohort has under two speakers of gender {gender}, so all its speakers stand in")
            peers = cohort
        yield gender, (genders == gender).to_numpy(), peers


def _score(
    embedder: Embedder, scorer: Scorer, data: Enrolled, cohort: Enrolled | None, size: int, jobs: Jobs
) -> np.ndarray:
    """Models and tests differ in kind, so Z-norm takes the cohort's tests and T-norm its models."""
    frames, models = data.frames, embedder.models(data.frames, list(data.models.values()))
    counts, rivals = np.ones(len(models), int), None
    if cohort:
        rivals = embedder.models(cohort.frames, _sample(list(cohort.models.values()), size))

    def work(number: int, shard: Sequence[Pairs]) -> list[list[list[float]]]:
        results = []
        for numbers, enrol_rows, test_rows, keys in shard:
            trials = Trials(models, counts, embedder.tests(frames, keys), enrol_rows, test_rows)
            raw = score(scorer, trials)
            normalised = raw if rivals is None else normalise(raw, scorer, trials, rivals, Normalisation(norm="t"))
            results.append([column.tolist() for column in (numbers, enrol_rows, raw, normalised)])
        return results

    scores, enrol_rows = np.empty((2, len(data.trials)), np.float32), np.empty(len(data.trials), int)
    for results in jobs.map(work, data.blocks(), "scores", startup=2):
        for numbers, rows, *both in results:
            scores[:, numbers], enrol_rows[numbers] = both, rows
    if not cohort:
        return scores[0]
    impostors = embedder.tests(cohort.frames, _sample(cohort.tests, size))
    trials = Trials(models, counts, impostors, enrol_rows, enrol_rows[:0])
    return (normalise(scores[0], scorer, trials, impostors, Normalisation(norm="z")) + scores[1]) / 2


def _sample(items: list, size: int) -> list:
    return [items[index] for index in np.sort(np.random.default_rng(0).permutation(len(items))[:size])]
