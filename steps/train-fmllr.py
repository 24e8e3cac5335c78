#!/usr/bin/env python3
from sv.methods.acoustic.settings import FmllrSettings
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(feature_dir: Input, alignments: Input, model: OutputDir, settings: FmllrSettings, jobs: Jobs) -> None:
    """Fit LDA, MLLT and a speaker-adapted model for fMLLR, from senone alignments (ours or Kaldi's)."""
    from sv.stages.adapting import train_fmllr  # Importing numba takes half a second.

    train_fmllr(feature_dir, alignments, model, settings, jobs)


if __name__ == "__main__":
    run(main)
