#!/usr/bin/env python3
from sv.methods.acoustic.tied import TiedSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.words import train_hmm

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(feature_dir: Input, ubm: Input, hmm: OutputDir, settings: TiedSettings, jobs: Jobs) -> None:
    """Train a tied-mixture HMM for the words of `text`, on the Gaussians of a UBM.

    The features, and the UBM, should include the pauses. The first coefficient must rise with loudness.
    """
    train_hmm(feature_dir, ubm, hmm, settings, jobs)


if __name__ == "__main__":
    run(main)
