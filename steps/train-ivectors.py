#!/usr/bin/env python3
from sv.methods.mixtures.settings import IvectorSettings
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.ivectors import train_ivectors

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    feature_dirs: list[Input],
    model: OutputDir,
    settings: IvectorSettings,
    jobs: Jobs,
    *,
    ubm: Input | None = None,
    posteriors: list[Input] | None = None,
    initial: Input | None = None,
) -> None:
    """Train an i-vector extractor, on a UBM or on senone posteriors.

    --ubm         a folder from sv train-ubm, or Kaldi's final.ubm or final.dubm
    --posteriors  folders from sv make-posteriors, or scp files of Kaldi's posteriors
    --initial     an extractor to go on from, ours or Kaldi's
    """
    train_ivectors(feature_dirs, model, ubm, posteriors or [], initial, settings, jobs)


if __name__ == "__main__":
    run(main)
