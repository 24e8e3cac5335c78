"""Scoring a trial list. Every trial gets a score, or the step fails."""

from pathlib import Path

import numpy as np
import polars as pl
from pydantic import Field

from sv.errors import UserError
from sv.files.embeddings import Embeddings, read_embeddings
from sv.files.trials import read_enrolments, read_trials, write_quality, write_scores
from sv.methods.backends.backend import Backend
from sv.methods.backends.comparing import compute_quality_measures
from sv.methods.backends.scoring import Normalisation, Trials, normalise, score
from sv.methods.backends.statistics import group_means
from sv.settings import Settings
from sv.stages.backends import load_backend
from sv.stages.condition_tables import read_measures
from sv.stages.speech import DURATION_TABLE


class QualitySettings(Settings):
    top: int = Field(300, ge=2, description="highest cohort scores of each side")


def score_trials(
    trials_path: Path,
    enrol_path: Path,
    test_path: Path,
    out: Path,
    backend_path: Path | None,
    cohort_path: Path | None,
    enrolments: Path | None,
    settings: Normalisation,
) -> None:
    if settings.model_fields_set and not cohort_path:
        raise UserError("score normalisation needs --cohort")
    backend = load_backend(backend_path) if backend_path else Backend()
    listed, enrol = read_trials(trials_path), read_embeddings(enrol_path)
    test = enrol if test_path == enrol_path else read_embeddings(test_path)
    cohort = read_embeddings(cohort_path) if cohort_path else None
    _check_dimensions(backend, backend_path, enrol, test, cohort)

    counts = np.ones(len(enrol.ids), int)
    if enrolments:
        enrol, counts = _enrol_models(enrol, enrolments, listed["enrol"])
    enrol_rows, test_rows = enrol.rows(listed["enrol"]), test.rows(listed["test"])
    if test is enrol and len(enrol.ids) * 2 < 3 * np.count_nonzero(np.bincount(enrol_rows)):
        models = tests = backend.transform(enrol.vectors)  # Most of one set is on both sides: share the work.
    else:
        (used, enrol_rows), (tested, test_rows) = _compact(enrol_rows), _compact(test_rows)
        models, tests, counts = (
            backend.transform(enrol.vectors[used]),
            backend.transform(test.vectors[tested]),
            counts[used],
        )
    trials = Trials(models, counts, tests, enrol_rows, test_rows)
    scores = score(backend.scorer, trials)
    if cohort:
        scores = normalise(scores, backend.scorer, trials, backend.transform(cohort.vectors), settings)
    if not (finite := np.isfinite(scores)).all():
        raise UserError(f"the score of {' '.join(listed.row(int(finite.argmin()))[:2])} is not finite")
    write_scores(out, listed, scores)


def measure_quality(
    trials_path: Path,
    enrol_path: Path,
    test_path: Path,
    cohort_path: Path,
    out: Path,
    backend_path: Path | None,
    enrolments: Path | None,
    settings: QualitySettings,
) -> None:
    backend = load_backend(backend_path) if backend_path else Backend()
    listed, cohort = read_trials(trials_path), read_embeddings(cohort_path)

    def measure(path: Path, ids: pl.Series, models: Path | None) -> np.ndarray:
        """(ids, 3). A model of several utterances has their total duration."""
        embeddings = read_embeddings(path)
        _check_dimensions(backend, backend_path, embeddings, cohort)
        durations = read_measures([embeddings.path.parent], DURATION_TABLE, embeddings.ids)
        seconds = Embeddings(path, embeddings.ids, durations.astype(np.float32)[:, None])
        counts = np.ones(len(embeddings.ids), int)
        if models:
            seconds = _enrol_models(seconds, models, ids)[0]
            embeddings, counts = _enrol_models(embeddings, models, ids)
        used, rows = _compact(embeddings.rows(ids))
        sides = embeddings.vectors[used], counts[used], seconds.vectors[used, 0] * counts[used]
        measures = compute_quality_measures(backend, *sides, backend.transform(cohort.vectors), settings.top)
        return measures.astype(np.float32)[rows]

    if enrol_path == test_path and not enrolments:
        sides = np.vsplit(measure(test_path, pl.concat([listed["enrol"], listed["test"]]), None), 2)
    else:
        sides = [measure(enrol_path, listed["enrol"], enrolments), measure(test_path, listed["test"], None)]
    write_quality(out, listed, np.hstack(sides, dtype=np.float32))


def _check_dimensions(backend: Backend, path: Path | None, first: Embeddings, *others: Embeddings | None) -> None:
    dim, owner = (backend.input_dim, path) if backend.input_dim else (first.vectors.shape[1], first.path)
    for embeddings in filter(None, (first, *others)):
        if embeddings.vectors.shape[1] != dim:
            raise UserError(f"{embeddings.path} has {embeddings.vectors.shape[1]} dimensions, but {owner} has {dim}")


def _compact(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in use, and each trial's place among them."""
    used = np.bincount(rows) > 0
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[rows]


def _enrol_models(utterances: Embeddings, path: Path, wanted: pl.Series) -> tuple[Embeddings, np.ndarray]:
    """Each wanted model's mean embedding, taken before any transform as in Kaldi, and its count."""
    models = read_enrolments(path, wanted)
    ids = pl.Series(list(models))
    counts = np.array([len(models[model]) for model in ids])
    members = utterances.vectors[utterances.rows(pl.Series([key for model in ids for key in models[model]]))]
    means = group_means(members, np.repeat(np.arange(len(ids)), counts))
    return Embeddings(path, ids, means.astype(np.float32)), counts
