#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import Sampling, sample

RESULT_VERSION = 1


def main(data_dir: Input, out_dir: OutputDir, settings: Sampling) -> None:
    """Keep a few random utterances of each speaker."""
    sample(DataDir.read(data_dir), settings).write(out_dir)


if __name__ == "__main__":
    run(main)
