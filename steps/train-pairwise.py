#!/usr/bin/env python3
from sv.methods.backends.protocol import BackendSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.backends import train_backend

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    embeddings: list[Input],
    backend: OutputDir,
    settings: BackendSettings,
    jobs: Jobs,
    *,
    utt2spk: Input | None = None,
    spk2gender: Input | None = None,
) -> None:
    """Train a back end on pairs: scorer=gb, dplda or nplda.

    It is sv train-backend with checkpoints, and with non-target pairs of one gender, by --spk2gender:
    that file, or a data dir that may have it.
    """
    train_backend(embeddings, utt2spk, backend, settings, spk2gender, jobs)


if __name__ == "__main__":
    run(main)
