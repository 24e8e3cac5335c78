#!/usr/bin/env python3
from sv.methods.backends.protocol import BackendSettings
from sv.runner.step import Input, OutputDir, run
from sv.stages.backends import train_backend

RESULT_VERSION = 1


def main(
    embeddings: list[Input], backend: OutputDir, settings: BackendSettings, *, utt2spk: Input | None = None
) -> None:
    """Fit centring, LDA, length normalisation and PLDA.

    EMBEDDINGS are folders from sv extract, or scp or ark files. Speakers come from the utt2spk
    beside each, or from --utt2spk.
    """
    train_backend(embeddings, utt2spk, backend, settings)


if __name__ == "__main__":
    run(main)
