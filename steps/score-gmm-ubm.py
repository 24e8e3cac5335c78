#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputFile, run
from sv.stages.adapted import GmmUbmSettings, score_gmm_ubm

RESULT_VERSION = 1


def main(
    ubm: Input,
    feature_dir: Input,
    lists: Input,
    scores: OutputFile,
    settings: GmmUbmSettings,
    jobs: Jobs,
    *,
    cohort: list[Input] | None = None,
) -> None:
    """Score LISTS/trials with the UBM's means adapted by MAP to each model of LISTS/enrolments.

    --cohort FEATURE_DIR LISTS adds S-norm, against the models and tests of other speakers.
    """
    score_gmm_ubm(ubm, feature_dir, lists, cohort, scores, settings, jobs)


if __name__ == "__main__":
    run(main)
