"""Training the joint-density back end of a JFA model, weighing its components, and scoring with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import Field, PositiveFloat, PositiveInt

from sv.errors import UserError
from sv.files.models import read_arrays, read_description, write_part
from sv.methods.backends.joint_density import JointDensity, JointDensitySettings
from sv.methods.calibration import fit_logistic
from sv.settings import Settings, Share
from sv.stages.enrolled import CohortSettings, Enrolled, read_cohort, score_enrolled
from sv.stages.jfa import JfaModel
from sv.stages.jobs import Jobs
from sv.stages.prompted import SPEAKER_TRIALS

PART = "joint-density"
MAX_TERMS = 8192  # The regression holds their square, and all of them for every trial.


class ComponentSettings(Settings):
    penalty: PositiveFloat = Field(30.0, description="on the squared weights of the standardised terms")
    equal_share: Share = Field(0.8, description="of the plain sum, in the blend with the learnt one")
    max_trials: PositiveInt = Field(20_000, description="targets, and non-targets, drawn for training")


def train_joint_density(jfa: Path, folder: Path, lists: Path, out: Path, settings: JointDensitySettings) -> None:
    model, data = JfaModel.load(jfa), Enrolled.read(folder, lists, training=True)
    if not data.trials["target"].any():
        raise UserError(f"{lists / 'trials'} has no target trials")
    pairs = ((enrol, test) for _, enrol, test in data.only(data.trials.filter("target")).pairs(model))
    write_part(out, PART, {"jfa": model.tag}, vars(JointDensity.of_pairs(pairs, model.shape, settings)))


def weigh_components(
    jfa: Path, backend_path: Path, folder: Path, lists: Path, out: Path, settings: ComponentSettings
) -> None:
    name = SPEAKER_TRIALS if (lists / SPEAKER_TRIALS).exists() else "trials"
    (model, backend), data = _load(jfa, backend_path), Enrolled.read(folder, lists, training=True, name=name)
    if model.settings.vector != "z" or backend.enrol_basis.ndim != 2:
        raise UserError("only a diagonal back end on z-vectors splits into a term for each Gaussian")
    drawn = pl.int_range(pl.len()).shuffle(seed=0).over("target") < settings.max_trials
    data, gaussians = data.only(data.trials.filter(drawn)), len(model.reader.codebook)
    if model.shape[0] * gaussians > MAX_TERMS:
        raise UserError(
            f"{model.shape[0]} words times {gaussians} Gaussians are more than the {MAX_TERMS} weights that can be "
            "learnt; use fewer Gaussians, or set the system's components to null and take it out of the fusions"
        )
    terms = np.empty((len(data.trials), model.shape[0] * gaussians), np.float32)
    for numbers, enrol, test in data.pairs(model):
        terms[numbers] = backend.terms(enrol, test, gaussians)
    weights = fit_logistic(terms, data.trials["target"].to_numpy(), penalty=settings.penalty)[0]
    weights *= terms.sum(axis=1).std() / (terms @ weights.astype(np.float32)).std().clip(min=1e-20)
    blend = settings.equal_share + (1 - settings.equal_share) * weights
    write_part(out, PART, {"jfa": model.tag}, vars(backend.weighted(blend)))


def score_jfa(
    jfa: Path,
    backend: Path,
    folder: Path,
    lists: Path,
    cohort: Sequence[Path] | None,
    out: Path,
    settings: CohortSettings,
    jobs: Jobs,
) -> None:
    data = Enrolled.read(folder, lists)
    score_enrolled(*_load(jfa, backend), data, read_cohort(cohort, data), out, settings, jobs)


def _load(jfa: Path, backend: Path) -> tuple[JfaModel, JointDensity]:
    model = JfaModel.load(jfa)
    if read_description(backend, PART).get("jfa") != model.tag:
        raise UserError(f"{backend} was not trained for the model {jfa}")
    try:
        return model, JointDensity(**read_arrays(backend, PART))
    except TypeError as error:
        raise UserError(f"{backend} does not hold the arrays of a joint-density back end: {error}") from None
