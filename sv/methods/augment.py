"""Babble, music, noise, reverberation and speed change (Snyder et al., ICASSP 2018, section 3.3)."""

from collections.abc import Mapping
from typing import Annotated, Protocol

import numpy as np
import soxr
from pydantic import Field, PositiveInt

from sv.settings import Many, Settings, Share

Decibels = Annotated[Many[float], Field(min_length=1)]


class Augmentation(Settings):
    probability: Share = Field(0.6, description="share of examples that get one kind of corruption")
    speeds: Many[Annotated[float, Field(ge=0.5, le=2)]] = Field(
        [1.0], min_length=1, description="drawn evenly; each speed makes new speakers"
    )
    babble_talkers: Many[PositiveInt] = Field([3, 4, 5, 6, 7], min_length=1)
    babble_snrs: Decibels = Field([13, 15, 17, 20], description="dB, for each talker")
    music_snrs: Decibels = Field([5, 8, 10, 15], description="dB")
    noise_snrs: Decibels = Field([0, 5, 10, 15], description="dB")


class Sounds(Protocol):
    """Recordings that can be read in part."""

    lengths: np.ndarray

    def read(self, index: int, start: int, count: int) -> np.ndarray: ...


class Augmenter:
    """`sounds` may have babble, music, noise and rooms. The kinds that it has are equally likely."""

    def __init__(self, settings: Augmentation, sounds: Mapping[str, Sounds], rate: int) -> None:
        self.settings, self.sounds, self.rate = settings, sounds, rate

    def __call__(self, speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings = self.settings
        if not self.sounds or rng.random() >= settings.probability:
            return speech
        kind = sorted(self.sounds)[rng.integers(len(self.sounds))]
        sounds = self.sounds[kind]
        if kind == "rooms":
            room = int(rng.integers(len(sounds.lengths)))
            return reverberate(speech, sounds.read(room, 0, sounds.lengths[room]))
        mixture, power = speech.copy(), _power(speech)

        def add(start: int, index: int, count: int, snrs: list[float]) -> None:
            sound = excerpt(sounds, index, count, rng)
            gain = np.sqrt(power / max(_power(sound), 1.0) * 10 ** (-snrs[rng.integers(len(snrs))] / 10))
            mixture[start : start + count] += float(gain) * sound

        if kind == "noise":  # Foreground noises follow one another, a second apart.
            start = 0
            while start < len(speech):
                index = int(rng.integers(len(sounds.lengths)))
                count = min(sounds.lengths[index], len(speech) - start)
                add(start, index, count, settings.noise_snrs)
                start += count + self.rate
        else:
            layers = rng.choice(settings.babble_talkers) if kind == "babble" else 1
            for index in rng.integers(len(sounds.lengths), size=layers):
                add(0, index, len(speech), settings.babble_snrs if kind == "babble" else settings.music_snrs)
        return mixture


def excerpt(sounds: Sounds, index: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` samples from a random place. A shorter recording repeats."""
    length = int(sounds.lengths[index])
    if length >= count:
        return sounds.read(index, int(rng.integers(length - count + 1)), count)
    return np.resize(np.roll(sounds.read(index, 0, length), rng.integers(length)), count)


def reverberate(speech: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve, keeping the timing of the direct path and the power."""
    from scipy import fft

    size = fft.next_fast_len(len(speech) + len(response) - 1, real=True)
    direct = int(np.abs(response).argmax())
    wet = fft.irfft(fft.rfft(speech, size) * fft.rfft(response / abs(response[direct]), size), size)
    wet = wet[direct : direct + len(speech)]
    return wet * float(np.sqrt(_power(speech) / max(_power(wet), 1e-10)))


def change_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    """Play faster or slower, changing the pitch too, as sox's speed effect does."""
    return samples if speed == 1 else soxr.resample(samples, speed, 1)


def _power(samples: np.ndarray) -> float:
    return float(np.einsum("n,n", samples, samples)) / len(samples)
