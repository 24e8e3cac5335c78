#!/usr/bin/env python3
from sv.methods.mixtures.settings import JfaSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.jfa import train_jfa

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(feature_dir: Input, ubm_or_hmm: Input, model: OutputDir, settings: JfaSettings, jobs: Jobs) -> None:
    """Train joint factor analysis, m + Ux + Vy + Dz.

    On a UBM the model is global. On a word HMM it is local, with a y and a z for each word, and its features
    must come from sv align-words.
    """
    train_jfa(feature_dir, ubm_or_hmm, model, settings, jobs)


if __name__ == "__main__":
    run(main)
