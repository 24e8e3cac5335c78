#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.packing import Rate, pack_sounds

RESULT_VERSION = 1


def main(folders: list[Input], out_dir: OutputDir, settings: Rate, jobs: Jobs) -> None:
    """Pack folders of babble, music, noise or room responses, for augmentation."""
    pack_sounds(folders, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
