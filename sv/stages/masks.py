"""Simulating rooms with arrays, and training a mask network on them or on recordings."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveInt

from sv.errors import BadAudio, UserError, some
from sv.files.ark import load_array
from sv.files.arrays import ArrayReader, Arrays
from sv.files.config import read_yaml, write_yaml
from sv.files.packs import Pack
from sv.files.tables import read_table, write_table
from sv.files.utterances import AudioOptions, Utterance
from sv.methods.beamforming.settings import MaskSettings
from sv.stages.archives import Compute, Entries, compute_tables
from sv.stages.jobs import Jobs
from sv.stages.packing import RoomSettings

log = logging.getLogger(__name__)

PLACES = 3  # in each room, for the talker and the noises
ATTEMPTS = 5
INDEX, RECORD = "responses.scp", "rooms.yaml"


class ArraySettings(RoomSettings):
    microphones: PositiveInt = Field(4, le=32)


class MaskJob(MaskSettings):
    audio: AudioOptions = AudioOptions()


def simulate_arrays(out: Path, settings: ArraySettings, jobs: Jobs) -> None:
    from sv.methods.rooms import simulate_array

    def simulate(room: Utterance) -> Entries:
        rng = np.random.default_rng([settings.seed, int(room.source), PLACES])
        return {INDEX: np.concatenate(simulate_array(PLACES, settings.microphones, settings.sample_frequency, rng))}

    def prepare(shard: Sequence[Utterance]) -> Compute:
        return simulate

    rooms = [Utterance(f"room-{number:06}", "room", str(number)) for number in range(settings.count)]
    write_table(out / INDEX, compute_tables(prepare, rooms, out, 0, jobs, startup=1)[INDEX])
    write_yaml(out / RECORD, settings.model_dump())


def train_masks(
    folder: Path, out: Path, rooms: Path | None, noises: Sequence[Path], settings: MaskJob, jobs: Jobs
) -> None:
    import torch

    from sv.methods.beamforming.masks import MaskNetwork, MaskObjective, OutputObjective
    from sv.methods.beamforming.scenes import RecordedScenes, Scenes, SimulatedScenes
    from sv.methods.networks.trainer import Trainer
    from sv.stages.training import fit, save_trained

    rate = settings.network.sample_frequency
    scenes: Scenes
    if rooms and noises:
        speech, sounds = Pack(folder, rate), [Pack(path, rate) for path in noises]
        scenes = SimulatedScenes(speech, sounds, *_open_rooms(rooms, settings), settings)
    elif settings.loss == "mse" and not (rooms or noises):
        scenes = RecordedScenes(*_open_recordings(folder, settings), settings)
    else:
        raise UserError("simulated scenes need both --rooms and --noise; only loss=mse can train on recordings")
    torch.manual_seed(hash((settings.seed,)))
    network = MaskNetwork(settings.network)
    objective = {"bce": MaskObjective, "mse": OutputObjective}[settings.loss](network)
    trainer = Trainer(objective, settings.training, settings.seed)
    log.info(f"{sum(p.numel() for p in network.parameters()):,} parameters, on {trainer.device}")
    fit(trainer, scenes, scenes.validation, settings.training.checkpoint_steps, jobs)
    save_trained(out, "masks", settings.network.model_dump(), network, trainer)


def _open_rooms(folder: Path, settings: MaskSettings) -> tuple[Callable[[int], np.ndarray], int]:
    if not (folder / RECORD).is_file():
        raise UserError(f"{folder} has no {RECORD}; make rooms with sv simulate-arrays")
    made, places = ArraySettings.parse(read_yaml(folder / RECORD)), list(read_table(folder / INDEX).values())
    rate, microphones = settings.network.sample_frequency, settings.training.microphones
    if made.sample_frequency != rate or made.microphones < microphones:
        raise UserError(f"{folder} does not fit; simulate it with sample_frequency={rate} microphones={microphones}")
    return lambda number: load_array(places[number], folder).reshape(PLACES, made.microphones, -1), len(places)


def _open_recordings(folder: Path, settings: MaskJob) -> tuple[Callable[[int], list[np.ndarray]], int]:
    arrays = Arrays(folder)
    sources, names = arrays.data.tables.get("utt2source", {}), list(arrays.members)
    if missing := sorted(arrays.data.utt2spk.keys() - sources.keys()):
        raise UserError(
            f"{folder / 'utt2source'} names no clean audio for {some(missing)}; or give --rooms and --noise"
        )
    reader = ArrayReader(arrays, settings.network.sample_frequency, settings.audio)

    def read(number: int) -> list[np.ndarray]:
        """An unusable array gives way to the next, so that one bad file does not end a long run."""
        for name in (names[(number + step) % len(names)] for step in range(ATTEMPTS)):
            try:
                if len(channels := reader.live(reader.channels(name))) < 2:
                    raise BadAudio("it has fewer than two live channels")
                return [reader(Utterance("", "", sources[arrays.members[name][0].id])), *channels.values()]
            except BadAudio as error:
                problem = f"the array {name} is unusable: {error}"
                log.warning(problem)
        raise UserError(f"{folder}: {problem}")

    return read, len(names)
