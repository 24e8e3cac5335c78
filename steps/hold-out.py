#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import HoldOut, hold_out

RESULT_VERSION = 1


def main(data_dir: Input, rest_dir: OutputDir, held_out_dir: OutputDir, settings: HoldOut) -> None:
    """Split off random speakers, for development or evaluation."""
    rest, held_out = hold_out(DataDir.read(data_dir), settings)
    rest.write(rest_dir)
    held_out.write(held_out_dir)


if __name__ == "__main__":
    run(main)
