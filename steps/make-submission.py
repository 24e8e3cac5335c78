#!/usr/bin/env python3
from sv.files.trials import read_scores, write_submission
from sv.runner.step import Input, OutputFile, run

RESULT_VERSION = 1


def main(scores: Input, submission: OutputFile) -> None:
    """Write scores as VoxSRC takes them: SCORE FILE1 FILE2, scaled to lie between 0 and 1."""
    write_submission(submission, read_scores(scores))


if __name__ == "__main__":
    run(main)
