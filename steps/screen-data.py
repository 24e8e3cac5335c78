#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.features import ScreeningSettings, screen

RESULT_VERSION = 2


def main(data_dir: Input, out_dir: OutputDir, settings: ScreeningSettings, jobs: Jobs) -> None:
    """Keep the utterances in which the detector and a front end find speech, and list others in OUT_DIR/dropped."""
    screen(data_dir, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
