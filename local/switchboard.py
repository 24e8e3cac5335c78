#!/usr/bin/env python3
import logging
from pathlib import Path
from typing import NamedTuple

from sv.errors import UserError, suggest
from sv.files.audio import find_by_stem, walk
from sv.runner.step import Input, OutputDir, run
from sv.stages.calls import Side, calls_data, read_rows
from sv.stages.data import describe

RESULT_VERSION = 1


class Release(NamedTuple):
    table: str
    first_speaker: int  # column, from 0; then come side B's speaker and the two genders
    namespace: str  # Speakers are numbered separately in each.


RELEASES = {
    "phase2": Release("callstat.tbl", 2, "swb2"),
    "phase3": Release("callstat.tbl", 3, "swb3"),
    "cellular1": Release("swb_callstats.tbl", 1, "swbc"),
    "cellular2": Release("swb_callstats.tbl", 1, "swbc"),
}
BAD_CALLS = {"sw_40019", "sw_40022", "sw_45024"}  # cellular


def main(release: str, root: Input, data_dir: OutputDir) -> None:
    """Make a data dir from Switchboard. RELEASE is phase2, phase3, cellular1 or cellular2."""
    if release not in RELEASES:
        raise UserError(f"no release called {release}; {suggest(release, RELEASES)}")
    name, column, namespace = RELEASES[release]
    files, calls = find_by_stem([root]), read_rows(find_table(root, name), column + 4)
    stems = [f"sw_{call[0]}" for call in calls]
    if release == "phase2":  # Its file names are in another table, in the same order, with a row for each side.
        stems = [row[0].lower().removesuffix(".sph") for row in read_rows(find_table(root, "callinfo.tbl"), 1)[::2]]
        if len(stems) != len(calls):
            raise UserError(f"{root}: callinfo.tbl should have two rows for each of the {len(calls)} in {name}")
    sides = []
    for stem, call in zip(stems, calls, strict=True):
        for offset, channel in enumerate("ab") if stem in files and stem not in BAD_CALLS else ():
            pin, gender = call[column + offset], call[column + 2 + offset].lower()
            if not pin.isdecimal() or gender not in ("m", "f"):
                raise UserError(f"{name}, call {call[0]}: expected two speakers from column {column + 1}, then M or F")
            speaker = f"{namespace}-{pin}"
            sides.append(Side(f"{speaker}-{stem}-{channel}", speaker, gender, files[stem], channel))
    if not sides:
        raise UserError(f"{root}: none of the calls in {name} has audio")
    data = calls_data(sides)
    data.write(data_dir)
    logging.getLogger("sv").info(f"{describe(data)}; {len(set(stems) - files.keys())} listed calls have no audio")


def find_table(root: Path, name: str) -> Path:
    if found := [path for path in walk(root) if path.name.lower() == name]:
        return found[0]
    raise UserError(f"{root}: found no {name}")


if __name__ == "__main__":
    run(main)
