#!/usr/bin/env python3
from sv.methods.acoustic.settings import Tying
from sv.runner.step import Input, OutputDir, run

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(model: Input, feature_dir: Input, aligned_dir: Input, out_dir: OutputDir, settings: Tying) -> None:
    """Tie aligned triphone states with a decision tree, into senone alignments in OUT_DIR/ali.scp."""
    from sv.stages.aligning import tie_senones  # Importing numba takes half a second.

    tie_senones(model, feature_dir, aligned_dir, out_dir, settings)


if __name__ == "__main__":
    run(main)
