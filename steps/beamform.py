#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.beamforming import BeamformSettings, beamform

RESULT_VERSION = 1


def main(
    data_dir: Input,
    out_dir: OutputDir,
    settings: BeamformSettings,
    jobs: Jobs,
    *,
    model: Input | None = None,
    without: Input | None = None,
) -> None:
    """Combine each array's channels into one, by delay-and-sum, GEV or MVDR.

    An array is a multi-channel utterance, or the utterances that DATA_DIR/utt2array groups.
    --model    a mask network from sv train-masks, for method=gev and method=mvdr
    --without  a file of the microphones to leave out: names from utt2mic, or else channels from 0
    """
    beamform(data_dir, out_dir, model, without, settings, jobs)


if __name__ == "__main__":
    run(main)
