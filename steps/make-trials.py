#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.files.trials import write_trials
from sv.runner.step import Input, OutputFile, run
from sv.stages.trials import TrialSettings, make_trials

RESULT_VERSION = 1


def main(data_dir: Input, trials: OutputFile, settings: TrialSettings) -> None:
    """Draw target and non-target trials from a data dir."""
    write_trials(trials, make_trials(DataDir.read(data_dir), settings))


if __name__ == "__main__":
    run(main)
