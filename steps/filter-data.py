#!/usr/bin/env python3
from sv.files.datadir import DataDir
from sv.files.tables import read_ids
from sv.files.trials import needed_utterances, read_trials
from sv.runner.step import Input, OutputDir, run

RESULT_VERSION = 1


def main(
    data_dir: Input,
    out_dir: OutputDir,
    *,
    utterances: Input | None = None,
    speakers: list[Input] | None = None,
    trials: Input | None = None,
    enrolments: Input | None = None,
    exclude: bool = False,
) -> None:
    """Keep the listed utterances and speakers of a data dir or, with --exclude, the others.

    A list is any table: the first word of each line counts. --trials lists the utterances that those
    trials need, through --enrolments if they name models. Without a list, the data dir is copied.
    """
    data = DataDir.read(data_dir)
    listed = read_ids(utterances) if utterances else set()
    for path in speakers or []:
        listed |= data.of_speakers(read_ids(path)).utt2spk.keys()
    if trials:
        listed |= needed_utterances(read_trials(trials), trials, enrolments, data.utt2spk, data_dir)
    if utterances or speakers or trials:
        data = data.subset([key for key in data.utt2spk if (key in listed) != exclude])
    data.write(out_dir)


if __name__ == "__main__":
    run(main)
