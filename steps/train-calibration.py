#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.calibration import CalibrationFiles, TrainCalibrationSettings, train_calibration

RESULT_VERSION = 1


def main(
    trials: Input,
    scores: list[Input],
    out_dir: OutputDir,
    settings: TrainCalibrationSettings,
    *,
    quality: Input | None = None,
    conditions: list[Input] | None = None,
    enrolments: Input | None = None,
    utt2session: Input | None = None,
) -> None:
    """Fit a map from one system's scores, or several systems', to log-likelihood ratios.

    The trials' speakers should be new to the systems, and must not be those of the evaluation.

    --quality      the same trials' file from sv measure-quality
    --conditions   the output directories of sv extract. The scale and offset then depend on each side's seconds of
                   speech, bandwidth and number of recordings, and the ratios are bounded.
    --enrolments   as in sv score
    --utt2session  a label for each recording session; by default the bounds treat every utterance as independent
    """
    train_calibration(trials, CalibrationFiles(scores, quality, conditions, enrolments), utt2session, out_dir, settings)


if __name__ == "__main__":
    run(main)
