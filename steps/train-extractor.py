#!/usr/bin/env python3
from sv.methods.networks.settings import Extractor
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(
    packed_dir: Input,
    model: OutputDir,
    settings: Extractor,
    jobs: Jobs,
    *,
    babble: Input | None = None,
    music: Input | None = None,
    noise: Input | None = None,
    rooms: Input | None = None,
) -> None:
    """Train an embedding network on packed audio. The options name packed sounds for augmentation."""
    from sv.stages.training import train_extractor  # Importing torch takes a second.

    train_extractor(
        packed_dir, model, {"babble": babble, "music": music, "noise": noise, "rooms": rooms}, settings, jobs
    )


if __name__ == "__main__":
    run(main)
