#!/usr/bin/env python3
from sv.methods.acoustic.settings import AlignerSettings
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(feature_dir: Input, lexicon: Input, model: OutputDir, settings: AlignerSettings, jobs: Jobs) -> None:
    """Train GMM-HMMs from transcripts: flat-start monophones, then tied triphones with LDA and MLLT."""
    from sv.stages.aligning import train_aligner  # Importing numba takes half a second.

    train_aligner(feature_dir, lexicon, model, settings, jobs)


if __name__ == "__main__":
    run(main)
