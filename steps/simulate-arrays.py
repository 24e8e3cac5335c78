#!/usr/bin/env python3
from sv.runner.step import Jobs, OutputDir, run
from sv.stages.masks import ArraySettings, simulate_arrays

RESULT_VERSION = 1


def main(out_dir: OutputDir, settings: ArraySettings, jobs: Jobs) -> None:
    """Simulate rooms with scattered microphones and sources, for sv train-masks."""
    simulate_arrays(out_dir, settings, jobs)


if __name__ == "__main__":
    run(main)
