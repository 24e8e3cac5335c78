#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.scoring import QualitySettings, measure_quality

RESULT_VERSION = 1


def main(
    trials: Input,
    enrol_dir: Input,
    test_dir: Input,
    cohort: Input,
    quality: OutputFile,
    settings: QualitySettings,
    *,
    backend: Input | None = None,
    enrolments: Input | None = None,
) -> None:
    """Measure both sides of each trial for calibration: duration, embedding norm and top-cohort mean.

    The folders hold embeddings.scp and utt2dur. The options are those of sv score.
    """
    measure_quality(trials, enrol_dir, test_dir, cohort, quality, backend, enrolments, settings)


if __name__ == "__main__":
    run(main)
