"""Trial and score lists, with the label or score first (VoxCeleb) or last (Kaldi)."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import NoReturn

import numpy as np
import polars as pl

from sv.errors import UserError
from sv.files.columns import LINE, read_columns
from sv.files.headers import ENROL_HEADING, TEST_HEADING, TRIAL_HEADING
from sv.files.ids import name_missing
from sv.files.tables import read_table

PAIR = ["enrol", "test"]
LABELS = dict.fromkeys(["1", "target", "tgt", "true"], True) | dict.fromkeys(["0", "nontarget", "imp", "false"], False)
_Parse = Callable[[pl.Series], pl.Series]  # null where a value is not acceptable
_TRIAL = "two ids and a label (1/0, target/nontarget or tgt/imp)"
_SCORE = "two ids and a finite score"
_QUALITY = "two ids and six finite numbers, from sv measure-quality"


def read_trials(path: Path) -> pl.DataFrame:
    """Columns enrol, test and, if the list has labels, target. Ids are categorical, so each is stored once."""
    blocks = read_columns(path, (3, 2), _TRIAL)
    if "2" in (first := next(blocks)).columns:
        return _arrange(path, first, blocks, _labels, _TRIAL).rename({"value": "target"})
    _check_order(path, first)
    headed = TRIAL_HEADING.fullmatch(first["0"][0]) and TEST_HEADING.fullmatch(first["1"][0])
    return pl.concat(_pairs(block, "01") for block in chain([first[int(bool(headed)) :]], blocks))


def read_scores(path: Path) -> pl.DataFrame:
    """Columns enrol, test and score."""
    blocks = read_columns(path, (3,), _SCORE)
    return _arrange(path, next(blocks), blocks, _numbers, _SCORE).rename({"value": "score"})


def read_labelled_trials(path: Path) -> pl.DataFrame:
    trials = read_trials(path)
    if "target" not in trials.columns:
        raise UserError(f"{path}: the trials have no labels; expected {_TRIAL}")
    labelled = 2 * _codes(trials) + trials["target"].to_numpy()
    labelled.sort()  # A pair with both labels is now two neighbours that differ in the last bit alone.
    if len(both := labelled[1:][(labelled[1:] ^ labelled[:-1]) == 1] // 2):
        pair = trials.row(int((_codes(trials) == both[0]).argmax()))[:2]
        raise UserError(f"{path}: the trial {' '.join(pair)} is both a target and a non-target")
    return trials


def read_scored_trials(trials_path: Path, scores_path: Path) -> pl.DataFrame:
    """Every trial with its label and its score, whatever the order of the scores."""
    trials = read_labelled_trials(trials_path)
    return trials.with_columns(score=values_for(trials, read_scores(scores_path), scores_path)[:, 0])


def read_quality(path: Path) -> pl.DataFrame:
    """Columns enrol, test, and three measures for each side."""

    def parse(frame: pl.DataFrame) -> pl.DataFrame:
        measures = pl.DataFrame([_numbers(frame[str(column)]) for column in range(2, 8)])
        if (odd := frame.filter(measures.select(pl.any_horizontal(pl.all().is_null())).to_series())).height:
            raise UserError(f"{path}, line {odd[LINE][0]}: expected {_QUALITY}")
        return _pairs(frame, "01").hstack(measures)

    return pl.concat(map(parse, read_columns(path, (8,), _QUALITY)))


def values_for(trials: pl.DataFrame, table: pl.DataFrame, path: Path) -> np.ndarray:
    """The numbers (trials, columns) that a table from `path` gives each trial, whatever its order."""
    trials, values = trials.select(pl.col(PAIR).cast(pl.Categorical)), table.drop(PAIR).to_numpy()
    if trials.equals(table.select(PAIR)):
        return values
    known, order = _sorted_codes(table)
    repeats = np.flatnonzero(known[1:] == known[:-1])
    if len(clashes := repeats[(values[order[repeats]] != values[order[repeats + 1]]).any(axis=1)]):
        raise UserError(f"{path}: different scores for the trial {' '.join(table.row(int(order[clashes[0]]))[:2])}")
    wanted, rows = _sorted_codes(trials)
    places = known.searchsorted(wanted)
    if len(missing := rows[known.take(places, mode="clip") != wanted]):
        first = " ".join(trials.row(int(missing.min())))
        raise UserError(f"{path}: no score for {len(missing)} of the trials; the first is {first}")
    del known, wanted
    found = np.empty((len(rows), values.shape[1]), values.dtype)
    found[rows] = values[order[places]]
    return found


def read_enrolments(path: Path, models: pl.Series) -> dict[str, list[str]]:
    """The utterances of each of `models`, from a file like spk2utt."""
    table, wanted = read_table(path), models.unique(maintain_order=True)
    if missing := [model for model in wanted if model not in table]:
        raise UserError(f"{path} does not enrol {name_missing(missing, table)}")
    return {model: table[model].split() for model in wanted}


def needed_utterances(
    trials: pl.DataFrame, path: Path, enrolments: Path | None, known: Collection[str], folder: Path
) -> set[str]:
    """The utterances that the trials from `path` need. All must be among the `known` ones of the data dir."""
    enrolled = read_enrolments(enrolments, trials["enrol"]).values() if enrolments else [trials["enrol"].unique()]
    needed = set(trials["test"].unique()).union(*enrolled)
    if missing := sorted(needed.difference(known)):
        lacking = name_missing(missing, known)
        raise UserError(f"{path} needs utterances that {folder} lacks: {lacking}; its ids look like {min(known)}")
    return needed


def write_trials(path: Path, trials: pl.DataFrame) -> None:
    label = pl.when("target").then(pl.lit("target")).otherwise(pl.lit("nontarget"))
    _write(path, trials.select(*PAIR, label))


def write_scores(path: Path, trials: pl.DataFrame, scores: np.ndarray) -> None:
    _write(path, trials.select(*PAIR, score=scores))


def write_quality(path: Path, trials: pl.DataFrame, measures: np.ndarray) -> None:
    _write(path, trials.select(PAIR).hstack(pl.DataFrame(measures, orient="row")))


def write_submission(path: Path, scores: pl.DataFrame) -> None:
    """VoxSRC's form: the score first, between 0 and 1. A linear map keeps the order, and makes no ties."""
    score = pl.col("score")
    _write(path, scores.select(((score - score.min()) / (score.max() - score.min())).fill_nan(0.5), *PAIR))


def _write(path: Path, frame: pl.DataFrame) -> None:
    frame.write_csv(path, separator=" ", include_header=False, quote_style="never")


def _labels(column: pl.Series) -> pl.Series:
    spellings = {word: LABELS.get(word.lower().replace("non-", "non")) for word in column.unique()}
    targets = [word for word, label in spellings.items() if label]
    known = [word for word, label in spellings.items() if label is not None]
    values = column.is_in(targets)
    return values if len(known) == len(spellings) else values.set(~column.is_in(known), None)


def _numbers(column: pl.Series) -> pl.Series:
    values = column.cast(pl.Float64, strict=False)
    return values.set(~values.is_finite().fill_null(False), None)


def _pairs(frame: pl.DataFrame, columns: str) -> pl.DataFrame:
    return frame.select(
        pl.col(column).cast(pl.Categorical).alias(name) for column, name in zip(columns, PAIR, strict=True)
    )


def _codes(frame: pl.DataFrame) -> np.ndarray:
    """One number for each pair of ids."""
    return frame.select(pl.col(PAIR).to_physical()).to_numpy(order="c", writable=True).view(np.uint64)[:, 0]


def _sorted_codes(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The pairs' numbers in rising order, and the row of each."""
    codes = _codes(frame)
    order = codes.argsort().astype(np.uint32)
    codes.sort()
    return codes, order


def _check_order(path: Path, first: pl.DataFrame) -> None:
    """Columns are told by their place, so a header must not say otherwise."""
    for left, right in pairwise(first.drop(LINE).row(0)):
        if TEST_HEADING.fullmatch(left) and ENROL_HEADING.fullmatch(right):
            raise UserError(f"{path}: the header puts {left} before {right}, but the enrolment's column must be first")


def _arrange(
    path: Path, first: pl.DataFrame, rest: Iterable[pl.DataFrame], parse: _Parse, expected: str
) -> pl.DataFrame:
    """Columns enrol, test and value. The values are in the end column that `parse` accepts in the first block."""

    def complain(frame: pl.DataFrame, row: int) -> NoReturn:
        number, *fields = frame.select(LINE, "0", "1", "2").row(row)
        raise UserError(f"{path}, line {number}: expected {expected}, found {' '.join(fields)[:200]!r}")

    def arranged(frame: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
        if values.has_nulls():
            complain(frame, values.is_null().arg_true()[0])
        return _pairs(frame, "01" if whole == ["2"] else "12").with_columns(value=values)

    _check_order(path, first)
    heads = first["0"][:1], first["2"][:1]
    if len(first) > 1 and all(parse(head).has_nulls() for head in heads):
        first = first[int(any(TRIAL_HEADING.fullmatch(head[0]) for head in heads)) :]
    ends = {end: parse(first[end]) for end in "20" if not parse(first[end][:1]).has_nulls()}
    # Ids may be whole numbers, so words and fractions mark the values where both ends would do.
    if len(ends) == 2:
        marked = [
            end for end, values in ends.items() if (values.is_not_null() & ~first[end].str.contains(r"^\d+$")).any()
        ]
        ends = {end: ends[end] for end in marked} or ends
    whole = [end for end, values in ends.items() if not values.has_nulls()]
    if len(whole) == 2:
        raise UserError(f"{path}: the first and last columns look alike, so it is unclear which holds ids")
    if not whole:
        complain(first, max((values.is_null().arg_true()[0] for values in ends.values()), default=0))
    return pl.concat([arranged(first, ends[whole[0]]), *(arranged(block, parse(block[whole[0]])) for block in rest)])
