#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.archives import Dropping
from sv.stages.words import align_words

RESULT_VERSION = 1


def main(hmm: Input, feature_dir: Input, out_dir: OutputDir, settings: Dropping, jobs: Jobs) -> None:
    """Cut each utterance into the words of its `text`, and score how well they fit.

    OUT_DIR is a data dir on the same features, with ali.scp, ctm, utt2prompt_score and a vad.scp that marks the words.
    """
    align_words(hmm, feature_dir, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
