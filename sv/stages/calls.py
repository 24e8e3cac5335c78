"""What the telephone corpora share: two-channel calls, and comma-separated tables about them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.tables import read_lines


class Side(NamedTuple):
    id: str
    speaker: str
    gender: str
    path: Path
    channel: str  # a or b


def calls_data(sides: Iterable[Side]) -> DataDir:
    """Each side is a recording, whose channel is in reco2file_and_channel."""
    found = {side.id: side for side in sides}
    return DataDir(
        {
            "wav.scp": {key: str(side.path.absolute()) for key, side in found.items()},
            "reco2file_and_channel": {key: f"{side.path.stem} {side.channel.upper()}" for key, side in found.items()},
            "utt2spk": {key: side.speaker for key, side in found.items()},
            "spk2gender": {side.speaker: side.gender for side in found.values() if side.gender in ("m", "f")},
        }
    )


def read_rows(path: Path, width: int) -> list[list[str]]:
    rows = []
    for number, line in read_lines(path):
        rows.append([field.strip(' \t"') for field in line.split(",")])
        if len(rows[-1]) < width:
            raise UserError(f"{path}, line {number}: expected at least {width} fields, separated by commas")
    return rows
