#!/usr/bin/env python3
import logging
import re
from pathlib import Path, PurePosixPath

import polars as pl

from sv.errors import UserError, some
from sv.files.audio import find_by_stem
from sv.files.tables import read_lines, write_table
from sv.files.trials import write_trials
from sv.runner.step import Input, OutputDir, run
from sv.stages.calls import Side, calls_data, read_rows
from sv.stages.data import describe

RESULT_VERSION = 1

CONDITIONS = [f"c{number}" for number in range(1, 10)]
COLUMNS = ["enrol", "stem", "channel", "label", "scored", *CONDITIONS]


def main(root: Input, data_dir: OutputDir, *, protocol: str = "coreext") -> None:
    """Make a data dir from NIST SRE 2010. --protocol is core, or coreext for the extended trials.

    Beside it go `enrolments`, and trials-c1 to trials-c9, each also with -female and -male.
    """
    if not (root / "keys").is_dir() and (root / "eval").is_dir():
        root = root / "eval"
    trials, models = (
        read_key(root / f"keys/{protocol}-{protocol}.trialkey.csv"),
        read_models(root / f"train/{protocol}.trn"),
    )
    if unknown := set(trials["enrol"].unique()) - models.keys():
        raise UserError(f"{root}/train/{protocol}.trn does not enrol {some(sorted(unknown))}")
    models = {model: models[model] for model in trials["enrol"].unique().sort()}
    trials = trials.with_columns(
        gender=pl.col("enrol").replace_strict({key: value[0] for key, value in models.items()})
    )

    # Without these ids, the test speakers could not be kept out of training.
    model_keys = sorted(root.glob(f"keys/{protocol}.modelkey.csv")) or sorted(root.glob("keys/*modelkey*"))
    pins = {model: pin for path in model_keys for model, pin, *_ in read_rows(path, 2)}
    if unknown := models.keys() - pins.keys():
        raise UserError(f"{root}/keys/{protocol}.modelkey.csv is needed, with the speakers of {some(sorted(unknown))}")
    pins = {model: pin for model, pin in pins.items() if pin != "NOT_SCORED"}
    speakers = {model: f"sre-{pins.get(model, f'model{model}')}_{gender}" for model, (gender, _) in models.items()}
    # A test's speaker is known only through its target trials; without one, it counts as its own.
    owners = {
        test: (test, gender) for test, gender in trials.select("test", "gender").unique().sort("test", "gender").rows()
    }
    targets = trials.filter("target").select("test", "enrol", "gender").rows()
    owners |= {test: (speakers[model], gender) for test, model, gender in targets}
    owners |= {key: (speakers[model], gender) for model, (gender, keys) in models.items() for key in keys}

    files = find_by_stem([root / "data"])
    if missing := sorted({key[:-2] for key in owners} - files.keys()):
        raise UserError(f"{root / 'data'} has no audio for {some(missing)}")
    data = calls_data(Side(key, *owner, files[key[:-2]], key[-1]) for key, owner in owners.items())
    data.write(data_dir)
    write_table(data_dir / "enrolments", {model: " ".join(keys) for model, (_, keys) in models.items()})
    for condition in CONDITIONS:
        chosen = trials.filter(pl.col(condition) == "y")
        write_trials(data_dir / f"trials-{condition}", chosen)
        for gender in ("female", "male"):
            write_trials(data_dir / f"trials-{condition}-{gender}", chosen.filter(gender=gender[0]))
    logging.getLogger("sv").info(describe(data))


def read_key(path: Path) -> pl.DataFrame:
    """The scored trials. A test is called STEM-CHANNEL, in lower case."""
    lines = pl.DataFrame(list(read_lines(path)), {"number": pl.Int64, "line": pl.String}, orient="row")
    fields = pl.col("line").str.replace_all(r'[\s"]', "").str.splitn(",", len(COLUMNS) + 1)
    key = lines.select("number", fields.struct.rename_fields([*COLUMNS, "rest"])).unnest("line").drop("rest")
    key = key.with_columns(pl.exclude("number", "enrol").str.to_lowercase())
    flags = pl.col("scored", *CONDITIONS).is_in(["y", "n"])
    named = (pl.col("enrol") != "") & (pl.col("stem") != "") & pl.col("channel").is_in(["a", "b"])
    valid = (pl.all_horizontal(flags) & named & pl.col("label").is_in(["target", "nontarget"])).fill_null(False)
    header = (pl.int_range(pl.len()) == 0) & ~pl.any_horizontal(flags).fill_null(False)
    if (odd := key.filter(~valid & ~header)).height or not key.filter(valid).height:
        number = odd["number"][0] if odd.height else 1
        raise UserError(f"{path}, line {number}: expected model, file, channel, target or nontarget, and ten Y/N flags")
    test = pl.col("stem").str.extract(r"([^/]+?)(\.sph)?$") + "-" + pl.col("channel")
    return key.filter(valid, scored="y").with_columns(test=test, target=pl.col("label") == "target")


def read_models(path: Path) -> dict[str, tuple[str, list[str]]]:
    """Each model's gender and utterances."""
    models = {}
    for number, line in read_lines(path):
        model, *fields = line.split()
        sides = [re.fullmatch(r"(.+):([ab])", field.lower()) for field in fields[1:]]
        if not sides or not all(sides) or fields[0].lower() not in ("m", "f"):
            raise UserError(f"{path}, line {number}: expected a model, m or f, and PATH:A or PATH:B")
        models[model] = fields[0].lower(), [f"{PurePosixPath(side[1]).stem}-{side[2]}" for side in sides if side]
    return models


if __name__ == "__main__":
    run(main)
