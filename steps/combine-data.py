#!/usr/bin/env python3
from sv.files.datadir import DataDir, combine
from sv.runner.step import Input, OutputDir, run

RESULT_VERSION = 1


def main(data_dirs: list[Input], out_dir: OutputDir) -> None:
    """Join data dirs. An scp table is kept if all of them have it."""
    combine([DataDir.read(folder) for folder in data_dirs]).write(out_dir)


if __name__ == "__main__":
    run(main)
