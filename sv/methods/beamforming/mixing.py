"""What the microphones of a room pick up."""

import numpy as np
from scipy import fft


def images(sources: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """The sum (microphones, samples) of sources (sources, samples) through responses (sources, microphones, taps)."""
    size = fft.next_fast_len(sources.shape[1] + responses.shape[2] - 1, real=True)
    spectra = fft.rfft(sources, size)[:, None] * fft.rfft(responses, size)
    return fft.irfft(spectra.sum(axis=0), size)[:, : sources.shape[1]]


def below(reference: np.ndarray, sound: np.ndarray, decibels: float) -> np.ndarray:
    """`sound`, scaled to that far below the power of `reference`."""
    return sound * float(np.sqrt(np.mean(reference**2) / max(np.mean(sound**2), 1e-20)) * 10 ** (-decibels / 20))
