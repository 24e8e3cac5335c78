#!/usr/bin/env python3
import logging

from sv.errors import UserError
from sv.files.audio import find_by_stem
from sv.files.tables import read_lines
from sv.runner.step import Input, OutputDir, run
from sv.stages.calls import Side, calls_data
from sv.stages.data import describe

RESULT_VERSION = 1


def main(speaker_list: Input, year: str, roots: list[Input], data_dir: OutputDir) -> None:
    """Make a data dir from one NIST SRE of 2004 to 2008, given the folders of its LDC releases.

    SPEAKER_LIST is from OpenSLR 15, and YEAR is as written there, such as sre2005. Files that it
    lists and the folders lack are skipped.
    """
    files, sides, listed = find_by_stem(roots), [], 0
    for number, line in read_lines(speaker_list):
        fields = line.lower().split()
        if len(fields) != 5 or fields[1] not in ("m", "f") or fields[4] not in ("a", "b"):
            raise UserError(f"{speaker_list}, line {number}: expected speaker, m or f, corpus, file and A or B")
        speaker, gender, corpus, stem, channel = fields
        listed += corpus == year
        if corpus == year and stem in files:
            name = f"sre-{speaker}_{gender}"
            sides.append(Side(f"{name}-{year}-{stem}-{channel}", name, gender, files[stem], channel))
    if not sides:
        raise UserError(f"none of the {listed} files of {year} in {speaker_list} is in {', '.join(map(str, roots))}")
    data = calls_data(sides)
    data.write(data_dir)
    logging.getLogger("sv").info(f"{describe(data)}; {listed - len(sides)} listed ones have no audio")


if __name__ == "__main__":
    run(main)
