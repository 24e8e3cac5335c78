"""Making and dividing data dirs."""

import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from sv.errors import UserError
from sv.files.audio import find_audio
from sv.files.datadir import DataDir, as_gender
from sv.files.ids import composed, name_missing
from sv.files.tables import Table, read_lines
from sv.files.utterances import Utterance
from sv.settings import Settings


class HoldOut(Settings):
    share: float = Field(0.2, gt=0, lt=1, description="of the speakers; at least two")
    seed: NonNegativeInt = 0


class Sampling(Settings):
    count: PositiveInt = Field(10, description="utterances of each speaker, at most")
    seed: NonNegativeInt = 0


def file_id(path: Path, root: Path) -> str:
    """The relative path. Kaldi's ids cannot hold white space, so that is written as in a URL."""
    if not str(path).isprintable() and re.search(r"[\n\r\ud800-\udfff]", str(path)):
        raise UserError(f"{str(path)!r}: the name has a line break or is not UTF-8; rename it")
    return _escape(path.relative_to(root).as_posix())


def _escape(name: str) -> str:
    return re.sub(r"\s", lambda match: quote(match[0]), name)


def scan_speakers(root: Path) -> DataDir:
    """Audio in speaker/[session/]file, with genders from a spk2gender file if there is one."""
    utterances = []
    for path in find_audio(root):
        name = file_id(path, root)
        if "/" not in name:
            raise UserError(f"{path} is in no speaker's folder; expected {root}/SPEAKER/[SESSION/]FILE")
        utterances.append(Utterance(name, name.partition("/")[0], str(path.absolute())))
    data = DataDir.of(utterances)
    if (root / "spk2gender").is_file():
        return DataDir({**data.tables, "spk2gender": _read_genders(root / "spk2gender", set(data.utt2spk.values()))})
    return data


def _read_genders(path: Path, speakers: set[str]) -> Table:
    """The file names folders, so its names may hold spaces."""
    listed: Table = {}
    for number, line in read_lines(path):
        name, *gender = line.rsplit(None, 1)
        if not gender or (speaker := composed(_escape(name))) in listed:
            raise UserError(
                f"{path}, line {number}: expected a new speaker, white space, and m or f, found {line[:80]!r}"
            )
        listed[speaker] = as_gender(gender[0], name, path)
    genders = {speaker: listed[composed(speaker)] for speaker in speakers if composed(speaker) in listed}
    if listed and not genders:
        raise UserError(f"{path} has no line for any of the folders {name_missing(sorted(speakers), listed)}")
    return genders


def describe(data: DataDir) -> str:
    return f"{len(data.utt2spk)} utterances of {len(set(data.utt2spk.values()))} speakers"


def hold_out(data: DataDir, settings: HoldOut) -> tuple[DataDir, DataDir]:
    """The rest, and randomly chosen speakers who each have several utterances."""
    spk2utt = data.spk2utt
    eligible = sorted(speaker for speaker, ids in spk2utt.items() if len(ids) > 1)
    count = min(max(2, round(settings.share * len(spk2utt))), len(eligible), len(spk2utt) - 2)
    if count < 2:
        raise UserError(f"cannot split {describe(data)}: it takes four speakers, two with several utterances")
    chosen = {eligible[index] for index in np.random.default_rng(settings.seed).permutation(len(eligible))[:count]}
    return data.of_speakers(spk2utt.keys() - chosen), data.of_speakers(chosen)


def sample(data: DataDir, settings: Sampling) -> DataDir:
    rng = np.random.default_rng(settings.seed)
    return data.subset([ids[n] for ids in data.spk2utt.values() for n in rng.permutation(len(ids))[: settings.count]])


def split(data: DataDir, count: int) -> list[DataDir]:
    """Parts of about equal size. A speaker stays in one part, as in Kaldi's split_data.sh."""
    groups = sorted(data.spk2utt.values(), key=len, reverse=True)
    if not 1 <= count <= len(groups):
        raise UserError(f"cannot split {len(groups)} speakers into {count} parts")
    parts: list[list[str]] = [[] for _ in range(count)]
    for ids in groups:
        min(parts, key=len).extend(ids)
    return [data.subset(ids) for ids in parts]
