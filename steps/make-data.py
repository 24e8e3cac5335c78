#!/usr/bin/env python3
import logging

from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe, scan_speakers

RESULT_VERSION = 1


def main(audio_dir: Input, data_dir: OutputDir) -> None:
    """Make a data dir from audio in SPEAKER/[SESSION/]FILE.

    Ids are the relative paths, with white space written as in a URL (%20).
    A spk2gender file in AUDIO_DIR is taken over.
    """
    data = scan_speakers(audio_dir)
    data.write(data_dir)
    logging.getLogger("sv").info(describe(data))


if __name__ == "__main__":
    run(main)
