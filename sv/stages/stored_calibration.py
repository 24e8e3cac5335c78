"""Reading and writing calibrations, and finding the one that the package includes for published weights.

Format 1 is an affine calibration, with its arrays in calibration.safetensors. Format 2 depends on the recording
conditions and is entirely in calibration.yaml; releases that would ignore the conditions refuse its format number.
"""

from pathlib import Path

from sv.errors import UserError
from sv.files.config import read_yaml, write_yaml
from sv.files.models import read_arrays, read_description, write_part
from sv.methods.calibration import Calibration
from sv.methods.condition_calibration import ConditionCalibration

CONDITION_FORMAT = 2
# One subdirectory for each model, named by the start of its StoredExtractor.weights_digest.
SHIPPED_DIRECTORY = Path(__file__).parent.parent / "calibrations"
DIGEST_LENGTH = 16


def save_calibration(calibration: Calibration | ConditionCalibration, output_directory: Path) -> None:
    if isinstance(calibration, Calibration):
        write_part(output_directory, "calibration", {}, vars(calibration))
    else:
        write_yaml(output_directory / "calibration.yaml", {"format": CONDITION_FORMAT, **calibration.model_dump()})


def load_calibration(directory: Path) -> Calibration | ConditionCalibration:
    path = directory / "calibration.yaml"
    if path.is_file():
        description = read_yaml(path)
        if description.pop("format", None) == str(CONDITION_FORMAT):
            try:
                return ConditionCalibration.parse(description)
            except UserError as error:
                raise UserError(f"{path}: {error}") from None
    read_description(directory, "calibration")
    try:
        return Calibration(**read_arrays(directory, "calibration"))
    except TypeError as error:
        raise UserError(f"{directory} does not hold the arrays of a calibration: {error}") from None


def get_shipped_directory(weights_digest: str) -> Path:
    """Return the directory of the included calibration for these weights. It does not exist for most."""
    return SHIPPED_DIRECTORY / weights_digest[:DIGEST_LENGTH]
