#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.archives import DroppingSome

RESULT_VERSION = 1


def main(model: Input, feature_dir: Input, out_dir: OutputDir, settings: DroppingSome, jobs: Jobs) -> None:
    """Align transcripts, into triphones.scp, words.ctm and loglikes (per frame)."""
    from sv.stages.aligning import align  # Importing numba takes half a second.

    align(model, feature_dir, out_dir, settings.max_dropped, jobs)


if __name__ == "__main__":
    run(main)
