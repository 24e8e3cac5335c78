#!/usr/bin/env python3
import logging

from sv.files.datadir import DataDir
from sv.runner.step import Input, OutputFile, run
from sv.stages.checks import CheckSettings, check_decoding, check_disjoint, check_files, check_trials

RESULT_VERSION = 1


def main(
    train_dir: Input,
    test_dir: Input,
    trials: Input,
    summary: OutputFile,
    settings: CheckSettings,
    *,
    enrolments: Input | None = None,
) -> None:
    """Check the trials' ids, that no speaker is in both sets, and that the audio can be read."""
    train, test = DataDir.read(train_dir), DataDir.read(test_dir)
    check_disjoint(train, test)
    counts = check_trials(trials, test, test_dir, enrolments)
    check_files(test, test_dir)
    check_decoding(train, train_dir, settings)
    check_decoding(test, test_dir, settings)
    summary.write_text(counts + "\n")
    logging.getLogger("sv").info(counts)


if __name__ == "__main__":
    run(main)
