#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputFile, run
from sv.stages.checks import CheckSettings, check_decoding, check_disjoint
from sv.stages.data import describe

RESULT_VERSION = 1


def main(train_dir: Input, test_dir: Input, summary: OutputFile, settings: CheckSettings) -> None:
    """Check that no speaker or audio is in both sets, and that the audio can be read."""
    train, test = DataDir.read(train_dir), DataDir.read(test_dir)
    check_disjoint(train, test)
    check_decoding(train, train_dir, settings)
    check_decoding(test, test_dir, settings)
    summary.write_text(describe(train) + "\n")


if __name__ == "__main__":
    run(main)
