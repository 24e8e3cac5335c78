#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.joint_density import ComponentSettings, weigh_components

RESULT_VERSION = 1


def main(
    model: Input, backend: Input, feature_dir: Input, lists: Input, out_dir: OutputDir, settings: ComponentSettings
) -> None:
    """Give a diagonal joint-density back end a weight for each word and Gaussian, learnt on development trials.

    LISTS holds `trials` and `enrolments`. Only the trials of LISTS/trials-impostor-correct count, if it is there.
    """
    weigh_components(model, backend, feature_dir, lists, out_dir, settings)


if __name__ == "__main__":
    run(main)
