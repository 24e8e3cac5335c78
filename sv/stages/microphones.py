"""Single microphones of arrays: their trials, their error rates, and which of them are poor."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import polars as pl
from pydantic import Field

from sv.errors import BadAudio, UserError, some
from sv.files.arrays import ArrayReader, Arrays, Channel
from sv.files.datadir import DataDir
from sv.files.tables import write_table
from sv.files.trials import needed_utterances, read_labelled_trials, read_scores, values_for, write_trials
from sv.files.utterances import Utterance
from sv.settings import Settings
from sv.stages.checks import CheckSettings
from sv.stages.evaluation import DET_POINTS, EvaluationSettings, Result, measure
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)

PREFIX, ORIGINAL = "trials-", "array-trials"
AVERAGED = ("eer", "min_dcf", "act_dcf", "cllr", "min_cllr", "eer_interval", "min_dcf_interval")


class Poorness(Settings):
    poor_ratio: float = Field(1.25, gt=1, description="a microphone is poor above this multiple of the median EER")


class StudySettings(Poorness, EvaluationSettings):
    pass


def split_arrays(folder: Path, trials_path: Path, out: Path, settings: CheckSettings, jobs: Jobs) -> None:
    """Each trial becomes one for each live microphone of its test array. It is enrolled on that same
    microphone, or else on the enrolment's first.
    """
    arrays, trials = Arrays(folder), read_labelled_trials(trials_path)
    needed = needed_utterances(trials, trials_path, None, arrays.members, folder)

    def work(number: int, shard: Sequence[str]) -> list[tuple[str, str, Utterance, bool]]:
        read, found = ArrayReader(arrays, settings.sample_frequency, settings), []
        for name in shard:
            try:
                heard = read.live(listed := read.channels(name))
            except BadAudio as error:
                raise UserError(f"every array of the trials is needed, but {error}") from None
            found += [(name, *each, each.microphone in heard) for each in listed]
        return found

    live, dead = {}, {}
    for shard in jobs.map(work, [name for name in arrays.members if name in needed], out.name):
        for array, microphone, fields, is_live in shard:
            utterance = Utterance(*fields)
            key = utterance.id if arrays.separate else f"{array}-{microphone}"
            if is_live:
                live[key] = array, Channel(microphone, utterance)
            else:
                dead[key] = "silent"
    rows = [(array, channel.microphone, key) for key, (array, channel) in sorted(live.items())]
    channels = pl.DataFrame(rows, dict.fromkeys(("array", "microphone", "id"), pl.String), orient="row")
    if lost := sorted(needed.difference(channels["array"])):
        raise UserError(f"{folder}: every channel is silent in {some(lost)}")
    if dead:
        write_table(out / "dropped", dead)
        log.warning(f"{len(dead)} dead channels have no trials of their own; the file 'dropped' lists them")
    _single_channels(arrays, {key: channel for key, (_, channel) in live.items()}).write(out)
    first = channels.unique("array", keep="first").select(enrol="array", first="id")
    expanded = (
        trials.cast({"enrol": pl.String, "test": pl.String})
        .join(channels.rename({"array": "test"}), "test", maintain_order="left_right")
        .join(channels.rename({"array": "enrol", "id": "same"}), ["enrol", "microphone"], "left", maintain_order="left")
        .join(first, "enrol", maintain_order="left")
        .select("microphone", "target", enrol=pl.coalesce("same", "first"), test="id")
    )
    write_trials(out / ORIGINAL, trials)
    write_trials(out / "trials", expanded)
    for (microphone,), own in expanded.group_by("microphone"):
        if own["target"].n_unique() < 2:
            raise UserError(f"{trials_path} has not both targets and non-targets for the microphone {microphone}")
        write_trials(out / f"{PREFIX}{quote(microphone, safe='')}", own)


def study(folder: Path, scores: Path, settings: StudySettings) -> Result:
    """The mean of the microphones' metrics, weighted by their trials, with each one's own, best first."""
    lists = {unquote(path.name.removeprefix(PREFIX)): path for path in sorted(folder.glob(f"{PREFIX}*"))}
    if not lists:
        raise UserError(f"{folder} has no {PREFIX}MICROPHONE; make it with sv split-arrays")
    trials = pl.concat(
        read_labelled_trials(path).with_columns(list=number) for number, path in enumerate(lists.values())
    )
    scored = trials.with_columns(score=values_for(trials, read_scores(scores), scores)[:, 0]).partition_by("list")
    results, curves = zip(*(measure(own, folder / "utt2spk", None, settings) for own in scored), strict=True)
    weights = [result["targets"] + result["nontargets"] for result in results]
    mean = {
        name: _mean([result[name] for result in results], weights)
        for name in AVERAGED
        if all(name in result for result in results)
    }
    is_target = read_labelled_trials(folder / ORIGINAL)["target"]
    counts = {"targets": is_target.sum(), "nontargets": (~is_target).sum()}
    limit = settings.poor_ratio * np.median([result["eer"] for result in results])
    ranked = {
        microphone: {"eer": result["eer"], "min_dcf": result["min_dcf"], "poor": bool(result["eer"] > limit)}
        for microphone, result in sorted(zip(lists, results, strict=True), key=lambda pair: pair[1]["eer"])
    }
    false_alarms = np.geomspace(1, 1 / max(weights), DET_POINTS)
    misses = _mean([np.interp(false_alarms, x[::-1], y[::-1]) for x, y in curves], weights)
    names = {"system": settings.system or scores.name, "trials": settings.trials or folder.name}
    return names | mean | counts | {"microphones": ranked, "det": [false_alarms.tolist(), misses]}


def _mean(values: Sequence[Any], weights: Sequence[int]) -> Any:
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values], weights) for key in values[0]}
    return np.average(values, axis=0, weights=weights).tolist()


def _single_channels(arrays: Arrays, channels: dict[str, Channel]) -> DataDir:
    if arrays.separate:
        return arrays.data.subset(channels)
    tables = {
        "wav.scp": {each.id: each.source for _, each in channels.values()},
        "segments": {key: f"{each.id} {each.start} {each.end} {each.channel}" for key, (_, each) in channels.items()},
        "utt2spk": {key: each.speaker for key, (_, each) in channels.items()},
        "utt2array": {key: each.id for key, (_, each) in channels.items()},
        "utt2mic": {key: microphone for key, (microphone, _) in channels.items()},
    }
    return DataDir(tables)
