"""The published models that have a name, and the table that `sv models` prints."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelScopeFile:
    repository: str
    revision: str
    file_name: str
    sha256: str


@dataclass(frozen=True)
class HuggingFaceRepository:
    """The repository's checkpoint and configuration, at its latest revision."""

    repository: str


@dataclass(frozen=True)
class ErrorRate:
    origin: Literal["measured", "published"]
    trials: str
    eer: float  # percent


@dataclass(frozen=True)
class NamedModel:
    source: ModelScopeFile | HuggingFaceRepository
    parameter_count: int
    license: str
    training_data: str
    error_rates: tuple[ErrorRate, ...]


def _describe_wespeaker_model(repository_suffix: str, parameter_count: int, *eers: float) -> NamedModel:
    """`eers` are from WeSpeaker's examples/voxceleb/v2/README.md: cosine after mean subtraction, without AS-norm."""
    trial_lists = "VoxCeleb1-O", "VoxCeleb1-E", "VoxCeleb1-H"
    error_rates = tuple(ErrorRate("published", trials, eer) for trials, eer in zip(trial_lists, eers, strict=True))
    source = HuggingFaceRepository(f"Wespeaker/wespeaker-voxceleb-{repository_suffix}")
    return NamedModel(source, parameter_count, "CC BY 4.0", "VoxCeleb2", error_rates)


NAMED_MODELS = {
    "campplus": NamedModel(
        ModelScopeFile(
            "iic/speech_campplus_sv_zh_en_16k-common_advanced",
            "v1.0.0",
            "campplus_cn_en_common.pt",
            "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
        ),
        6_848_544,
        "Apache-2.0",
        "Chinese and English, undisclosed",
        (ErrorRate("measured", "LibriSpeech dev-clean", 2.73),),
    ),
    "wespeaker-campplus-lm": _describe_wespeaker_model("campplus-LM", 7_176_224, 0.707, 0.845, 1.664),
    "wespeaker-ecapa1024-lm": _describe_wespeaker_model("ecapa-tdnn1024-LM", 14_657_088, 0.798, 0.993, 1.883),
    "wespeaker-resnet34-lm": _describe_wespeaker_model("resnet34-LM", 6_634_336, 0.797, 0.937, 1.695),
    "wespeaker-resnet221-lm": _describe_wespeaker_model("resnet221-LM", 23_792_224, 0.580, 0.729, 1.351),
    "wespeaker-resnet293-lm": _describe_wespeaker_model("resnet293-LM", 28_626_016, 0.532, 0.707, 1.311),
}


def format_model_table() -> str:
    rows = [["name", "parameters", "weights", "license", "training data", "EER %"]]
    for name, model in NAMED_MODELS.items():
        error_rates = ", ".join(f"{rate.eer:.2f} on {rate.trials}" for rate in model.error_rates)
        millions = model.parameter_count / 1e6
        sizes = [f"{millions:.1f}M", f"{4 * millions:.0f} MB"]
        rows.append([name, *sizes, model.license, model.training_data, f"{model.error_rates[0].origin}: {error_rates}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
