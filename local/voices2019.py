#!/usr/bin/env python3
import logging
from pathlib import Path

import polars as pl

from sv.errors import UserError, some
from sv.files.audio import find_audio, walk
from sv.files.datadir import DataDir
from sv.files.tables import read_table
from sv.files.trials import read_labelled_trials, write_trials
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe
from sv.stages.voices import file_stem, label_tables

RESULT_VERSION = 1


def main(root: Input, subset: str, data_dir: OutputDir) -> None:
    """Make a data dir, and DATA_DIR/trials, from the dev or eval set of the VOiCES 2019 challenge.

    ROOT is the unpacked VOiCES_competition.tar.gz. Ids are the files' stems, also in the trials.
    """
    if subset not in ("dev", "eval"):
        raise UserError(f"SUBSET is dev or eval, not {subset}")
    files = walk(root)

    def find(ending: str) -> Path:
        if not (found := [path for path in files if path.name.lower().endswith(ending.lower())]):
            raise UserError(f"{root} has no file whose name ends in {ending}")
        return found[0]

    key, enrolments = (
        find("dev-trial-keys.lst" if subset == "dev" else "eval.SID.trial-keys.lst"),
        find(f"{subset}-enroll.lst"),
    )
    trials, models = read_labelled_trials(key), read_table(enrolments, single=True)
    if missing := sorted(set(trials["enrol"].unique()) - models.keys()):
        raise UserError(f"{enrolments} does not enrol {some(missing)}")
    trials = trials.cast({"enrol": pl.String, "test": pl.String}).with_columns(
        pl.col("enrol").replace_strict({model: file_stem(path) for model, path in models.items()}),
        pl.col("test").replace_strict({path: file_stem(path) for path in trials["test"].unique()}),
    )
    folder = enrolments.parent.parent / f"sid_{subset}"
    audio, needed = (
        {path.stem: path for path in find_audio(folder)},
        {*trials["enrol"].unique(), *trials["test"].unique()},
    )
    if missing := sorted(needed - audio.keys()):
        raise UserError(f"{folder} has no audio for {some(missing)}, of {key}")
    names, origin = {name: name for name in needed}, key
    if subset == "eval":  # Its names are anonymous.
        origin = find("eval.SID.map")
        names = {file_stem(name): original for name, original in read_table(origin, single=True).items()}
        if missing := sorted(needed - names.keys()):
            raise UserError(f"{origin} has no line for {some(missing)}")
    tables = label_tables({name: names[name] for name in needed}, origin)
    data = DataDir(tables | {"wav.scp": {name: str(audio[name].absolute()) for name in needed}})
    data.write(data_dir)
    write_trials(data_dir / "trials", trials)
    logging.getLogger("sv").info(describe(data))


if __name__ == "__main__":
    run(main)
