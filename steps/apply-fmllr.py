#!/usr/bin/env python3

from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1


def main(model: Input, feature_dir: Input, out_dir: OutputDir, jobs: Jobs) -> None:
    """Make speaker-adapted features. This needs no transcripts."""
    from sv.stages.adapting import apply_fmllr  # Importing numba takes half a second.

    apply_fmllr(model, feature_dir, out_dir, jobs)


if __name__ == "__main__":
    run(main)
