#!/usr/bin/env python3
import logging

from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.utterances import Utterance
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import file_id

RESULT_VERSION = 1


def main(root: Input, data_dir: OutputDir) -> None:
    """Make a data dir from any audio whose speakers are unknown. As in Kaldi, each file is its own speaker."""
    paths = {file_id(path, root): path for path in find_audio(root)}
    DataDir.of(Utterance(key, key, str(path.absolute())) for key, path in paths.items()).write(data_dir)
    logging.getLogger("sv").info(f"{len(paths)} utterances")


if __name__ == "__main__":
    run(main)
