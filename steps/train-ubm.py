#!/usr/bin/env python3
from sv.methods.mixtures.settings import UbmSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.ubm import train_ubm

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    feature_dirs: list[Input], ubm: OutputDir, settings: UbmSettings, jobs: Jobs, *, initial: Input | None = None
) -> None:
    """Train a universal background model: diagonal, then with full covariances.

    --initial starts from a UBM, ours or Kaldi's, and not from a sample of the frames.
    """
    train_ubm(feature_dirs, ubm, initial, settings, jobs)


if __name__ == "__main__":
    run(main)
