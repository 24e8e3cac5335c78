#!/usr/bin/env python3
from sv.methods.acoustic.settings import SenoneSettings
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(feature_dir: Input, alignments: Input, model: OutputDir, settings: SenoneSettings, jobs: Jobs) -> None:
    """Train a senone network, from senone alignments (ours or Kaldi's)."""
    from sv.stages.senones import train_senone_network  # Importing torch takes a second.

    train_senone_network(feature_dir, alignments, model, settings, jobs)


if __name__ == "__main__":
    run(main)
