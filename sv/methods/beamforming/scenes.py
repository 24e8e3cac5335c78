"""Training examples for the mask network. A batch depends on the seed and its step alone."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from sv.methods.augment import Sounds, excerpt
from sv.methods.beamforming.alignment import cut, levels, line_up
from sv.methods.beamforming.mixing import below, images
from sv.methods.beamforming.settings import MaskSettings

Batch = tuple[torch.Tensor, torch.Tensor]
Scene = tuple[np.ndarray, np.ndarray]  # the mixture (microphones, samples), and the speech that the loss needs

SELF_NOISE = (10, 45)  # dB below the speech, drawn for each microphone
MAX_LAYERS = 3  # sounds from one loudspeaker
MAX_OFFSET = 2  # seconds between a recording and its source
VALIDATION_BATCHES = 2


class Scenes(torch.utils.data.Dataset[Batch]):
    """One in twenty of `count` utterances or arrays is held out."""

    def __init__(self, count: int, settings: MaskSettings) -> None:
        self.settings, self.rate = settings, settings.network.sample_frequency
        self.samples = round(settings.training.seconds * self.rate)
        order = np.random.default_rng([settings.seed, 0]).permutation(count)
        self.held_out, self.used = np.split(order, [count // 20])

    def __getitem__(self, step: int) -> Batch:
        return self._batch(self.used, np.random.default_rng([self.settings.seed, 1, step]))

    def validation(self) -> Iterator[Batch]:
        for number in range(VALIDATION_BATCHES if len(self.held_out) else 0):
            yield self._batch(self.held_out, np.random.default_rng([self.settings.seed, 2, number]))

    def scene(self, index: int, rng: np.random.Generator) -> Scene:
        raise NotImplementedError

    def _batch(self, among: np.ndarray, rng: np.random.Generator) -> Batch:
        scenes = [self.scene(index, rng) for index in rng.choice(among, self.settings.training.batch_size)]
        mixtures, targets = (torch.from_numpy(np.array(side, np.float32)) for side in zip(*scenes, strict=True))
        return mixtures, targets

    def _microphones(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Some repeat if there are too few."""
        return np.resize(rng.permutation(count), self.settings.training.microphones)


class SimulatedScenes(Scenes):
    """A talker and some loudspeakers at the places of a room, whose responses are (places, microphones, taps)."""

    def __init__(
        self,
        speech: Sounds,
        noises: Sequence[Sounds],
        room: Callable[[int], np.ndarray],
        rooms: int,
        settings: MaskSettings,
    ) -> None:
        super().__init__(len(speech.lengths), settings)
        self.speech, self.noises, self.room, self.rooms = speech, noises, room, rooms

    def scene(self, index: int, rng: np.random.Generator) -> Scene:
        room = self.room(int(rng.integers(self.rooms)))
        room = room[rng.permutation(len(room))][:, self._microphones(room.shape[1], rng)]
        source, talker, others = (
            excerpt(self.speech, index, self.samples, rng),
            room[0],
            room[1 : rng.integers(2, len(room) + 1)],
        )
        speech, sounds = images(source[None], talker[None]), self.noises[int(rng.integers(len(self.noises)))]
        noise = images(np.array([self._noise(sounds, rng) for _ in others]), others)
        hiss = [below(row, rng.standard_normal(len(row), np.float32), rng.uniform(*SELF_NOISE)) for row in speech]
        mixture = speech + below(speech, noise, rng.uniform(*self.settings.snrs)) + np.array(hiss)
        direct, level = np.abs(talker).argmax(axis=1), levels(mixture)[:, None]
        if self.settings.loss == "mse":
            return mixture / level, cut(source, -direct.min(), self.samples)
        is_early = np.arange(talker.shape[1]) <= direct[:, None] + self.settings.early * self.rate
        return mixture / level, images(source[None], (talker * is_early)[None]) / level

    def _noise(self, sounds: Sounds, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(sounds.lengths), size=rng.integers(MAX_LAYERS) + 1)
        layers = np.array([excerpt(sounds, index, self.samples, rng) for index in chosen])
        return (layers / levels(layers)[:, None]).sum(axis=0)


class RecordedScenes(Scenes):
    """Real arrays, for the MSE loss. `read(n)` gives array n's clean source, and then its channels."""

    def __init__(self, read: Callable[[int], list[np.ndarray]], count: int, settings: MaskSettings) -> None:
        super().__init__(count, settings)
        self.read = read

    def scene(self, index: int, rng: np.random.Generator) -> Scene:
        source, *channels = self.read(index)
        lined = line_up([source, *(channels[n] for n in self._microphones(len(channels), rng))], MAX_OFFSET * self.rate)
        lined /= levels(lined)[:, None]
        crop = cut(lined, int(rng.integers(max(0, lined.shape[1] - self.samples) + 1)), self.samples)
        return crop[1:], crop[0]
