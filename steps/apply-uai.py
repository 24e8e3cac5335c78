#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.disentangling import apply_uai

RESULT_VERSION = 1


def main(model: Input, embeddings: Input, out_dir: OutputDir) -> None:
    """Keep the speaker part of each embedding, in OUT_DIR/embeddings.scp."""
    apply_uai(model, embeddings, out_dir)


if __name__ == "__main__":
    run(main)
