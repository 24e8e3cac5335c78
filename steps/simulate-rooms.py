#!/usr/bin/env python3
from sv.runner.step import Jobs, OutputDir, run
from sv.stages.packing import RoomSettings, simulate_rooms

RESULT_VERSION = 1


def main(out_dir: OutputDir, settings: RoomSettings, jobs: Jobs) -> None:
    """Simulate and pack room responses, for augmentation."""
    simulate_rooms(out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
