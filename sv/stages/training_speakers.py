"""The names of a model's training speakers, on whom it must not be calibrated.

They are in centres.yaml for a network, and in speakers.yaml for an i-vector extractor. They are not in model.yaml,
because galleries hold its digest.
"""

from collections.abc import Iterable
from pathlib import Path

from sv.files.config import write_yaml
from sv.files.models import FORMAT, read_description

SPEAKER_PARTS = "centres", "speakers"


def write_training_speakers(model_directory: Path, speakers: Iterable[str]) -> None:
    write_yaml(model_directory / "speakers.yaml", {"format": FORMAT, "speakers": sorted(set(speakers))})


def read_training_speakers(model_directory: Path) -> set[str]:
    """Return an empty set for a model that does not record them."""
    speakers = set()
    for part in SPEAKER_PARTS:
        if (model_directory / f"{part}.yaml").exists():
            speakers.update(read_description(model_directory, part)["speakers"])
    return speakers
