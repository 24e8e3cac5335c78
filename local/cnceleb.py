#!/usr/bin/env python3
import logging
import re
from pathlib import Path

import polars as pl

from sv.errors import UserError
from sv.files.audio import find_audio, find_listed
from sv.files.datadir import DataDir
from sv.files.tables import read_ids, read_lines
from sv.files.trials import PAIR, read_trials
from sv.files.utterances import Utterance
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe

RESULT_VERSION = 1

SPEAKER = r"id\d+"


def main(root: Input, data_dir: OutputDir, *, subset: str = "train", utterances: Input | None = None) -> None:
    """Make a data dir from CN-Celeb_flac or CN-Celeb2_flac. Speakers get the prefix cn-, unlike VoxCeleb's.

    Files whose names differ only after the last hyphen count as one session.

    --subset      train is data/, and only the speakers of dev/dev.lst if there is one;
                  eval is the audio of eval/lists/trials.lst, with that list's ids
    --utterances  keep only the files that this list names, as SPEAKER/FILE with any extension
    """
    if subset not in ("train", "eval"):
        raise UserError(f"--subset is train or eval, not {subset}")
    paths = training_files(root, utterances) if subset == "train" else evaluation_files(root)
    data = DataDir.of(Utterance(key, speaker(key, root), str(path.absolute())) for key, path in paths.items())
    DataDir(data.tables | {"utt2session": {key: key.rpartition("-")[0] or key for key in paths}}).write(data_dir)
    logging.getLogger("sv").info(describe(data))


def training_files(root: Path, listing: Path | None) -> dict[str, Path]:
    if listing:
        wanted = []
        for row, (number, line) in enumerate(read_lines(listing)):
            if name := re.search(rf'{SPEAKER}/[^\s,;"]+', line):
                wanted.append(name[0])
            elif re.search(SPEAKER, line) or (row and not line.startswith("#")):
                raise UserError(f"{listing}, line {number}: expected SPEAKER/FILE, such as id10001/speech-01-001.flac")
        paths = list(find_listed(wanted, [root / "data"], listing).values())
    else:
        paths = find_audio(root / "data")
    if (root / "dev/dev.lst").exists():  # The other speakers of data/ are those of eval/.
        kept = read_ids(root / "dev/dev.lst")
        paths = [path for path in paths if path.parent.name in kept]
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def evaluation_files(root: Path) -> dict[str, Path]:
    trials = root / "eval/lists/trials.lst"
    return find_listed(pl.concat(read_trials(trials).select(PAIR).get_columns()).unique(), [root / "eval"], trials)


def speaker(key: str, root: Path) -> str:
    if not (match := re.search(SPEAKER, key)):
        raise UserError(f"{root}: {key} has no speaker such as id00800 in its name")
    return f"cn-{match[0]}"


if __name__ == "__main__":
    run(main)
