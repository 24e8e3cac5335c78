#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.packing import PackSettings, pack_audio

RESULT_VERSION = 1


def main(data_dir: Input, out_dir: OutputDir, settings: PackSettings, jobs: Jobs) -> None:
    """Decode a training set into archives of mono 16-bit WAV, leaving out unusable files."""
    pack_audio(data_dir, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
