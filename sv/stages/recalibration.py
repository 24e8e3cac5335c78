"""Calibrating a model on the user's labeled speech."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from sv.errors import UserError, some
from sv.files.datadir import DataDir
from sv.files.embeddings import find_rows, read_embeddings
from sv.files.utterances import AudioOptions
from sv.methods.backends.comparing import SpeakerEmbeddings, TrialScorer, TrialSides
from sv.methods.calibration import CalibrationSettings
from sv.methods.condition_calibration import CalibrationInputs, ConditionCalibration
from sv.methods.metrics import Roc
from sv.methods.networks.settings import Device
from sv.settings import borrowed
from sv.stages.archives import DroppingSome
from sv.stages.augment import SoundFolders
from sv.stages.calibration_report import cross_validate_llrs, format_error_rates
from sv.stages.condition_tables import read_conditions
from sv.stages.condition_trials import CalibrationRecording, draw_condition_trials, draw_trials
from sv.stages.data import describe, scan_speakers
from sv.stages.extraction import ExtractSettings, extract
from sv.stages.jobs import Jobs
from sv.stages.packed_model import LoadedModel, Packing, copy_parts, load_model
from sv.stages.simulation import (
    MAX_DROPPED,
    ConditionSimulationSettings,
    CopyAudioSettings,
    find_single_session_speakers,
    list_recordings,
    plan_degraded_copies,
    write_copies,
)
from sv.stages.speech import SpeechDetectorName
from sv.stages.stored_calibration import save_calibration
from sv.stages.training_speakers import SPEAKER_PARTS, read_training_speakers

log = logging.getLogger(__name__)

FEW_SPEAKERS = 20
SHORT_SECONDS = 2.0  # for the report


class RecalibrationSettings(DroppingSome, AudioOptions, ConditionSimulationSettings):
    allow_upsample: bool = Field(True, description="accept narrow-band audio for a wider-band front end")
    speech_detector: SpeechDetectorName | None = borrowed(Packing, "speech_detector")
    recorded_fraction: float = Field(0.5, ge=0, le=0.9, description="the weight in the fit of trials without a copy")
    device: Device = "auto"


class EmbeddedData(NamedTuple):
    recordings: list[CalibrationRecording]  # the usable originals and copies
    embeddings: SpeakerEmbeddings  # one row for each of them
    genders: dict[str, str]


class ScoredTrials(NamedTuple):
    inputs: CalibrationInputs
    is_target: np.ndarray  # (trials,)
    recording_pairs: np.ndarray  # (trials, 2): the indices of the first enrollment recording and of the test


def calibrate_model(
    model_source: Path,
    labeled_directory: Path,
    output_directory: Path,
    sounds: SoundFolders,
    settings: RecalibrationSettings,
    jobs: Jobs,
) -> str:
    """Write a copy of the model with a new calibration, and return the table of its cross-validated error rates."""
    model = load_model(model_source)
    model = model._replace(speech_detector=settings.speech_detector or model.speech_detector)
    data = embed_calibration_data(model, labeled_directory, sounds, settings, jobs)
    trials = score_calibration_trials(model.scorer, data, settings)
    speaker_pairs = _encode_labels([recording.source.speaker for recording in data.recordings])[trials.recording_pairs]
    session_pairs = _encode_labels([recording.session for recording in data.recordings])[trials.recording_pairs]

    is_degraded = np.array([recording.is_degraded for recording in data.recordings])[trials.recording_pairs].any(axis=1)
    repeat_counts = compute_repeat_counts(is_degraded, settings.recorded_fraction)

    def fit_calibration(mask: np.ndarray) -> ConditionCalibration:
        rows = np.repeat(np.flatnonzero(mask), repeat_counts[mask])
        selected = trials.inputs.select_rows(rows), trials.is_target[rows], session_pairs[rows]
        return ConditionCalibration.fit(*selected, model.speech_detector, CalibrationSettings())

    calibration = fit_calibration(np.ones_like(trials.is_target))
    if calibration.score_weights[0] <= 0 or Roc.of(trials.inputs.scores[:, 0], trials.is_target).eer() >= 0.5:
        raise UserError(f"the model does not tell the speakers of {labeled_directory} apart; are their labels right?")
    copy_parts(model.directory, output_directory, "model", *SPEAKER_PARTS, "backend", "verifier")
    save_calibration(calibration, output_directory)
    if (dropped_path := jobs.scratch / "originals/dropped").exists():
        shutil.copyfile(dropped_path, output_directory / "dropped")
    llrs = cross_validate_llrs(fit_calibration, trials.inputs, trials.is_target, speaker_pairs)
    return (
        f"{format_error_rates(llrs, trials.is_target, group_trials(trials, data.recordings))}\n"
        f"The calibration covers {calibration.coverage}.\n"
        f"Its log-likelihood ratios lie between {calibration.min_llr:.1f} and {calibration.max_llr:.1f}."
    )


def embed_calibration_data(
    model: LoadedModel, labeled_directory: Path, sounds: SoundFolders, settings: RecalibrationSettings, jobs: Jobs
) -> EmbeddedData:
    """Embed the labeled speech and degraded copies of it. Finished work in `jobs.scratch` is reused."""
    data_directory, audio_options = labeled_directory, dict(settings.only(AudioOptions))
    if not (labeled_directory / "utt2spk").exists():
        scan_speakers(labeled_directory).write(data_directory := jobs.scratch / "data")
    data = DataDir.read(data_directory)
    if shared_speakers := data.spk2utt.keys() & read_training_speakers(model.directory):
        names = some(sorted(shared_speakers))
        raise UserError(f"{model.directory} was trained on {names}; calibrate it on other speakers")

    def extract_embeddings(source_directory: Path, name: str, max_dropped: float) -> Path:
        options = {"precision": model.precision, "speech_detector": model.speech_detector, "device": settings.device}
        extraction = ExtractSettings.parse(audio_options | options | {"max_dropped": max_dropped})
        stage_jobs = _make_stage_jobs(jobs, name)
        extract(model.directory, source_directory, stage_jobs.scratch, None, extraction, stage_jobs)
        return stage_jobs.scratch

    directories = [extract_embeddings(data_directory, "originals", settings.max_dropped)]
    data = data.subset(read_embeddings(directories[0]).ids.to_list())
    log.info(f"calibrating on {describe(data)}")
    recordings, genders = _list_originals(data), data.tables.get("spk2gender", {})
    draw_trials(recordings, genders, settings)  # It refuses data without trials, before the simulation starts.
    if copies := plan_degraded_copies(recordings, settings, np.random.default_rng(settings.seed)):
        rate, copy_jobs = model.extractor.front_end.sample_frequency, _make_stage_jobs(jobs, "copies")
        audio = CopyAudioSettings(sample_frequency=rate, speech_detector=model.speech_detector, **audio_options)
        packed = write_copies(copies, data_directory, copy_jobs.scratch, sounds, audio, settings, copy_jobs)
        packed.write(copy_jobs.scratch)
        directories.append(extract_embeddings(copy_jobs.scratch, "degraded", MAX_DROPPED))
    tables = [read_embeddings(directory) for directory in directories]
    ids, by_id = pl.concat(table.ids for table in tables), {entry.id: entry for entry in (*recordings, *copies)}
    vectors = np.concatenate([table.vectors for table in tables])
    embeddings = SpeakerEmbeddings(vectors, read_conditions(directories, ids))
    return EmbeddedData([by_id[recording_id] for recording_id in ids], embeddings, genders)


def score_calibration_trials(scorer: TrialScorer, data: EmbeddedData, settings: RecalibrationSettings) -> ScoredTrials:
    trials, models = draw_condition_trials(data.recordings, data.genders, settings)
    ids = pl.Series([recording.id for recording in data.recordings])
    member_rows = find_rows(pl.Series([key for keys in models.values() for key in keys]), ids, "no embedding for")
    member_counts = [len(keys) for keys in models.values()]
    seconds, bandwidths, *_ = data.embeddings.conditions.select_rows(member_rows)
    model_indices = np.repeat(np.arange(len(models)), member_counts)
    enrolled = SpeakerEmbeddings.from_recordings(
        data.embeddings.vectors[member_rows], seconds, bandwidths, model_indices
    )
    model_rows = find_rows(trials["enrol"], pl.Series(list(models)), "no model called")
    sides = TrialSides(enrolled, data.embeddings, model_rows, find_rows(trials["test"], ids, "no embedding for"))
    scores = scorer.compute_scores(sides)
    first_member_rows = member_rows[np.cumsum(member_counts) - member_counts]
    return ScoredTrials(
        CalibrationInputs(scores[:, None], np.empty((len(scores), 0)), *sides.get_conditions()),
        trials["target"].to_numpy(),
        np.column_stack([first_member_rows[model_rows], sides.test_rows]),
    )


def compute_repeat_counts(is_degraded: np.ndarray, recorded_fraction: float) -> np.ndarray:
    """Return how often to use each trial, so that about `recorded_fraction` or more have no degraded copy."""
    degraded_ratio = is_degraded.sum() / max(1, (~is_degraded).sum())
    return np.where(is_degraded, 1, max(1, round(degraded_ratio * recorded_fraction / (1 - recorded_fraction))))


def group_trials(trials: ScoredTrials, recordings: list[CalibrationRecording]) -> dict[str, np.ndarray]:
    """Return a mask of the trials of each condition. Except in the last, a trial has no other simulated condition."""
    properties = [
        (recording.min_seconds is not None, recording.channel != "original", recording.is_corrupted)
        for recording in recordings
    ]
    # The number of sides that have each property: (trials,)
    cut, band_limited, corrupted = np.array(properties)[trials.recording_pairs].sum(axis=1).T
    is_telephone = np.array([recording.channel in ("resampled", "telephone") for recording in recordings])
    telephone = is_telephone[trials.recording_pairs].sum(axis=1)
    enrollment, test = trials.inputs.enrollment, trials.inputs.test
    has_several = enrollment.recording_counts > 1
    condition_count = np.count_nonzero([cut, band_limited, corrupted, has_several], axis=0)
    is_short = (cut > 0) & (np.minimum(enrollment.speech_seconds, test.speech_seconds) < SHORT_SECONDS)
    has_one_condition = condition_count == 1
    return {
        "as recorded": condition_count == 0,
        f"under {SHORT_SECONDS:g} s of speech": has_one_condition & is_short,
        "telephone, one side": has_one_condition & (telephone == 1) & (band_limited == 1),
        "telephone, both sides": has_one_condition & (telephone == 2),
        "noise": has_one_condition & (corrupted > 0),
        "several enrollments": has_one_condition & has_several,
        "all trials": np.ones_like(has_several),
    }


def _list_originals(data: DataDir) -> list[CalibrationRecording]:
    """Target trials cross sessions if any speaker has several, and otherwise utterances."""
    recordings, speaker_count = list_recordings(data), len(data.spk2utt)
    if speaker_count < FEW_SPEAKERS:
        log.warning(f"with fewer than {FEW_SPEAKERS} speakers the calibration is rough")
    if len(find_single_session_speakers(recordings)) < speaker_count:
        return recordings
    log.warning("no speaker has two sessions, so the calibration will reject too many recordings from other sessions")
    return [recording._replace(group=recording.id) for recording in recordings]


def _make_stage_jobs(jobs: Jobs, name: str) -> Jobs:
    """Each sharded computation needs its own directory for the records of its shards."""
    (jobs.scratch / name).mkdir(exist_ok=True)
    return replace(jobs, scratch=jobs.scratch / name)


def _encode_labels(labels: list[str]) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
