#!/usr/bin/env python3
import json

from sv.runner.step import Input, OutputFile, run
from sv.stages.microphones import StudySettings, study

RESULT_VERSION = 1


def main(
    split_dir: Input,
    scores: Input,
    settings: StudySettings,
    *,
    save: OutputFile | None = None,
    poor: OutputFile | None = None,
) -> None:
    """Rank the microphones by their error rates, and average those.

    SPLIT_DIR is from sv split-arrays, and SCORES are those of its trials.
    --save  stores the result for sv report, in place of printing the ranking
    --poor  lists the poor microphones, for sv beamform --without; choose them on development data
    """
    result = study(split_dir, scores, settings)
    if poor:
        poor.write_text("".join(f"{name}\n" for name, row in result["microphones"].items() if row["poor"]), "utf-8")
    if save:
        save.write_text(json.dumps(result))
        return
    for name, row in result["microphones"].items():
        print(f"{name}  EER {row['eer']:.2f}%{'  poor' * row['poor']}")
    print(f"mean  EER {result['eer']:.2f}%")


if __name__ == "__main__":
    run(main)
