#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.domains import CoralSettings, apply_coral

RESULT_VERSION = 1


def main(
    embeddings: list[Input],
    target_embeddings: Input,
    out_dir: OutputDir,
    settings: CoralSettings,
    *,
    utt2spk: Input | None = None,
) -> None:
    """Give training embeddings the mean and covariance of a new domain's, before sv train-backend."""
    apply_coral(embeddings, target_embeddings, utt2spk, out_dir, settings)


if __name__ == "__main__":
    run(main)
