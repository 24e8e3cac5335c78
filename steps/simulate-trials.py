#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, run
from sv.stages.simulation import SimulationSettings, simulate_trials

RESULT_VERSION = 2


def main(
    data_dir: Input,
    out_dir: OutputDir,
    settings: SimulationSettings,
    jobs: Jobs,
    *,
    babble: Input | None = None,
    music: Input | None = None,
    noise: Input | None = None,
    rooms: Input | None = None,
) -> None:
    """Make trials of varied duration for calibration: a packed data dir, with OUT_DIR/trials.

    OUT_DIR/condition-trials adds short, narrow-band and noisy copies, and has the models of OUT_DIR/enrollments.
    The options name packed sounds, which corrupt those copies, and all copies of speakers with one session.
    """
    simulate_trials(
        data_dir, out_dir, {"babble": babble, "music": music, "noise": noise, "rooms": rooms}, settings, jobs
    )


if __name__ == "__main__":
    run(main)
