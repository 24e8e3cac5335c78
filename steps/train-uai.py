#!/usr/bin/env python3
from sv.methods.disentangling import UaiSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.disentangling import train_uai

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    embeddings: list[Input], model: OutputDir, settings: UaiSettings, jobs: Jobs, *, utt2spk: Input | None = None
) -> None:
    """Learn to split embeddings into speaker and nuisance parts, by unsupervised adversarial invariance.

    Speakers come from the utt2spk beside each of EMBEDDINGS, or from --utt2spk.
    """
    train_uai(embeddings, utt2spk, model, settings, jobs)


if __name__ == "__main__":
    run(main)
