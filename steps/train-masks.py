#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.masks import MaskJob, train_masks

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    data_dir: Input,
    model: OutputDir,
    settings: MaskJob,
    jobs: Jobs,
    *,
    rooms: Input | None = None,
    noise: list[Input] | None = None,
) -> None:
    """Train the mask network of the GEV and MVDR beamformers.

    With --rooms (from sv simulate-arrays) and --noise (packed sounds), DATA_DIR is packed clean speech.
    Without them, for loss=mse, it holds recorded arrays, and its utt2source names their clean audio.
    """
    train_masks(data_dir, model, rooms, noise or [], settings, jobs)


if __name__ == "__main__":
    run(main)
