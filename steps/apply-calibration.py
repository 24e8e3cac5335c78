#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.calibration import CalibrationFiles, apply_calibration

RESULT_VERSION = 1


def main(
    calibration: Input,
    scores: list[Input],
    out: OutputFile,
    *,
    quality: Input | None = None,
    conditions: list[Input] | None = None,
    enrolments: Input | None = None,
) -> None:
    """Turn scores into log-likelihood ratios. Give the systems and options as for sv train-calibration."""
    apply_calibration(calibration, CalibrationFiles(scores, quality, conditions, enrolments), out)


if __name__ == "__main__":
    run(main)
