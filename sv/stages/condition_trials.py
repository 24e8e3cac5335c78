"""Calibration trials between recordings in different conditions, some with several enrollment recordings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from sv.files.datadir import DataDir
from sv.files.tables import Table
from sv.files.utterances import Utterance
from sv.stages.trials import TrialSettings, make_trials

MULTIPLE_ENROLLMENT_FRACTION = 0.25  # of the trials
ENROLLMENT_COUNTS = 2, 3, 5, 8

Channel = Literal["original", "resampled", "telephone", "lowpass"]


class CalibrationRecording(NamedTuple):
    """An utterance, or a simulated copy of it."""

    id: str
    source: Utterance
    session: str  # unique across speakers
    group: str  # The sides of a target trial differ in it: the session, or the utterance if there is only one session.
    min_seconds: float | None = None  # The copy is cut to a random duration of at least this; None is uncut.
    channel: Channel = "original"
    is_corrupted: bool = False
    speed_deviation: float = 0.0
    is_degraded: bool = False  # whether it simulates a condition that the data may lack


def draw_trials(recordings: Sequence[CalibrationRecording], genders: Table, settings: TrialSettings) -> pl.DataFrame:
    """Return trials between single recordings."""
    speakers = {recording.id: recording.source.speaker for recording in recordings}
    groups = {recording.id: recording.group for recording in recordings}
    return make_trials(DataDir({"utt2spk": speakers, "spk2gender": genders}), settings, groups)


def draw_condition_trials(
    recordings: Sequence[CalibrationRecording], genders: Table, settings: TrialSettings
) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """Return trials between enrollment models and recordings, and the recording ids of each model."""
    trials, rng = draw_trials(recordings, genders, settings), np.random.default_rng([settings.seed, 1])
    by_id, by_speaker = {recording.id: recording for recording in recordings}, defaultdict(list)
    for recording in recordings:
        by_speaker[recording.source.speaker].append(recording)
    groups = {speaker: sorted({recording.group for recording in members}) for speaker, members in by_speaker.items()}
    models: dict[str, list[str]] = {}
    model_ids = []
    trials = trials.filter(
        [_has_one_band_limit(by_id[first], by_id[second]) for first, second, _ in trials.iter_rows()]
    )
    for enrollment_id, test_id, is_target in trials.iter_rows():
        first = by_id[enrollment_id]
        speaker_groups = groups[first.source.speaker]
        if rng.random() >= MULTIPLE_ENROLLMENT_FRACTION or len(speaker_groups) < 2:
            model_ids.append(enrollment_id)
            models[enrollment_id] = [enrollment_id]
            continue
        # Non-target trials exclude a group too. Otherwise the number of recordings would predict the label.
        excluded_group = by_id[test_id].group
        if not is_target:
            other_groups = [group for group in speaker_groups if group != first.group]
            excluded_group = other_groups[rng.integers(len(other_groups))]
        model_ids.append(f"{enrollment_id}-model{speaker_groups.index(excluded_group) + 1}")
        if model_ids[-1] not in models:
            models[model_ids[-1]] = _draw_enrollment(first, by_speaker[first.source.speaker], excluded_group, rng)
    return trials.with_columns(enrol=pl.Series(model_ids)), models


def _has_one_band_limit(first: CalibrationRecording, second: CalibrationRecording) -> bool:
    """Whether at most one simulated channel occurs in the trial.

    Two different channels of one bandwidth score lower than a shared one, and no measure tells these cases apart.
    Fitting on the shared channel alone turns that uncertainty into misses rather than false accepts.
    """
    return len({first.channel, second.channel} - {"original"}) <= 1


def _draw_enrollment(
    first: CalibrationRecording,
    candidates: Sequence[CalibrationRecording],
    excluded_group: str,
    rng: np.random.Generator,
) -> list[str]:
    """Return the ids of `first` and of `candidates` in its condition, each from a different utterance."""
    members, count = {first.source.id: first.id}, rng.choice(ENROLLMENT_COUNTS)
    for index in rng.permutation(len(candidates)):
        candidate = candidates[index]
        has_same_condition = (candidate.channel, candidate.is_degraded) == (first.channel, first.is_degraded)
        if has_same_condition and candidate.group != excluded_group and len(members) < count:
            members.setdefault(candidate.source.id, candidate.id)
    return list(members.values())
