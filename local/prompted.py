#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.prompted import SplitSettings, split_corpus

RESULT_VERSION = 1


def main(corpus_dir: Input, name: str, data_dir: OutputDir, settings: SplitSettings) -> None:
    """Make the background, dev or eval set of a prompted corpus, from a data dir with `text`.

    Beside it go `enrolments`, `trials` and trials-TYPE, as from sv local/rsr2015. Tests are from other sessions
    than the enrolments: those of utt2session, or else a segment's recording or an id's folder.
    """
    split_corpus(corpus_dir, name, data_dir, settings)


if __name__ == "__main__":
    run(main)
