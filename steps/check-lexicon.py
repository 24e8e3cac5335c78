#!/usr/bin/env python3
import logging

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.lexicon import read_lexicon
from sv.runner.step import Input, OutputFile, run

RESULT_VERSION = 1


def main(data_dir: Input, lexicon: Input, summary: OutputFile) -> None:
    """Check that a lexicon covers the transcripts of a data dir."""
    from sv.methods.acoustic.transcripts import Lexicon  # Importing numba takes half a second.
    from sv.stages.aligning import check_vocabulary

    texts = DataDir.read(data_dir).tables.get("text")
    if not texts:
        raise UserError(f"{data_dir} has no transcripts in a file called text")
    coverage = check_vocabulary(texts, Lexicon(read_lexicon(lexicon)), lexicon)
    summary.write_text(coverage + "\n", "utf-8")
    logging.getLogger("sv").info(coverage)


if __name__ == "__main__":
    run(main)
