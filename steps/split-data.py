#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import split

RESULT_VERSION = 1


def main(data_dir: Input, count: int, out_dir: OutputDir) -> None:
    """Split a data dir by speaker into OUT_DIR/1 to OUT_DIR/COUNT."""
    for number, part in enumerate(split(DataDir.read(data_dir), count), 1):
        part.write(out_dir / str(number))


if __name__ == "__main__":
    run(main)
