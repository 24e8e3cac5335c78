"""Training examples, cut and augmented on the fly. A crop depends on the seed, its step and its row alone."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from sv.errors import BadAudio, UserError
from sv.methods.augment import Augmenter, Sounds, change_speed, excerpt
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.networks.ranks import own_rows
from sv.methods.networks.settings import Extractor, TargetLoss

Crop = tuple[np.ndarray, int]  # features (frames, dim) and their class
Batch = tuple[torch.Tensor, torch.Tensor]  # features (batch, frames, dim) and labels (batch,)

LENGTHS = 5  # Few batch shapes, because each one has its kernels prepared and cached.
VAD_ALLOWANCE = 1.2  # extra audio per crop, for the frames that the VAD drops
ATTEMPTS = 100


class Examples(torch.utils.data.Dataset[Batch]):
    def __init__(
        self, speech: Sounds, speakers: np.ndarray, augmenter: Augmenter, settings: Extractor, validate: bool = True
    ) -> None:
        self.speech, self.speakers, self.augmenter, self.settings = speech, speakers, augmenter, settings
        self.pipeline = FeaturePipeline(settings.features)
        self.speaker_count = int(speakers.max()) + 1
        self.classes = self.speaker_count * len(settings.augment.speeds)
        self.held_out = self._hold_out() if validate else np.empty(0, int)
        # Speakers are drawn by the square root of their amount of speech, and then utterances by length.
        lengths = speech.lengths.astype(np.float64)
        lengths[self.held_out] = 0
        weights = np.cumsum(lengths / np.sqrt(np.bincount(speakers, lengths))[speakers])
        self.cumulative = weights / weights[-1]
        self.rows = own_rows(settings.training.batch_size)

    def __getitem__(self, step: int) -> Batch:
        training = self.settings.training
        rng = np.random.default_rng([self.settings.seed, 1, step])
        frames = int(rng.choice(np.linspace(training.min_frames, training.max_frames, LENGTHS)))
        rngs = (np.random.default_rng([self.settings.seed, 5, step, row]) for row in self.rows)
        return _stack([self.draw(frames, own)[0] for own in rngs])

    def validation(self) -> Iterator[Batch]:
        """One clean crop of each held-out utterance, at the speed nearest to 1."""
        training, rng = self.settings.training, np.random.default_rng([self.settings.seed, 2])
        speed = int(np.abs(np.array(self.settings.augment.speeds) - 1).argmin())
        crops = [self._crop(index, speed, training.min_frames, rng, clean=True) for index in self.held_out]
        if usable := [crop for crop in crops if crop]:
            for part in np.array_split(np.arange(len(usable)), -(-len(usable) // training.batch_size)):
                yield _stack([usable[index] for index in part])

    def of_each_class(self, count: int) -> Iterator[torch.Tensor]:
        """Batches of features: `count` clean crops of class 0, then of class 1, and so on."""
        training, rng = self.settings.training, np.random.default_rng([self.settings.seed, 3])
        members = np.split(np.argsort(self.speakers, kind="stable"), np.cumsum(np.bincount(self.speakers))[:-1])

        def crop(speed: int, own: np.ndarray) -> Crop:
            for _ in range(ATTEMPTS):
                if found := self._crop(rng.choice(own), speed, training.min_frames, rng, clean=True):
                    return found
            return self.draw(training.min_frames, rng)[0]  # A class without speech is never drawn, so any will do.

        speeds = range(len(self.settings.augment.speeds))
        crops = (crop(speed, own) for speed in speeds for own in members for _ in range(count))
        while batch := list(islice(crops, training.batch_size)):
            yield _stack(batch)[0]

    def _hold_out(self) -> np.ndarray:
        """Random utterances, leaving every speaker at least one."""
        order = np.random.default_rng([self.settings.seed, 0]).permutation(len(self.speakers))
        spare = np.delete(order, np.unique(self.speakers[order], return_index=True)[1])
        return spare[: min(self.settings.training.validation_utterances, len(order) // 20)]

    def draw(self, frames: int, rng: np.random.Generator, clean: Sequence[bool] = (False,)) -> list[Crop]:
        """Crops of one random utterance at one speed: a clean or an augmented one for each of `clean`."""
        for _ in range(ATTEMPTS):
            index = int(self.cumulative.searchsorted(rng.random(), side="right"))
            speed = int(rng.integers(len(self.settings.augment.speeds)))
            crops = [crop for view in clean if (crop := self._crop(index, speed, frames, rng, view))]
            if len(crops) == len(clean):
                return crops
        raise UserError("the training audio has almost no speech, or is too quiet for vad_energy_threshold")

    def _crop(self, index: int, speed: int, frames: int, rng: np.random.Generator, clean: bool = False) -> Crop | None:
        """None where the crop is mostly silence."""
        front_end, factor = self.settings.features, self.settings.augment.speeds[speed]
        count = frames * front_end.shift_samples + front_end.window_samples
        count = int(count * factor * (VAD_ALLOWANCE if front_end.vad != "none" else 1))
        samples = change_speed(excerpt(self.speech, index, count, rng), factor)
        try:
            features = self.pipeline(samples if clean else self.augmenter(samples, rng))
        except BadAudio:
            return None
        if len(features) < frames // 4:
            return None
        return np.resize(features, (frames, features.shape[1])), self.speakers[index] + speed * self.speaker_count


class JointExamples(torch.utils.data.Dataset[Sequence[torch.Tensor]]):
    """A source batch, then the target's crops and labels, and any second crops that its loss needs."""

    def __init__(self, source: Examples, target: Examples, settings: TargetLoss) -> None:
        self.source, self.target, self.rows = source, target, own_rows(settings.batch_size)
        self.clean = (False, False) if settings.kind == "apl" else (False, True) if settings.gate else (False,)

    def __getitem__(self, step: int) -> Sequence[torch.Tensor]:
        features, labels = self.source[step]
        rngs = (np.random.default_rng([self.source.settings.seed, 4, step, row]) for row in self.rows)
        draws = [self.target.draw(features.shape[1], rng, self.clean) for rng in rngs]
        first, *others = map(_stack, zip(*draws, strict=True))
        return features, labels, *first, *(crops for crops, _ in others)


def _stack(crops: Sequence[Crop]) -> Batch:
    features, labels = zip(*crops, strict=True)
    return torch.from_numpy(np.stack(features)), torch.from_numpy(np.array(labels, np.int64))
