"""Microphone arrays in a data dir: the channels of each utterance, or the utterances that utt2array groups."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sv.errors import BadAudio, UserError, some
from sv.files.datadir import DataDir
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader

# A dead input still flickers: by under this many steps of 16 bits, and under this share of the loudest channel.
FLICKER, FLICKER_SHARE = 10, 0.01


class Channel(NamedTuple):
    microphone: str  # from utt2mic, or else the channel's place in its array, from 0
    utterance: Utterance


class Arrays:
    def __init__(self, folder: Path) -> None:
        self.folder, self.data = folder, DataDir.read(folder)
        self.separate = "utt2array" in self.data.tables
        array_of = labels(self.data, "utt2array", folder) if self.separate else {}
        self.microphones = (
            labels(self.data, "utt2mic", folder) if self.separate and "utt2mic" in self.data.tables else {}
        )
        members = defaultdict(list)
        for utterance in self.data.utterances():
            members[array_of.get(utterance.id, utterance.id)].append(utterance)
        self.members = {name: sorted(utterances) for name, utterances in members.items()}
        for name, utterances in self.members.items():
            if len({utterance.speaker for utterance in utterances}) > 1:
                raise UserError(f"{folder}: the utterances of the array {name} have different speakers")
            if len({self.microphones.get(utterance.id, utterance.id) for utterance in utterances}) < len(utterances):
                raise UserError(f"{folder}: utt2mic gives the array {name} one microphone twice")

    def utterances(self) -> list[Utterance]:
        """One for each array, with its id."""
        return [utterances[0]._replace(id=name) for name, utterances in self.members.items()]


class ArrayReader(UtteranceReader):
    def __init__(self, arrays: Arrays, rate: int, options: AudioOptions) -> None:
        super().__init__(arrays.folder, rate, options)
        self.arrays = arrays

    def channels(self, array: str) -> list[Channel]:
        members = self.arrays.members[array]
        if not self.arrays.separate:
            members = [members[0]._replace(channel=number) for number in range(self._count(members[0]))]
        return [Channel(self.arrays.microphones.get(each.id, str(place)), each) for place, each in enumerate(members)]

    def live(self, channels: list[Channel]) -> dict[str, np.ndarray]:
        """The samples of those that are not dead, by microphone."""
        heard = {name: samples for name, each in channels if len(samples := self(each)) and np.ptp(samples) >= 2}
        spreads = {name: float(samples.std()) for name, samples in heard.items()}
        least = min(FLICKER, FLICKER_SHARE * max(spreads.values(), default=0))
        return {name: samples for name, samples in heard.items() if spreads[name] >= least}

    def _count(self, utterance: Utterance) -> int:
        if not len(self(utterance._replace(channel=0))):
            raise BadAudio("the segment is empty")
        assert self._last
        return self._last[1][0].shape[1]


def labels(data: DataDir, name: str, folder: Path) -> dict[str, str]:
    """A table that must give one word for every utterance."""
    table = data.tables[name]
    if missing := sorted(key for key in data.utt2spk if len(table.get(key, "").split()) != 1):
        raise UserError(f"{folder / name} needs a line with one label for {some(missing)}")
    return table
