"""One directory with an extractor and everything that scores its embeddings."""

import os
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from sv.errors import UserError
from sv.files.models import read_arrays, read_description, write_part
from sv.methods.backends.backend import Backend
from sv.methods.backends.comparing import TrialScorer
from sv.methods.backends.scoring import Normalisation
from sv.methods.condition_calibration import ConditionCalibration
from sv.methods.networks.settings import Hardware
from sv.settings import Settings, borrowed
from sv.stages.ivector_model import is_ivector_model
from sv.stages.named_models import resolve_model
from sv.stages.speech import DEFAULT_SPEECH_DETECTOR, SpeechDetectorName, SpeechDetectorSettings
from sv.stages.stored_calibration import get_shipped_directory, load_calibration
from sv.stages.stored_extractor import StoredExtractor
from sv.stages.training_speakers import SPEAKER_PARTS


class Packing(Settings):
    norm: Literal["none", "z", "t", "s", "as"] | None = Field(None, description="null is as with a cohort, else none")
    top: int = borrowed(Normalisation, "top")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = borrowed(Hardware, "precision")
    speech_detector: SpeechDetectorName | None = Field(
        None, description=f"silero or none; by default the model's, and otherwise {DEFAULT_SPEECH_DETECTOR}"
    )

    @property
    def normalisation(self) -> Normalisation | None:
        return None if self.norm in (None, "none") else Normalisation.parse({"norm": self.norm, "top": self.top})


class LoadedModel(NamedTuple):
    directory: Path
    extractor: StoredExtractor
    scorer: TrialScorer
    precision: str
    speech_detector: SpeechDetectorName


def pack_model(
    model: Path, out: Path, backend: Path | None, cohort: Path | None, calibration: Path | None, settings: Packing
) -> None:
    """A cohort brings adaptive S-norm unless the settings say otherwise, as in sv score."""
    from sv.files.embeddings import read_embeddings  # Both import polars, which sv verify does not need.
    from sv.stages.backends import load_backend, save_backend

    model = resolve_model(model)
    dim, scorer = StoredExtractor(model).dim, load_backend(backend) if backend else Backend()
    arrays = {"cohort": read_embeddings(cohort).vectors} if cohort else {}
    for path, found in ((backend, scorer.input_dim), (cohort, cohort and arrays["cohort"].shape[1])):
        if found and found != dim:
            raise UserError(f"{path} has {found} dimensions, but {model} has {dim}")
    if settings.normalisation and not cohort:
        raise UserError("score normalisation needs --cohort")
    if calibration:
        _check_calibration(calibration, bool(cohort), settings.speech_detector)
        copy_parts(calibration, out, "calibration")
    copy_parts(model, out, "model", *SPEAKER_PARTS)
    save_backend(scorer, out)
    description = settings.model_dump(exclude_none=True) | {"norm": settings.norm or ("as" if cohort else "none")}
    write_part(out, "verifier", description, arrays)


def _check_calibration(directory: Path, has_cohort: bool, speech_detector: str | None) -> None:
    calibration = load_calibration(directory)
    if len(calibration.score_weights) > 1:
        raise UserError(f"{directory} fuses several systems, but a model directory holds one")
    if calibration.uses_quality and not has_cohort:
        raise UserError(f"{directory} measures quality, which needs --cohort")
    if isinstance(calibration, ConditionCalibration) and speech_detector not in (None, calibration.speech_detector):
        raise UserError(
            f"{directory} was fitted with speech_detector={calibration.speech_detector}, not {speech_detector}"
        )


def copy_parts(source_directory: Path, output_directory: Path, *parts: str) -> None:
    for part in parts:
        for path in _list_part_files(source_directory, part):
            shutil.copyfile(path, output_directory / path.name)


def load_model(name_or_path: str | os.PathLike[str]) -> LoadedModel:
    """A bare extractor scores by cosine, with the included calibration if there is one for its weights."""
    model = resolve_model(name_or_path)
    nested_models = [*model.glob("*/verifier.yaml"), *model.glob("verifiers/*/verifier.yaml")]
    if nested_models and not (model / "model.yaml").exists():
        raise UserError(f"{model} is no model, but holds some; choose one, such as {min(nested_models).parent}")
    settings, backend, cohort = Packing(), Backend(), None
    # Either file of a part counts, so that half a part is an error and not a model that scores without it.
    is_packed = _list_part_files(model, "verifier") or _list_part_files(model, "backend")
    if is_packed:
        from sv.stages.backends import load_backend

        if not (model / "verifier.yaml").exists():
            raise UserError(
                f"{model} has a back end but no verifier.yaml; copy it whole, or make it with sv pack-model"
            )
        settings, backend = Packing.parse(read_description(model, "verifier")), load_backend(model)
        if (vectors := read_arrays(model, "verifier").get("cohort")) is not None:
            cohort = backend.transform(vectors)
    extractor, calibration = StoredExtractor(model), None
    if _list_part_files(model, "calibration"):
        calibration = load_calibration(model)
    elif not is_packed and (shipped_directory := get_shipped_directory(extractor.weights_digest)).is_dir():
        calibration = load_calibration(shipped_directory)
    speech_detector = settings.speech_detector or DEFAULT_SPEECH_DETECTOR
    if isinstance(calibration, ConditionCalibration):
        speech_detector = SpeechDetectorSettings.parse({"speech_detector": calibration.speech_detector}).speech_detector
    scorer = TrialScorer(backend, cohort, settings.normalisation, settings.top, calibration)
    return LoadedModel(model, extractor, scorer, settings.precision, speech_detector)


def has_condition_calibration(model: Path) -> bool:
    """Return whether `model` is a network or i-vector extractor whose calibration accounts for the bandwidth."""
    if _list_part_files(model, "calibration"):
        return isinstance(load_calibration(model), ConditionCalibration)
    if is_ivector_model(model):
        return False
    return get_shipped_directory(StoredExtractor(model).weights_digest).is_dir()


def _list_part_files(directory: Path, part: str) -> list[Path]:
    return [path for suffix in ("yaml", "safetensors") if (path := directory / f"{part}.{suffix}").exists()]
