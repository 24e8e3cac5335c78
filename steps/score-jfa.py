#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputFile, run
from sv.stages.enrolled import CohortSettings
from sv.stages.joint_density import score_jfa

RESULT_VERSION = 1


def main(
    model: Input,
    backend: Input,
    feature_dir: Input,
    lists: Input,
    scores: OutputFile,
    settings: CohortSettings,
    jobs: Jobs,
    *,
    cohort: list[Input] | None = None,
) -> None:
    """Score LISTS/trials, whose models are in LISTS/enrolments, with JFA and a joint-density back end.

    --cohort FEATURE_DIR LISTS adds S-norm, against the models and tests of other speakers.
    """
    score_jfa(model, backend, feature_dir, lists, cohort, scores, settings, jobs)


if __name__ == "__main__":
    run(main)
