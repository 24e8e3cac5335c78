"""Stored augmented copies of a data dir, for training the back end."""

import logging
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.packs import Pack
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.augment import Augmentation, Augmenter, change_speed
from sv.settings import Share
from sv.stages.jobs import Jobs
from sv.stages.packing import Rate, Source, write_pack

log = logging.getLogger(__name__)

SoundFolders = Mapping[str, Path | None]  # packs, by kind: babble, music, noise and rooms


class Copying(Augmentation):
    probability: Share = Field(1.0, description="share of copies that get one kind of corruption")
    copies: PositiveInt = Field(1, description="of each utterance")
    max_copies: PositiveInt = Field(1_000_000, description="in all; a random subset is made")


class CopySettings(AudioOptions, Rate, Copying):
    seed: NonNegativeInt = 0


def open_augmenter(settings: Augmentation, sounds: SoundFolders, rate: int) -> Augmenter:
    packs = {kind: Pack(folder, rate) for kind, folder in sounds.items() if folder}
    log.info(f"augmenting with: {', '.join(packs) if packs and settings.probability else 'no added sounds'}")
    return Augmenter(settings, packs, rate)


def make_copies(folder: Path, out: Path, sounds: SoundFolders, settings: CopySettings, jobs: Jobs) -> None:
    """A copy of ID is ID-augN. At another speed, it and its speaker get Kaldi's prefix, such as sp0.9-."""
    if not any(sounds.values()) and settings.speeds == [1]:
        raise UserError("nothing to augment with; give --babble, --music, --noise, --rooms or speeds=")
    rate, originals = settings.sample_frequency, DataDir.read(folder).utterances()
    rng, total = np.random.default_rng(settings.seed), len(originals) * settings.copies
    copies = []
    for index in np.sort(rng.permutation(total)[: settings.max_copies]):
        original, speed = (originals[index // settings.copies], settings.speeds[rng.integers(len(settings.speeds))])
        prefix = "" if speed == 1 else f"sp{speed:g}-"
        name = f"{prefix}{original.id}-aug{index % settings.copies + 1}"
        copies.append(original._replace(id=name, speaker=prefix + original.speaker, speed=speed))
    augment = open_augmenter(settings, sounds, rate)

    def open_source() -> Source:
        read = UtteranceReader(folder, rate, settings)

        def source(copy: Utterance) -> np.ndarray:
            rng = np.random.default_rng([settings.seed, zlib.crc32(copy.id.encode())])
            return augment(change_speed(read(copy), copy.speed), rng)

        return source

    write_pack(open_source, copies, out, rate, 0, jobs, startup=0.5).write(out)
