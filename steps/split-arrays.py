#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.checks import CheckSettings
from sv.stages.microphones import split_arrays

RESULT_VERSION = 1


def main(data_dir: Input, trials: Input, out_dir: OutputDir, settings: CheckSettings, jobs: Jobs) -> None:
    """Turn trials between arrays into trials between their single microphones.

    OUT_DIR is a data dir of the channels. Score OUT_DIR/trials, and then use sv study-microphones.
    """
    split_arrays(data_dir, trials, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
