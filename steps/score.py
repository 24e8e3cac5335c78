#!/usr/bin/env python3
from sv.methods.backends.scoring import Normalisation
from sv.runner.step import Input, OutputFile, run
from sv.stages.scoring import score_trials

RESULT_VERSION = 1


def main(
    trials: Input,
    enrol_scp: Input,
    test_scp: Input,
    scores: OutputFile,
    settings: Normalisation,
    *,
    backend: Input | None = None,
    cohort: Input | None = None,
    enrolments: Input | None = None,
) -> None:
    """Score trials by cosine or with a back end, into lines of ENROL TEST SCORE.

    --backend     a folder from sv train-backend, Kaldi's plda file, or a Kaldi folder
                  with mean.vec, transform.mat and plda
    --cohort      embeddings to normalise the scores against
    --enrolments  a file like spk2utt, if the trials name models of several utterances
    """
    score_trials(trials, enrol_scp, test_scp, scores, backend, cohort, enrolments, settings)


if __name__ == "__main__":
    run(main)
