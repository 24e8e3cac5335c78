#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.calibration import require_all

RESULT_VERSION = 1


def main(scores: list[Input], out: OutputFile) -> None:
    """Join the calibrated scores of checks that must all pass, such as the speaker's and the prompt's."""
    require_all(scores, out)


if __name__ == "__main__":
    run(main)
