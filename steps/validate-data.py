#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.runner.step import Input, run
from sv.stages.checks import check_files
from sv.stages.data import describe

RESULT_VERSION = 1


def main(data_dir: Input) -> None:
    """Check that a data dir's tables agree with each other, and that the files they name exist."""
    data = DataDir.read(data_dir)
    check_files(data, data_dir)
    print(f"{data_dir}: {describe(data)}")


if __name__ == "__main__":
    run(main)
