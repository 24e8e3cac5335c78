#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.features import FeatureSettings, make_features

RESULT_VERSION = 1


def main(data_dir: Input, out_dir: OutputDir, settings: FeatureSettings, jobs: Jobs) -> None:
    """Compute filter banks or MFCCs. OUT_DIR becomes a data dir with feats.scp.

    The features are Kaldi's. With speech_detector=silero they cover the speech only, as sv extract expects by default.
    """
    make_features(data_dir, out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
