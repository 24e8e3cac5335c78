#!/usr/bin/env python3
from json import dumps

from sv.runner.step import Input, OutputFile, run
from sv.stages.evaluation import EvaluationSettings, evaluate
from sv.stages.summary import text_table

RESULT_VERSION = 1


def main(
    trials: Input,
    scores: Input,
    settings: EvaluationSettings,
    *,
    json: bool = False,
    utt2spk: Input | None = None,
    enrolments: Input | None = None,
    det: OutputFile | None = None,
    save: OutputFile | None = None,
) -> None:
    """Compute EER, minDCF, actual DCF, Cllr and minCllr.

    --utt2spk     adds confidence intervals, by resampling speakers
    --enrolments  a file like spk2utt, for the speakers of models in the trials
    --det         draws the DET curve (.png, .pdf or .svg)
    --save        stores the result for sv report, in place of printing the table
    """
    result, curve = evaluate(trials, scores, utt2spk, enrolments, settings)
    if det:
        from sv.stages.plots import det_plot, save_plot

        save_plot(det_plot({result["system"]: curve}), det)
    if save:
        save.write_text(dumps({**result, "det": curve}))
    if json:
        print(dumps(result))
    elif not save:
        print(text_table([result]))


if __name__ == "__main__":
    run(main)
