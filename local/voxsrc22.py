#!/usr/bin/env python3
import logging
from pathlib import Path

import numpy as np
import polars as pl

from sv.files.audio import find_listed
from sv.files.datadir import DataDir
from sv.files.embeddings import find_rows
from sv.files.trials import PAIR, read_trials
from sv.files.utterances import Utterance
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe

RESULT_VERSION = 1


def main(trials: Input, roots: list[Input], data_dir: OutputDir) -> None:
    """Make a data dir for a VoxSRC-22 list, such as voxsrc2022_dev.txt or Track12_blind.txt.

    The ROOTS hold its audio, at any depth: VoxCeleb1 and VoxSRC2022_dev, Track12_test_data, or
    Track3_validation_data. Ids are as in the list.
    """
    listed = read_trials(trials)
    ids = pl.concat([listed[side] for side in PAIR]).unique().cast(pl.String).sort()
    paths, speakers = find_listed(ids, roots, trials), infer_speakers(listed, ids, trials)
    data = DataDir.of(Utterance(key, name, str(paths[key].absolute())) for key, name in zip(ids, speakers, strict=True))
    data.write(data_dir)
    logging.getLogger("sv").info(describe(data))


def infer_speakers(trials: pl.DataFrame, ids: pl.Series, path: Path) -> list[str]:
    """VoxCeleb's paths name their speakers. Other files share one where target trials link them."""
    from scipy.sparse import coo_array, csgraph

    links = trials.filter("target") if "target" in trials.columns else trials.clear()
    ends = tuple(find_rows(links[side], ids, f"{path} has no") for side in PAIR)
    groups = csgraph.connected_components(coo_array((np.ones(len(links)), ends), (len(ids), len(ids))))[1]
    named = ids.str.extract(r"(?:^|/)(id\d+)/").to_frame("name").with_columns(group=groups)
    name = pl.col("name")
    return named.select(pl.coalesce(name, name.min().over("group"), pl.format("unknown{}", "group")))["name"].to_list()


if __name__ == "__main__":
    run(main)
