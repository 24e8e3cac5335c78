"""Synthetic voices, music and noise: enough for demonstrations and tests, and nothing like real speech."""

import numpy as np

# The first four formants of six vowels, in Hz.
VOWELS = np.array(
    [
        [280, 2250, 2900, 3600],
        [420, 1950, 2600, 3500],
        [680, 1650, 2450, 3450],
        [720, 1100, 2500, 3400],
        [520, 900, 2450, 3350],
        [320, 850, 2300, 3300],
    ]
)


class Voice:
    """A source-filter talker with its own pitch, vocal tract length and accent."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.pitch = float(np.exp(rng.uniform(np.log(90), np.log(250))))
        self.formants = VOWELS * rng.uniform(0.85, 1.2) * rng.normal(1, 0.05, VOWELS.shape)
        self.bandwidths = rng.uniform(50, 160, 4)
        self.breath = rng.uniform(0.02, 0.15)

    def say(self, seconds: float, rate: int, rng: np.random.Generator) -> np.ndarray:
        """Vowels and pauses, peaking below 1. Pitch, level and noise vary from call to call."""
        pitch = self.pitch * rng.normal(1, 0.05)
        pieces: list[np.ndarray] = []
        while sum(map(len, pieces)) < seconds * rate:
            pieces.append(self._vowel(pitch * rng.normal(1, 0.05), rate, rng))
            if rng.random() < 0.2:
                pieces.append(np.zeros(int(rng.uniform(0.05, 0.2) * rate)))
        speech = np.concatenate(pieces)[: int(seconds * rate)]
        speech += speech.std() * 10 ** (-rng.uniform(20, 40) / 20) * noise(len(speech), rng)
        return (speech * rng.uniform(0.2, 0.7) / np.abs(speech).max()).astype(np.float32)

    def _vowel(self, pitch: float, rate: int, rng: np.random.Generator) -> np.ndarray:
        count = 256 * int(rng.uniform(0.08, 0.22) * rate / 256)
        cycles = np.cumsum(np.linspace(1, rng.normal(1, 0.05), count)) * pitch / rate
        source = np.diff(np.floor(cycles), prepend=0) + self.breath * rng.normal(0, 0.3, count)
        formants = self.formants[rng.integers(len(VOWELS))] * rng.normal(1, 0.02, 4)
        hertz = np.fft.rfftfreq(count, 1 / rate)[:, None]
        tract = (formants**2 / (formants**2 - hertz**2 + 1j * hertz * self.bandwidths)).prod(axis=1)
        vowel = np.fft.irfft(np.fft.rfft(source - source.mean()) * tract, count)
        return vowel / vowel.std() * np.hanning(count) ** 0.3


def noise(count: int, rng: np.random.Generator) -> np.ndarray:
    """Unit-variance noise, between white and brown."""
    spectrum = np.fft.rfft(rng.standard_normal(count))
    coloured = np.fft.irfft(spectrum / (np.linspace(0, 1, len(spectrum)) + 0.01) ** rng.uniform(0, 1), count)
    return coloured / coloured.std()


def music(seconds: float, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Plucked triads, peaking below 1."""
    time = np.arange(int(rng.uniform(0.2, 0.5) * rate)) / rate
    harmonics = np.arange(1, 5)
    chords = []
    for root in rng.integers(-24, 6, size=int(seconds * rate / len(time)) + 1):
        notes = 440 * 2 ** ((root + np.array([0, rng.integers(3, 5), 7])) / 12)
        partials = np.sin(2 * np.pi * time[:, None, None] * notes[:, None] * harmonics) / harmonics
        chords.append(partials.sum(axis=(1, 2)) * np.exp(-4 * time))
    tune = np.concatenate(chords)[: int(seconds * rate)]
    return (0.5 * tune / np.abs(tune).max()).astype(np.float32)
