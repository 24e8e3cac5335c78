#!/usr/bin/env python3
from sv.methods.networks.settings import Tuning
from sv.runner.step import Input, Jobs, OutputDir, Source, run
from sv.stages.named_models import resolve_model

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    start_model: Source,
    packed_dir: Input,
    model: OutputDir,
    settings: Tuning,
    jobs: Jobs,
    *,
    target: Input | None = None,
    labels: Input | None = None,
    babble: Input | None = None,
    music: Input | None = None,
    noise: Input | None = None,
    rooms: Input | None = None,
) -> None:
    """Train a network further on packed audio, alone or jointly with unlabelled speech.

    START_MODEL is a model directory, or a name from sv models.
    --target  packed audio of the new domain; its speakers are never read
    --labels  its pseudo-speakers, from sv cluster
    The other options name packed sounds for augmentation.
    """
    from sv.stages.tuning import fine_tune  # Importing torch takes a second.

    sounds = {"babble": babble, "music": music, "noise": noise, "rooms": rooms}
    fine_tune(resolve_model(start_model), packed_dir, model, target, labels, sounds, settings, jobs)


if __name__ == "__main__":
    run(main)
