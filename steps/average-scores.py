#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.calibration import average_scores

RESULT_VERSION = 1


def main(scores: list[Input], out: OutputFile) -> None:
    """Fuse systems by the mean of their scores, which should be on one scale."""
    average_scores(scores, out)


if __name__ == "__main__":
    run(main)
