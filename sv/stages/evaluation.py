"""The metrics of a score list."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from sv.errors import UserError
from sv.files.embeddings import find_rows
from sv.files.tables import read_table
from sv.files.trials import read_enrolments, read_scored_trials
from sv.methods.bootstrap import resampled_rocs
from sv.methods.metrics import Cost, Roc, actual_dcf, cllr
from sv.settings import Many, Settings

Result = dict[str, Any]
DET_POINTS = 400


def parse_cost(text: str) -> Cost:
    try:
        cost = Cost(*map(float, text.split(":")))
        if (
            text.count(":") in (0, 2)
            and 0 < cost.prior < 1
            and 0 < cost.miss < np.inf
            and 0 < cost.false_alarm < np.inf
        ):
            return cost
    except (TypeError, ValueError):
        pass
    raise ValueError("expected PRIOR or PRIOR:MISS:FALSE_ALARM, with a prior between 0 and 1")


CostText = Annotated[str, BeforeValidator(str), AfterValidator(lambda text: str(parse_cost(text)))]


class Metrics(Settings):
    costs: Many[CostText] = Field(
        ["0.05", "0.01", "0.001"], min_length=1, description="PRIOR or PRIOR:MISS:FALSE_ALARM"
    )
    draws: NonNegativeInt = Field(1000, description="resamplings of the speakers, for 95% intervals")


class EvaluationSettings(Metrics):
    system: str = Field("", description="its name in reports; by default, the score file's")
    trials: str = Field("", description="their name in reports; by default, the trial file's")


def evaluate(
    trials_path: Path, scores_path: Path, utt2spk: Path | None, enrolments: Path | None, settings: EvaluationSettings
) -> tuple[Result, list[list[float]]]:
    """The metrics, and the DET curve as false-alarm and miss rates."""
    result, curve = measure(read_scored_trials(trials_path, scores_path), utt2spk, enrolments, settings)
    return {
        "system": settings.system or scores_path.name,
        "trials": settings.trials or trials_path.name,
    } | result, curve


def measure(
    scored: pl.DataFrame, utt2spk: Path | None, enrolments: Path | None, settings: EvaluationSettings
) -> tuple[Result, list[list[float]]]:
    """The same without the names, for trials with their labels and scores."""
    scores, is_target = scored["score"].to_numpy(), scored["target"].to_numpy()
    roc, costs = Roc.of(scores, is_target), {text: parse_cost(text) for text in settings.costs}
    result: Result = {
        "eer": 100 * roc.eer(),
        "min_dcf": {name: roc.min_dcf(cost) for name, cost in costs.items()},
        "act_dcf": {name: actual_dcf(scores, is_target, cost) for name, cost in costs.items()},
        "cllr": cllr(scores, is_target),
        "min_cllr": roc.min_cllr(),
        "targets": int(is_target.sum()),
        "nontargets": int((~is_target).sum()),
    }
    if utt2spk and settings.draws:
        speakers = _trial_speakers(scored, utt2spk, enrolments)
        rocs = resampled_rocs(scores, is_target, speakers, settings.draws, np.random.default_rng(0))
        if draws := [[100 * draw.eer(), *map(draw.min_dcf, costs.values())] for draw in rocs]:
            eer, *dcfs = np.percentile(draws, [2.5, 97.5], axis=0).T.tolist()
            result |= {"eer_interval": eer, "min_dcf_interval": dict(zip(costs, dcfs, strict=True))}
    return result, _thin(roc)


def _trial_speakers(trials: pl.DataFrame, utt2spk: Path, enrolments: Path | None) -> np.ndarray:
    """(2, trials): the number of each side's speaker."""
    tested = enrolled = read_table(utt2spk, single=True)
    if enrolments:
        enrolled = {
            model: tested[ids[0]]
            for model, ids in read_enrolments(enrolments, trials["enrol"]).items()
            if ids[0] in tested
        }
    if not enrolled:
        raise UserError(f"{utt2spk} has none of the enrolled speakers")
    numbers = {speaker: number for number, speaker in enumerate(sorted(set(tested.values())))}
    sides = []
    for column, table in (("enrol", enrolled), ("test", tested)):
        rows = find_rows(trials[column], pl.Series(list(table)), f"{utt2spk} has no speaker for")
        sides.append(np.array([numbers[speaker] for speaker in table.values()], np.int32)[rows])
    present = sum(np.bincount(side, minlength=len(numbers)) for side in sides) > 0
    return (np.cumsum(present, dtype=np.int32) - 1)[np.stack(sides)]


def _thin(roc: Roc) -> list[list[float]]:
    """A few points, evenly spread along the curve on logarithmic axes."""
    along = np.log(roc.miss + 1e-6) - np.log(roc.false_alarm + 1e-6)
    kept = np.unique(along.searchsorted(np.linspace(along[0], along[-1], DET_POINTS)).clip(max=len(along) - 1))
    return [roc.false_alarm[kept].tolist(), roc.miss[kept].tolist()]
