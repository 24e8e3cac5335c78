"""Reading the recording conditions that sv extract writes beside embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from sv.errors import UserError, some
from sv.files.embeddings import find_rows
from sv.files.tables import Table, read_table
from sv.files.trials import read_enrolments
from sv.methods.conditions import Conditions
from sv.stages.speech import BANDWIDTH_TABLE, DURATION_TABLE

UNITS = {DURATION_TABLE: "seconds", BANDWIDTH_TABLE: "Hz"}


def read_measures(directories: Sequence[Path], table_name: str, ids: pl.Series) -> np.ndarray:
    """Return the value (ids,) of each utterance in the table `table_name` of any of the `directories`."""
    table: Table = {}
    for directory in directories:
        path = directory / table_name
        if not path.is_file():
            raise UserError(f"there is no {path}; run sv extract on the audio again (in a recipe, with --force)")
        entries = read_table(path, single=True)
        if conflicts := [key for key in entries.keys() & table.keys() if entries[key] != table[key]]:
            raise UserError(f"{path} and an earlier {table_name} have different values for {some(sorted(conflicts))}")
        table |= entries
    paths = " or ".join(str(directory / table_name) for directory in directories)
    rows = find_rows(ids, pl.Series(list(table)), f"{paths} has no value for")
    values = pl.Series(list(table.values())).cast(pl.Float64, strict=False).to_numpy()[rows]
    if not (is_valid := np.isfinite(values) & (values > 0)).all():
        raise UserError(f"{paths}: expected a positive number of {UNITS[table_name]} for {some(ids.filter(~is_valid))}")
    return values


def read_conditions(directories: Sequence[Path], ids: pl.Series, enrollments_path: Path | None = None) -> Conditions:
    """Return one row for each of `ids`, which name utterances, or with `enrollments_path` its models."""
    if not enrollments_path:
        return Conditions.from_recordings(*(read_measures(directories, table_name, ids) for table_name in UNITS))
    models = read_enrolments(enrollments_path, ids)
    seconds, bandwidths, *_ = read_conditions(directories, pl.Series([key for keys in models.values() for key in keys]))
    model_indices = np.repeat(np.arange(len(models)), [len(keys) for keys in models.values()])
    rows = find_rows(ids, pl.Series(list(models)), f"{enrollments_path} has no line for")
    return Conditions.from_recordings(seconds, bandwidths, model_indices).select_rows(rows)
