"""Calibrating and fusing score files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from sv.errors import UserError
from sv.files.embeddings import find_rows
from sv.files.tables import read_table
from sv.files.trials import read_enrolments, read_labelled_trials, read_quality, read_scores, values_for, write_scores
from sv.methods.calibration import Calibration, CalibrationSettings, quality_features
from sv.methods.condition_calibration import CalibrationInputs, ConditionCalibration
from sv.methods.metrics import cllr
from sv.stages.condition_tables import read_conditions
from sv.stages.speech import DEFAULT_SPEECH_DETECTOR, SpeechDetectorName
from sv.stages.stored_calibration import load_calibration, save_calibration

log = logging.getLogger(__name__)


class TrainCalibrationSettings(CalibrationSettings):
    speech_detector: SpeechDetectorName = Field(
        DEFAULT_SPEECH_DETECTOR, description="with --conditions: the one that sv extract used"
    )


class CalibrationFiles(NamedTuple):
    scores: Sequence[Path]
    quality: Path | None
    conditions: Sequence[Path] | None  # output directories of sv extract
    enrollments: Path | None


def train_calibration(
    trials_path: Path,
    files: CalibrationFiles,
    sessions_path: Path | None,
    output_directory: Path,
    settings: TrainCalibrationSettings,
) -> None:
    trials = read_labelled_trials(trials_path)
    scores = np.hstack([values_for(trials, read_scores(path), path) for path in files.scores])
    is_target = trials["target"].to_numpy()
    calibration: Calibration | ConditionCalibration
    if files.conditions:
        inputs = _read_inputs(trials, scores, files)
        session_pairs = _read_session_pairs(trials, files.enrollments, sessions_path)
        calibration = ConditionCalibration.fit(inputs, is_target, session_pairs, settings.speech_detector, settings)
        llrs = calibration.compute_llrs(inputs)
        log.info(f"the calibration covers {calibration.coverage}")
    else:
        quality = _read_quality_features(trials, files.quality)
        calibration = Calibration.fit(scores, quality, is_target, settings)
        llrs = calibration(scores, quality)
    weights = " ".join(f"{weight:.3g}" for weight in calibration.score_weights)
    log.info(f"score weights {weights}; Cllr {cllr(llrs, is_target):.3f} on these trials")
    save_calibration(calibration, output_directory)


def apply_calibration(directory: Path, files: CalibrationFiles, output_path: Path) -> None:
    """A score file needs every trial, so one that the calibration does not cover gets a ratio too, and a warning."""
    calibration = load_calibration(directory)
    if (system_count := len(calibration.score_weights)) != len(files.scores):
        raise UserError(f"{directory} was trained on {system_count} score files; give as many, in the same order")
    for option, is_required, is_given in (
        ("--quality", calibration.uses_quality, bool(files.quality)),
        ("--conditions", isinstance(calibration, ConditionCalibration), bool(files.conditions)),
    ):
        if is_required != is_given:
            raise UserError(f"{directory} was trained {'with' if is_required else 'without'} {option}; apply it so too")
    trials, scores = _read_systems(files.scores)
    if isinstance(calibration, Calibration):
        llrs = calibration(scores, _read_quality_features(trials, files.quality))
    else:
        inputs, coverage = _read_inputs(trials, scores, files), calibration.coverage
        llrs = calibration.compute_llrs(inputs)
        is_covered = coverage.contains(inputs.enrollment.mean_seconds, inputs.enrollment.bandwidths)
        is_covered &= coverage.contains(inputs.test.mean_seconds, inputs.test.bandwidths)
        if uncovered_count := len(llrs) - np.count_nonzero(is_covered):
            log.warning(f"{uncovered_count} trials have unreliable ratios, because the calibration covers {coverage}")
    write_scores(output_path, trials, llrs.astype(np.float32))


def average_scores(score_paths: Sequence[Path], out: Path) -> None:
    trials, scores = _read_systems(score_paths)
    write_scores(out, trials, scores.mean(axis=1).astype(np.float32))


def require_all(score_paths: Sequence[Path], out: Path) -> None:
    """The ratio against the sum of the alternatives, each of which fails one check: a smooth minimum."""
    trials, ratios = _read_systems(score_paths)
    write_scores(out, trials, -np.logaddexp.reduce(-ratios, axis=1).astype(np.float32))


def _read_systems(paths: Sequence[Path]) -> tuple[pl.DataFrame, np.ndarray]:
    """The trials of the first file, and scores (trials, files). No file may have a trial that another lacks."""
    tables = [read_scores(path) for path in paths]
    for table in tables[1:]:
        values_for(table, tables[0], paths[0])
    return tables[0], np.hstack([values_for(tables[0], table, path) for table, path in zip(tables, paths, strict=True)])


def _read_quality_features(trials: pl.DataFrame, path: Path | None) -> np.ndarray:
    if not path:
        return np.empty((len(trials), 0))
    return quality_features(*np.hsplit(values_for(trials, read_quality(path), path), 2))


def _read_inputs(trials: pl.DataFrame, scores: np.ndarray, files: CalibrationFiles) -> CalibrationInputs:
    assert files.conditions
    return CalibrationInputs(
        scores,
        _read_quality_features(trials, files.quality),
        read_conditions(files.conditions, trials["enrol"], files.enrollments),
        read_conditions(files.conditions, trials["test"]),
    )


def _read_session_pairs(trials: pl.DataFrame, enrollments_path: Path | None, sessions_path: Path | None) -> np.ndarray:
    """Return session indices (trials, 2). A model has the session of its first utterance."""
    enrollment_ids = trials["enrol"].cast(pl.String)
    if enrollments_path:
        models = read_enrolments(enrollments_path, enrollment_ids)
        enrollment_ids = enrollment_ids.replace_strict({model: ids[0] for model, ids in models.items()})
    labels = pl.concat([enrollment_ids, trials["test"].cast(pl.String)])
    if sessions_path:
        sessions = read_table(sessions_path, single=True)
        rows = find_rows(labels, pl.Series(list(sessions)), f"{sessions_path} has no session for")
        labels = pl.Series(list(sessions.values())).gather(rows)
    return labels.rank("dense").to_numpy().reshape(2, -1).T
