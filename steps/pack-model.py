#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, Source, run
from sv.stages.packed_model import Packing, pack_model

RESULT_VERSION = 1


def main(
    model: Source,
    out_dir: OutputDir,
    settings: Packing,
    *,
    backend: Input | None = None,
    cohort: Input | None = None,
    calibration: Input | None = None,
) -> None:
    """Put an extractor and all that scores it into one folder, for sv verify.

    Give the --backend, --cohort and settings of sv score, and the --calibration that was trained on those scores.
    """
    pack_model(model, out_dir, backend, cohort, calibration, settings)


if __name__ == "__main__":
    run(main)
