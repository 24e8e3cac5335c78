#!/usr/bin/env python3
import gzip
import logging
import zlib
from pathlib import Path

import polars as pl

from sv.errors import UserError, some
from sv.files.audio import find_by_stem
from sv.files.datadir import DataDir
from sv.files.tables import Table, read_lines
from sv.files.trials import read_labelled_trials, write_trials
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe
from sv.stages.voices import file_stem, label_tables, parse_name

RESULT_VERSION = 1

MAX_UNPACKED_BYTES = 1 << 28


def main(
    release: Input,
    trials: Input,
    enrol_scp: Input,
    enrol_chmap: Input,
    test_scp: Input,
    test_chmap: Input,
    data_dir: OutputDir,
) -> None:
    """Make a data dir of arrays, and DATA_DIR/trials, from a MultiSV list and the VOiCES release.

    Each side has an scp of ID=NAME, and a channel map of NAME=PATH PATH ... The trials may be gzipped.
    Arrays keep the trials' ids, and their utterances are ID-MICROPHONE.
    """
    listed, audio = read_listed(trials, data_dir), find_by_stem([release])
    names: Table = {}
    array_of: Table = {}
    if both := sorted(set(listed["enrol"].unique()) & set(listed["test"].unique())):
        raise UserError(f"{trials} has {some(both)} on both sides, but each side has its own channel map")
    for side, scp, chmap in (("enrol", enrol_scp, enrol_chmap), ("test", test_scp, test_chmap)):
        logical, channels = read_map(scp), read_map(chmap)
        for array in sorted(listed[side].unique()):
            if array not in logical:
                raise UserError(f"{scp} has no line for {array}, of {trials}")
            if logical[array] not in channels:
                raise UserError(f"{chmap} has no line for {logical[array]}, of {scp}")
            for path in channels[logical[array]].split():
                name = file_stem(path).lower()
                if name not in audio:
                    raise UserError(f"{release} has no audio for {path}, of {chmap}; arrays need the whole release")
                key = f"{array}-{parse_name(name, chmap).get('mic', 'src')}"
                if names.setdefault(key, name) != name:
                    raise UserError(f"{chmap}: the line for {logical[array]} has one microphone twice")
                array_of[key] = array
    sources = {key: str(audio[name].absolute()) for key, name in names.items()}
    data = DataDir(label_tables(names, release) | {"wav.scp": sources, "utt2array": array_of})
    data.write(data_dir)
    write_trials(data_dir / "trials", listed)
    logging.getLogger("sv").info(describe(data))


def read_listed(path: Path, scratch: Path) -> pl.DataFrame:
    plain = scratch / "trials" if path.suffix.lower() == ".gz" else path
    try:
        if plain != path:
            with gzip.open(path) as file:
                if plain.write_bytes(file.read(MAX_UNPACKED_BYTES + 1)) > MAX_UNPACKED_BYTES:
                    raise UserError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB; unpack it yourself")
        return read_labelled_trials(plain)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {error}") from None
    except UserError as error:
        raise UserError(str(error).replace(str(plain), str(path))) from None


def read_map(path: Path) -> Table:
    table: Table = {}
    for number, line in read_lines(path):
        key, _, value = map(str.strip, line.partition("="))
        if not (key and value) or table.setdefault(key, value) != value:
            raise UserError(f"{path}, line {number}: expected NAME=VALUE with a new name, found {line[:80]!r}")
    return table


if __name__ == "__main__":
    run(main)
