#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.words import score_prompts

RESULT_VERSION = 1


def main(trials: Input, aligned_dir: Input, scores: OutputFile) -> None:
    """Score each trial by whether its test says the prompt, whoever speaks. The best score is 0."""
    score_prompts(trials, aligned_dir, scores)


if __name__ == "__main__":
    run(main)
