"""Kaldi's filter bank and MFCCs, computed in blocks of frames that stay in the cache."""

import zlib

import numpy as np

from sv.errors import BadAudio, UserError
from sv.methods.features.settings import FrontEnd

BLOCK = 512
BAND = 16  # mel bins per product: a band covers few FFT bins, so most zeros are skipped
EPSILON = float(np.finfo(np.float32).eps)


class Spectral:
    """Holds work buffers, so it serves one thread."""

    def __init__(self, settings: FrontEnd) -> None:
        self.settings = settings
        size, points = settings.window_samples, fft_size(settings)
        self.windows = np.zeros((BLOCK, points), np.float32)  # One for each row is faster than broadcasting.
        self.windows[:, :size] = window(settings)
        self.averager = np.full(size, settings.remove_dc_offset / size, np.float32)
        self.padded = np.zeros((BLOCK, points), np.float32)
        self.spectrum: np.ndarray = np.empty((BLOCK, points // 2 + 1), np.complex64)
        self.power = np.empty(self.spectrum.shape, np.float32)
        # numpy's FFT is several times faster on float32 when it normalises; the mel weights undo that.
        weights = mel_weights(settings, points) * points ** (2 if settings.use_power else 1)
        self.bands = []
        for first in range(0, settings.num_mel_bins, BAND):
            bins = slice(first, first + BAND)
            used = np.flatnonzero(weights[:, bins].any(axis=1))
            span = slice(used[0], used[-1] + 1)
            self.bands.append((span, bins, weights[span, bins].astype(np.float32)))
        self.cosines = liftered_dct(settings).astype(np.float32)

    @np.errstate(over="ignore", invalid="ignore")  # This also restores the buffer size.
    def __call__(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Static features (frames, dim), and the log energies (frames,) that Kaldi's VAD would read."""
        np.setbufsize(128)  # With larger buffers numpy copies short rows before it works on them.
        settings = self.settings
        size, shift = settings.window_samples, settings.shift_samples
        signal, count = self._pad(np.ascontiguousarray(samples, np.float32))
        mel = np.empty((count, settings.num_mel_bins), np.float32)
        needs_energy = settings.has_energy or settings.vad != "none"
        energy = np.ones(count, np.float32)
        # Seeded by the audio, so that features do not depend on the order of files.
        noise = np.random.default_rng(zlib.crc32(signal.data)) if settings.dither else None
        for first in range(0, count, BLOCK):
            rows = slice(first, min(first + BLOCK, count))
            stretch = signal[first * shift : (rows.stop - 1) * shift + size]
            frames = self._window(stretch, shift, noise, energy[rows] if needs_energy else None)
            spectrum = np.fft.rfft(frames, norm="forward", out=self.spectrum[: len(frames)])
            power = self.power[: len(frames)]
            if settings.use_power:  # Faster than the square of np.abs, which takes a root.
                parts = spectrum.view(np.float32).reshape(-1)
                np.square(parts, out=parts)
                np.add(parts[::2], parts[1::2], out=power.reshape(-1))
            else:
                np.abs(spectrum, out=power)
            for span, bins, weights in self.bands:
                np.matmul(power[:, span], weights, out=mel[rows, bins])
            if settings.use_log_fbank or settings.kind == "mfcc":
                np.log(mel[rows].clip(EPSILON, np.inf, out=mel[rows]), out=mel[rows])
        return self._assemble(mel, np.log(np.maximum(energy, max(EPSILON, settings.energy_floor))))

    def _pad(self, samples: np.ndarray) -> tuple[np.ndarray, int]:
        """The signal from the first frame's start, and the number of frames."""
        size, shift = self.settings.window_samples, self.settings.shift_samples
        snip = self.settings.snip_edges
        count = (len(samples) - size) // shift + 1 if snip else (len(samples) + shift // 2) // shift
        if count < 1:
            raise BadAudio(f"too short for one frame ({len(samples)} samples)")
        if snip:
            return samples, count
        margin = size + shift
        if len(samples) < margin:
            mirrored = np.pad(samples, margin, "symmetric")
        else:  # The same, without np.pad's overhead.
            mirrored = np.concatenate([samples[:margin][::-1], samples, samples[::-1][:margin]])
        return mirrored[margin + shift // 2 - size // 2 :], count

    def _window(
        self, stretch: np.ndarray, hop: int, noise: np.random.Generator | None, energy: np.ndarray | None
    ) -> np.ndarray:
        """The windowed, zero-padded frames of a stretch of signal. Fills in `energy` if given."""
        settings, size = self.settings, self.settings.window_samples
        raw = _frames(stretch, size, hop)
        if noise:  # Each frame gets its own noise, so frames no longer share samples.
            raw = raw + settings.dither * noise.standard_normal(raw.shape, np.float32)
            stretch, hop = raw.reshape(-1), size
        means = np.vecdot(raw, self.averager)[:, None]
        padded = self.padded[: len(raw)]
        frames = padded[:, :size]
        if energy is not None and settings.raw_energy:
            np.subtract(raw, means, out=frames)
            np.vecdot(frames, frames, out=energy)
        # Pre-emphasis is linear, so it runs once on the signal, not on each of its overlapping frames.
        emphasis = settings.preemphasis_coefficient
        emphasised = stretch.copy()
        emphasised[1:] -= emphasis * stretch[:-1]
        np.subtract(_frames(emphasised, size, hop), (1 - emphasis) * means, out=frames)
        frames[:, 0] = (1 - emphasis) * (raw[:, 0] - means[:, 0])
        padded *= self.windows[: len(raw)]
        if energy is not None and not settings.raw_energy:
            np.vecdot(frames, frames, out=energy)
        return padded

    def _assemble(self, mel: np.ndarray, log_energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        if settings.kind == "fbank":
            features = np.column_stack([log_energy, mel]) if settings.has_energy else mel
        else:
            features = mel @ self.cosines
            if settings.has_energy:
                features[:, 0] = log_energy
            log_energy = features[:, 0].copy()
            if settings.htk_compat and not settings.has_energy:
                features[:, 0] *= np.sqrt(2)
        if settings.htk_compat and (settings.kind == "mfcc" or settings.has_energy):
            features = np.roll(features, -1, axis=1)
        return features, log_energy


def _frames(signal: np.ndarray, size: int, hop: int) -> np.ndarray:
    """An overlapping view. sliding_window_view does the same, at ten times the cost of a call."""
    count = (len(signal) - size) // hop + 1
    return np.ndarray((count, size), signal.dtype, signal, strides=(hop * signal.itemsize, signal.itemsize))


def fft_size(settings: FrontEnd) -> int:
    size = settings.window_samples
    return 1 << (size - 1).bit_length() if settings.round_to_power_of_two else size


def window(settings: FrontEnd) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, settings.window_samples)
    hann = 0.5 - 0.5 * np.cos(angle)
    blackman = settings.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "rectangular": np.ones_like(angle),
        "sine": np.sin(angle / 2),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[settings.window_type]


def mel_weights(settings: FrontEnd, points: int) -> np.ndarray:
    """Triangles on the mel scale: (points / 2, mel bins)."""
    low, high = settings.low_freq, settings.top_freq
    edges = np.linspace(_mel(low), _mel(high), settings.num_mel_bins + 2)
    if (warp := settings.vtln_warp) != 1:
        upper = settings.vtln_high + (settings.sample_frequency / 2 if settings.vtln_high < 0 else 0)
        knees = np.array([settings.vtln_low * max(1, warp), upper * min(1, warp)])
        if not low < knees[0] < knees[1] < high:
            raise UserError("vtln_low and vtln_high must lie between low_freq and high_freq")
        edges = _mel(np.interp(700 * np.expm1(edges / 1127), [low, *knees, high], [low, *knees / warp, high]))
    mels = _mel(np.arange(points // 2) * settings.sample_frequency / points)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    weights = np.minimum((mels - left) / (centre - left), (right - mels) / (right - centre)).clip(min=0)
    if not weights.any(axis=0).all():
        raise UserError(f"num_mel_bins={settings.num_mel_bins} is too many: some bins hold no frequency")
    return weights


def liftered_dct(settings: FrontEnd) -> np.ndarray:
    """The orthonormal DCT-II with cepstral liftering: (mel bins, cepstra)."""
    bins, order = settings.num_mel_bins, np.arange(settings.num_ceps)
    cosines = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    cosines[:, 0] /= np.sqrt(2)
    lifter = settings.cepstral_lifter
    return cosines * (1 + lifter / 2 * np.sin(np.pi * order / lifter)) if lifter else cosines


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)
