"""Fit the default model's calibration on DATA/speech/dev, and write it into the package under sv/calibrations/.

It is sv calibrate with more copies and stronger corruption, by DATA/noise/train and by simulated rooms, because
speech/dev is easy for this model.
"""

import argparse
import shutil
from pathlib import Path

from benchmarks.timing import CORES, sv
from sv.runner.console import session
from sv.stages.jobs import Jobs
from sv.stages.named_models import DEFAULT_MODEL, resolve_model
from sv.stages.recalibration import RecalibrationSettings, calibrate_model
from sv.stages.stored_calibration import get_shipped_directory
from sv.stages.stored_extractor import StoredExtractor

SETTINGS = RecalibrationSettings(
    condition_copies=55,
    recorded_fraction=0,
    noise_probability=0.25,
    noise_snrs=[0, 5, 10, 15],
    targets=60_000,
    nontargets=300_000,
    device="cpu",
)
ROOM_COUNT = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--work", type=Path, default=Path("exp/calibration"), help="holds embeddings that are reused")
    arguments = parser.parse_args()
    data_directory, work_directory = arguments.data.absolute(), arguments.work.absolute()
    for name in ("scratch", "model"):
        (work_directory / name).mkdir(parents=True, exist_ok=True)
    if not (work_directory / "rooms").exists():
        sv(f"pack-sounds {data_directory}/noise/train noise", work_directory)
        sv(f"simulate-rooms rooms count={ROOM_COUNT}", work_directory)
    sounds = {name: work_directory / name for name in ("noise", "rooms")}
    with session():
        model_directory, jobs = resolve_model(DEFAULT_MODEL), Jobs(CORES, work_directory / "scratch")
        directories = model_directory, data_directory / "speech/dev", work_directory / "model"
        print(calibrate_model(*directories, sounds, SETTINGS, jobs))
    output_directory = get_shipped_directory(StoredExtractor(model_directory).weights_digest)
    output_directory.mkdir(parents=True, exist_ok=True)
    print(f"wrote {shutil.copy(work_directory / 'model/calibration.yaml', output_directory)}")


if __name__ == "__main__":
    main()
