"""Band limits and generated noise, for simulating the conditions that calibration data lacks."""

import numpy as np
import soxr

TELEPHONE_RATE = 8000
TELEPHONE_BAND = 300, 3400  # Hz, the passband of ITU-T G.712
MU = 255  # the companding constant of ITU-T G.711
NOISE_SECONDS = 10
NOISE_SLOPES = 0, 0.5, 1, 1.5  # The power spectrum is frequency ** -slope: 0 is white and 1 is pink.
NOISE_CORNER = 100  # Hz; the spectrum is flat below it


def limit_bandwidth(samples: np.ndarray, sample_rate: int, bandwidth: float) -> np.ndarray:
    """Return `samples` resampled to twice `bandwidth`, in Hz, and back to `sample_rate`."""
    if 2 * bandwidth >= sample_rate:
        return samples
    return soxr.resample(soxr.resample(samples, sample_rate, 2 * bandwidth), 2 * bandwidth, sample_rate)


def apply_telephone_channel(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` after the telephone passband and 8-bit mu-law quantization, at `sample_rate` again."""
    from scipy import signal

    sections = signal.butter(6, TELEPHONE_BAND, "bandpass", fs=TELEPHONE_RATE, output="sos")
    filtered = signal.sosfilt(sections, soxr.resample(samples, sample_rate, TELEPHONE_RATE))
    full_scale = 2 * max(np.abs(filtered).max(), 1e-10)
    codes = np.rint(127 * np.log1p(MU * np.abs(filtered) / full_scale) / np.log1p(MU))
    decoded = np.sign(filtered) * full_scale * np.expm1(codes / 127 * np.log1p(MU)) / MU
    return soxr.resample(decoded.astype(np.float32), TELEPHONE_RATE, sample_rate)


class ColoredNoise:
    """Stationary Gaussian noise of several spectral slopes, as an augmentation source."""

    def __init__(self, sample_rate: int) -> None:
        sample_count = NOISE_SECONDS * sample_rate
        frequencies = np.fft.rfftfreq(sample_count, 1 / sample_rate).clip(NOISE_CORNER)
        spectra = np.fft.rfft(np.random.default_rng(0).standard_normal((len(NOISE_SLOPES), sample_count)))
        signals = np.fft.irfft(spectra * frequencies ** (-np.array(NOISE_SLOPES)[:, None] / 2))
        self._signals = (1000 * signals / signals.std(axis=1, keepdims=True)).astype(np.float32)
        self.lengths = np.full(len(NOISE_SLOPES), sample_count)

    def read(self, index: int, start: int, count: int) -> np.ndarray:
        return self._signals[index, start : start + count]
