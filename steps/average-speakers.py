#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.backends import average_speakers

RESULT_VERSION = 1


def main(embeddings: list[Input], out_dir: OutputDir, *, utt2spk: Input | None = None) -> None:
    """Average each speaker's embeddings, as a cohort for score normalisation."""
    average_speakers(embeddings, utt2spk, out_dir)


if __name__ == "__main__":
    run(main)
