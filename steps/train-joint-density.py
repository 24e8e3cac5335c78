#!/usr/bin/env python3
from sv.methods.backends.joint_density import JointDensitySettings
from sv.runner.step import Input, OutputDir, run
from sv.stages.joint_density import train_joint_density

RESULT_VERSION = 1


def main(model: Input, feature_dir: Input, lists: Input, backend: OutputDir, settings: JointDensitySettings) -> None:
    """Fit a joint-density back end for a JFA model, on the target trials of LISTS/trials and LISTS/enrolments."""
    train_joint_density(model, feature_dir, lists, backend, settings)


if __name__ == "__main__":
    run(main)
