#!/usr/bin/env python3
import json
import logging

from sv.runner.step import Input, Jobs, OutputFile, run
from sv.stages.disentangling import Probing, probe

RESULT_VERSION = 1


def main(embeddings: Input, data_dir: Input, result_json: OutputFile, settings: Probing, jobs: Jobs) -> None:
    """Measure how well each labelled factor can be read from embeddings, beside chance.

    factors=[room,gender] reads DATA_DIR/utt2room and DATA_DIR/spk2gender. Probes are tested on speakers
    that they never met, except that of the speakers themselves (spk). Chance is the commonest label's share.
    """
    result = probe(embeddings, data_dir, settings, jobs)
    result_json.write_text(json.dumps(result, indent=1) + "\n")
    for factor, row in result["probes"].items():
        summary = f"{factor}: {row['accuracy']:.1f}% of {row['utterances']} utterances; chance is {row['chance']:.1f}%"
        logging.getLogger("sv").info(summary)


if __name__ == "__main__":
    run(main)
