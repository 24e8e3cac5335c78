"""Decoding audio once into a few large archives, from which training reads random crops."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from sv.errors import BadAudio
from sv.files import audio
from sv.files.datadir import DataDir
from sv.files.packs import LENGTHS
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.settings import Settings
from sv.stages.archives import Compute, DroppingSome, Entries, compute_tables
from sv.stages.data import file_id
from sv.stages.jobs import Jobs
from sv.stages.trials import find_sessions

Source = Callable[[Utterance], np.ndarray]


class Rate(Settings):
    sample_frequency: int = Field(16000, ge=1000, le=384000)


class PackSettings(DroppingSome, AudioOptions, Rate):
    min_duration: NonNegativeFloat = Field(0.5, description="seconds; shorter utterances are unusable")


class RoomSettings(Rate):
    count: PositiveInt = 500
    seed: NonNegativeInt = 0


def pack_audio(folder: Path, out: Path, settings: PackSettings, jobs: Jobs) -> None:
    _pack_data(DataDir.read(folder), folder, out, settings, jobs)


def pack_sounds(folders: Sequence[Path], out: Path, settings: Rate, jobs: Jobs) -> None:
    """Any recordings for augmentation. Their first channel and any bandwidth will do."""
    data = DataDir.of(
        Utterance(f"{number}/{file_id(path, folder)}", str(number), str(path.absolute()))
        for number, folder in enumerate(folders, 1)
        for path in audio.find_audio(folder)
    )
    lenient = PackSettings(sample_frequency=settings.sample_frequency, channel=0, allow_upsample=True, min_duration=0)
    _pack_data(data, Path(), out, lenient, jobs)


def simulate_rooms(out: Path, settings: RoomSettings, jobs: Jobs) -> None:
    from sv.methods.rooms import simulate_response

    def simulate(room: Utterance) -> np.ndarray:
        rng = np.random.default_rng([settings.seed, int(room.source)])
        return simulate_response(settings.sample_frequency, rng) * audio.FULL_SCALE

    rooms = [Utterance(f"room-{number:06}", "room", str(number)) for number in range(settings.count)]
    write_pack(lambda: simulate, rooms, out, settings.sample_frequency, 0, jobs, startup=1).write(out)


def write_pack(
    open_source: Callable[[], Source],
    utterances: Sequence[Utterance],
    out: Path,
    rate: int,
    max_dropped: float,
    jobs: Jobs,
    startup: float = 0.3,
) -> DataDir:
    """Write the archives, and return the data dir that describes them."""

    def prepare(shard: Sequence[Utterance]) -> Compute:
        source = open_source()

        def compute(utterance: Utterance) -> Entries:
            samples = source(utterance)
            if not len(samples) or np.ptp(samples) < 2:
                raise BadAudio("silent")
            return {"wav.scp": audio.encode_wav(samples, rate), LENGTHS: len(samples)}

        return compute

    tables = compute_tables(prepare, utterances, out, max_dropped, jobs, startup)
    speakers = {utterance.id: utterance.speaker for utterance in utterances if utterance.id in tables[LENGTHS]}
    return DataDir({**tables, "utt2spk": speakers})


def _pack_data(data: DataDir, folder: Path, out: Path, settings: PackSettings, jobs: Jobs) -> None:
    def open_source() -> Source:
        read = UtteranceReader(folder, settings.sample_frequency, settings)

        def source(utterance: Utterance) -> np.ndarray:
            samples = read(utterance)
            if len(samples) < settings.min_duration * settings.sample_frequency:
                raise BadAudio(f"shorter than min_duration={settings.min_duration:g} s")
            return samples

        return source

    packed = write_pack(open_source, data.utterances(), out, settings.sample_frequency, settings.max_dropped, jobs)
    labels = {name: table for name, table in data.tables.items() if name in ("text", "spk2gender")}
    if data.tables.keys() & {"segments", "utt2session"}:  # The pack's ids would not show them.
        labels["utt2session"] = {key: session or key for key, session in find_sessions(data).items()}
    DataDir(labels | packed.tables).subset(packed.utt2spk).write(out)
