#!/usr/bin/env python3
import csv
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sv.errors import UserError, suggest
from sv.files.audio import find_audio
from sv.files.datadir import GENDERS, DataDir
from sv.files.tables import Table, read_text
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe
from sv.stages.voices import file_stem, label_tables, parse_name

RESULT_VERSION = 1

log = logging.getLogger("sv")


def main(root: Input, data_dir: OutputDir, *, subset: str = "all", rooms: str = "", arrays: int = 0) -> None:
    """Make a data dir from VOiCES_release or VOiCES_devkit. Ids are the distant files' stems.

    utt2array groups the microphones of one playing, and utt2source names its clean audio. utt2room, utt2noise,
    utt2mic and utt2angle come from the names, and spk2gender and text from references/.
    --subset  train, test or all
    --rooms   keep only these, such as rm1,rm2
    --arrays  keep only this many, at random
    """
    if subset not in ("train", "test", "all") or arrays < 0:
        raise UserError("--subset is train, test or all, and --arrays is a count")
    part = "" if subset == "all" else subset
    distant = {path.stem: path for path in find_audio(root / "distant-16k/speech" / part)}
    if wanted := set(re.findall(r"\w+", rooms.lower())):
        room_of = {key: parse_name(key, root).get("room", "src") for key in distant}
        if missing := sorted(wanted - (known := set(room_of.values()))):
            raise UserError(f"{root} has no speech in the room {missing[0]}; {suggest(missing[0], known)}")
        distant = {key: path for key, path in distant.items() if room_of[key] in wanted}
    array_of = {key: re.sub(r"(?i)-mc\d+-[a-z]+-[a-z\d]+", "", key) for key in distant}
    if arrays:
        kept = set(np.random.default_rng(0).permutation(sorted(set(array_of.values())))[:arrays].tolist())
        distant = {key: path for key, path in distant.items() if array_of[key] in kept}
    tables = label_tables({key: key for key in distant}, root)
    tables |= {"wav.scp": {key: str(path.absolute()) for key, path in distant.items()}, "utt2array": array_of}
    if (root / "source-16k" / part).is_dir():
        clean = {parse_name(path.stem, root)["source"]: path for path in find_audio(root / "source-16k" / part)}
        sources = {key: clean.get(parse_name(key, root)["source"]) for key in distant}
        tables["utt2source"] = {key: str(path.absolute()) for key, path in sources.items() if path}
    genders, texts = read_indexes(root)
    data = DataDir(tables | {name: table for name, table in (("spk2gender", genders), ("text", texts)) if table})
    data = data.subset(distant)
    data.write(data_dir)
    log.info(f"{describe(data)}, in {len(set(data.tables['utt2array'].values()))} arrays")


def read_indexes(root: Path) -> tuple[Table, Table]:
    """Each speaker's gender, and each file's transcript."""
    genders, texts = {}, {}
    for path in sorted(root.glob("references/[!.]*_index.csv")):
        for place, row in read_records(path):
            key, gender = file_stem(row.get("filename", "")), row.get("gender", "").lower()
            if gender not in GENDERS:
                raise UserError(f"{place}: expected M or F as the gender, found {gender!r}")
            genders[parse_name(key, place)["spk"]] = GENDERS[gender]
            if words := row.get("transcript", "").split():
                texts[key] = " ".join(words)
    return genders, texts


def read_records(path: Path) -> Iterator[tuple[str, Table]]:
    """Each row's place, and its fields by their headings."""
    text = read_text(path)
    rows = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.lstrip().partition("\n")[0].count), strict=True)
    filled = filter(any, ([field.strip() for field in row] for row in rows))
    try:
        heading = [name.lower() for name in next(filled, [])]
        if not {"filename", "gender"} <= set(heading):
            raise UserError(f"{path}: expected a first line that names the columns, with filename and gender")
        for fields in filled:
            yield f"{path}, line {rows.line_num}", dict(zip(heading, fields, strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {rows.line_num}: {error}; is a quotation mark out of place?") from None


if __name__ == "__main__":
    run(main)
