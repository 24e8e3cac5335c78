#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, Source, run
from sv.stages.recalibration import RecalibrationSettings, calibrate_model

RESULT_VERSION = 2


def main(
    model: Source,
    labelled_dir: Input,
    new_model: OutputDir,
    settings: RecalibrationSettings,
    jobs: Jobs,
    *,
    babble: Input | None = None,
    music: Input | None = None,
    noise: Input | None = None,
    rooms: Input | None = None,
) -> None:
    """Copy a model, with a calibration for your kind of speech, and print its cross-validated error rates.

    LABELLED_DIR is SPEAKER/[SESSION/]FILE or a data dir, with speakers that the model was not trained on.
    Short, telephone-band and noisy speech, and several enrollment recordings, are simulated from it.
    The options name packs from sv pack-sounds or sv simulate-rooms. Without --noise, the noise is generated.
    """
    sounds = {"babble": babble, "music": music, "noise": noise, "rooms": rooms}
    print(calibrate_model(model, labelled_dir, new_model, sounds, settings, jobs))


if __name__ == "__main__":
    run(main)
