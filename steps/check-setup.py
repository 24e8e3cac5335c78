#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.checks import Setup, check_setup

RESULT_VERSION = 1


def main(summary: OutputFile, settings: Setup, *, sounds: list[Input] | None = None) -> None:
    """Check a front end, a device and folders of sounds."""
    summary.write_text(check_setup(sounds or [], settings) + "\n")


if __name__ == "__main__":
    run(main)
