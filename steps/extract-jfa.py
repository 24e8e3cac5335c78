#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.jfa import extract_jfa

RESULT_VERSION = 1


def main(model: Input, feature_dir: Input, out_dir: OutputDir, jobs: Jobs) -> None:
    """Compute each utterance's y- or z-vector, into OUT_DIR/embeddings.scp.

    A local vector has a part for each word of the HMM, which is zero if the word was not said.
    """
    extract_jfa(model, feature_dir, out_dir, jobs)


if __name__ == "__main__":
    run(main)
