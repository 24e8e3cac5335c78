"""Kaldi data dirs: tables keyed by utterance, speaker or recording."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sv.errors import UserError, some
from sv.files.ids import composed, name_missing
from sv.files.tables import Table, read_table, write_table
from sv.files.utterances import Utterance

_NAMED_TABLES = {"wav.scp", "segments", "text", "feats.scp", "vad.scp", "cmvn.scp"}
_FRAME_TABLES = {"feats.scp", "vad.scp", "cmvn.scp", "utt2num_frames"}
_CHANNELS = {"A": 0, "B": 1, "1": 0, "2": 1}  # as reco2file_and_channel spells them
GENDERS = {"m": "m", "male": "m", "f": "f", "female": "f"}


@dataclass(frozen=True)
class DataDir:
    tables: dict[str, Table]  # by file name; spk2utt is derived from utt2spk

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / "utt2spk").is_file():
            raise UserError(f"{folder} is not a data dir: it has no utt2spk (sv make-data makes one)")
        data = cls({path.name: _read(path) for path in sorted(folder.iterdir()) if _is_table(path)})
        try:
            data.validate()
            data._check_labels()
        except UserError as error:
            raise UserError(f"{folder}: {error}") from None
        return data

    @classmethod
    def of(cls, utterances: Iterable[Utterance]) -> Self:
        """A data dir of whole files."""
        sources: Table = {}
        speakers: Table = {}
        for utterance in utterances:
            if utterance.id in sources:
                raise UserError(f"{sources[utterance.id]} and {utterance.source} have one id, {utterance.id}")
            sources[utterance.id], speakers[utterance.id] = utterance.source, utterance.speaker
        return cls({"wav.scp": sources, "utt2spk": speakers})

    def write(self, folder: Path) -> None:
        self.validate()
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in self.tables.items():
            write_table(folder / name, table)
        write_table(folder / "spk2utt", {speaker: " ".join(ids) for speaker, ids in self.spk2utt.items()})

    @property
    def utt2spk(self) -> Table:
        return self.tables["utt2spk"]

    @property
    def spk2utt(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for key in sorted(self.utt2spk):
            groups[self.utt2spk[key]].append(key)
        return dict(groups)

    def utterances(self) -> list[Utterance]:
        """In order of recording, so that a reader decodes each one once."""
        if "wav.scp" not in self.tables:
            raise UserError("the data dir has no wav.scp, and this step needs the audio")
        sources, sides = self.tables["wav.scp"], self.tables.get("reco2file_and_channel", {})
        segments = self.tables.get("segments")
        spans = {
            key: _parse_segment(key, segments[key]) if segments else (key, 0.0, -1.0, None) for key in self.utt2spk
        }
        utterances = []
        for key in sorted(spans, key=lambda key: (spans[key][0], key)):
            recording, start, end, channel = spans[key]
            if channel is None and recording in sides:
                channel = _CHANNELS.get(sides[recording].split()[-1].upper())
            utterances.append(Utterance(key, self.utt2spk[key], sources[recording], start, end, channel))
        return utterances

    def validate(self) -> None:
        if not self.utt2spk:
            raise UserError("there are no utterances")
        for name in ("segments", "feats.scp", "vad.scp", "wav.scp"):
            if name not in self.tables:
                continue
            table, needed = self.tables[name], self._keys(name)
            if list(table) == list(needed):  # Sorted tables need no look-ups.
                continue
            if missing := needed - table.keys():
                raise UserError(f"{name} has no line for {name_missing(sorted(missing), table)}")
            # A recording may have no segments, but an utterance with no speaker would be lost unseen.
            if len(table) > len(needed) and not (name == "wav.scp" and "segments" in self.tables):
                raise UserError(f"utt2spk has no line for {some(sorted(table.keys() - needed))}, of {name}")
        for key, segment in self.tables.get("segments", {}).items():
            _parse_segment(key, segment)

    def subset(self, ids: Collection[str]) -> "DataDir":
        """The given utterances, with their speakers and recordings."""
        kept = DataDir({**self.tables, "utt2spk": {key: self.utt2spk[key] for key in ids}})
        return DataDir(
            {name: {key: table[key] for key in kept._keys(name) & table.keys()} for name, table in self.tables.items()}
        )

    def with_frames(self, tables: dict[str, Table]) -> "DataDir":
        """The utterances of a new feats.scp, with `tables` in place of all that described the old frames."""
        inherited = {name: table for name, table in self.tables.items() if name not in _FRAME_TABLES}
        return DataDir(inherited | tables).subset(tables["feats.scp"])

    def of_speakers(self, speakers: Collection[str]) -> "DataDir":
        return self.subset([key for key, speaker in self.utt2spk.items() if speaker in speakers])

    def _check_labels(self) -> None:
        speakers = set(self.utt2spk.values())
        if twins := sorted(name for name in speakers if name != composed(name) and composed(name) in speakers):
            raise UserError(f"utt2spk spells one speaker in two ways, {twins[0]!a} and {composed(twins[0])!a}")
        # These tables may be incomplete, so one whose ids are all wrong would be ignored unseen.
        for name in ("spk2gender", "text", "utt2session", "reco2file_and_channel"):
            if (table := self.tables.get(name)) and (needed := self._keys(name)).isdisjoint(table):
                raise UserError(f"{name} has no line for any id in use: it has {min(table)!a}, and not {min(needed)!a}")

    def _keys(self, name: str) -> Set[str]:
        """The keys that the table `name` should have."""
        if name.startswith("spk2") or name == "cmvn.scp":
            return set(self.utt2spk.values())
        if (name.startswith("reco2") or name == "wav.scp") and "segments" in self.tables:
            return {self.tables["segments"][key].split()[0] for key in self.utt2spk}
        return self.utt2spk.keys()


def combine(parts: Sequence[DataDir]) -> DataDir:
    """One data dir from several. An id that two of them define differently is an error."""
    sources = [dict(part.tables) for part in parts]
    if any("segments" in tables for tables in sources):
        for tables in sources:
            tables.setdefault("segments", {key: f"{key} 0 -1" for key in tables["utt2spk"]})
    merged: dict[str, Table] = defaultdict(dict)
    for tables in sources:
        for name, table in tables.items():
            if name.endswith(".scp") and not all(name in other for other in sources):
                continue
            if clashes := [key for key, value in table.items() if merged[name].get(key, value) != value]:
                raise UserError(f"the data dirs disagree in {name} about {some(clashes)}")
            merged[name].update(table)
    return DataDir(dict(merged))


def as_gender(word: str, speaker: str, path: Path) -> str:
    if word.lower() not in GENDERS:
        raise UserError(f"{path} gives {word!r} for {speaker}; expected m or f")
    return GENDERS[word.lower()]


def _read(path: Path) -> Table:
    table = read_table(path, single=path.name == "utt2spk", allow_empty=path.name == "text")
    return {key: as_gender(word, key, path) for key, word in table.items()} if path.name == "spk2gender" else table


def _is_table(path: Path) -> bool:
    keyed = path.name.startswith(("utt2", "spk2", "reco2")) and not path.suffix and not path.name.endswith("~")
    return (keyed or path.name in _NAMED_TABLES) and path.name != "spk2utt" and path.is_file()


def _parse_segment(key: str, segment: str) -> tuple[str, float, float, int | None]:
    try:
        recording, first, last, *channel = segment.split()
        start, end = float(first), float(last)
        if len(channel) <= 1 and 0 <= start < math.inf and (start < end < math.inf or end == -1):
            return recording, start, end, int(channel[0]) if channel else None
    except ValueError:
        pass
    raise UserError(f"segments gives {segment!r} for {key}; expected a recording, a start and a later end")
