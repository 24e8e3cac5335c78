#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.augment import CopySettings, make_copies

RESULT_VERSION = 1


def main(
    data_dir: Input,
    out_dir: OutputDir,
    settings: CopySettings,
    jobs: Jobs,
    *,
    babble: Input | None = None,
    music: Input | None = None,
    noise: Input | None = None,
    rooms: Input | None = None,
) -> None:
    """Store augmented copies of a data dir. The options name packed sounds."""
    make_copies(data_dir, out_dir, {"babble": babble, "music": music, "noise": noise, "rooms": rooms}, settings, jobs)


if __name__ == "__main__":
    run(main)
