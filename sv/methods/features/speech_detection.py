"""Which samples of a recording are speech, from the Silero network's frame probabilities."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from sv.methods.features.silero import FRAME_SAMPLES, SAMPLE_RATE, SileroNetwork

# Silero's own hysteresis: a segment stays above the lower probability and reaches the upper one.
LOWER_PROBABILITY, UPPER_PROBABILITY = 0.35, 0.5
MARGIN_FRAMES = 3  # of 32 ms, kept on each side of a segment

CONFIDENCE_FRAMES = 6  # A recording's confidence is its highest mean probability over this many consecutive frames.
HIGH_CONFIDENCE = 0.97
MODERATE_CONFIDENCE = 0.75  # suffices if the segments hold one of these fractions of the recording
MIN_ENERGY_FRACTION = 0.5
MIN_FRAME_FRACTION, MIN_FRAME_COUNT = 0.25, 20

CONCLUSIVE_CONFIDENCE = 0.995  # A recording below it is also tested for music.
RESAMPLING_RATES = 12000, 18500, 21000  # Read as 16 kHz, the copies have 1.33, 0.86 and 0.76 times the pitch and tempo.
# Over this range of stationarity, the minimum for the copies' mean confidence rises linearly. Below it there is none.
STATIONARITY_RANGE, MIN_RESAMPLED_CONFIDENCES = (0.2, 0.5), (0.5, 0.94)

STATIONARITY_LAG_FRAMES = 3
STATIONARITY_FFT_SIZE = 1024  # 64 ms, which resolves the harmonics of a low voice
STATIONARITY_BINS = slice(6, 257)  # 94 to 4000 Hz
ENVELOPE_BINS = 17  # the width of the moving average that estimates the spectral envelope
MAGNITUDE_FLOOR = 1e-3  # relative to the largest magnitude
MAX_STATIONARITY_FRAMES = 2000  # Longer segments are sampled evenly.

MIN_PEAK = 0.1  # A quieter recording is amplified for the network, which misses faint speech.
SILENCE_AMPLITUDE = 2**-16  # rounds to zero in 16 bits
MIN_SILENCE_SECONDS = 0.02


def compute_speech_mask(network: SileroNetwork, samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return a mask (samples,) of the speech in `samples`, which are within [-1, 1]. Without speech it is all false.

    Digital silence is never selected. At the ends it is removed before the network runs, so that padding with zeros
    does not shift the frames.
    """
    mask = np.zeros(len(samples), bool)
    is_silent = np.abs(samples) < SILENCE_AMPLITUDE
    if is_silent.all():
        return mask
    offset = int(is_silent.argmin())
    trimmed = samples[offset : len(samples) - is_silent[::-1].argmin()]
    if sample_rate != SAMPLE_RATE:
        trimmed = soxr.resample(trimmed, sample_rate, SAMPLE_RATE)
    if len(trimmed) < CONFIDENCE_FRAMES * FRAME_SAMPLES:
        return mask
    amplified = trimmed * max(1, MIN_PEAK / np.abs(trimmed).max())
    probabilities = network.compute_probabilities(amplified)
    segments = find_segments(probabilities)
    frame_energies = np.add.reduceat(np.square(trimmed), np.arange(0, len(trimmed), FRAME_SAMPLES))
    if not contains_speech(probabilities, frame_energies, segments):
        return mask
    if is_music(network, amplified, probabilities, segments):
        return mask
    frame_size = FRAME_SAMPLES * sample_rate / SAMPLE_RATE
    for start, end in segments:
        first_sample = offset + round(max(0, start - MARGIN_FRAMES) * frame_size)
        mask[first_sample : offset + round((end + MARGIN_FRAMES) * frame_size)] = True
    silences = _find_runs(is_silent)
    is_long = silences[:, 1] - silences[:, 0] >= MIN_SILENCE_SECONDS * sample_rate
    for start, end in silences[is_long | (silences[:, 1] == len(samples))]:
        mask[start:end] = False
    return mask


def find_segments(probabilities: np.ndarray) -> list[tuple[int, int]]:
    """Return the first frame index of each speech segment, and the index after its last frame."""
    runs = _find_runs(probabilities > LOWER_PROBABILITY).tolist()
    return [(start, end) for start, end in runs if probabilities[start:end].max() > UPPER_PROBABILITY]


def contains_speech(probabilities: np.ndarray, frame_energies: np.ndarray, segments: list[tuple[int, int]]) -> bool:
    """Return whether the confidence is high, or is moderate while `segments` hold much of the energy or the time.

    A minimum total duration would not do: the false detections of music or noise add up with its length.
    """
    confidence = _compute_confidence(probabilities)
    if confidence >= HIGH_CONFIDENCE:
        return True
    if confidence < MODERATE_CONFIDENCE:
        return False
    if sum(frame_energies[start:end].sum() for start, end in segments) >= MIN_ENERGY_FRACTION * frame_energies.sum():
        return True
    return sum(end - start for start, end in segments) >= max(MIN_FRAME_COUNT, MIN_FRAME_FRACTION * len(probabilities))


def is_music(
    network: SileroNetwork, samples: np.ndarray, probabilities: np.ndarray, segments: list[tuple[int, int]]
) -> bool:
    """Return whether `segments` of the 16 kHz `samples` have stationary partials and fail a second detection.

    Stationarity alone would also reject long vowels and speech over music. The network still detects those after a
    change of pitch and tempo, whereas its false detections of music depend on the exact pitch.
    """
    if _compute_confidence(probabilities) >= CONCLUSIVE_CONFIDENCE:
        return False
    stationarity = measure_stationarity(samples, segments)
    if stationarity <= STATIONARITY_RANGE[0]:
        return False
    copies = (soxr.resample(samples, SAMPLE_RATE, rate) for rate in RESAMPLING_RATES)
    confidences = [_compute_confidence(network.compute_probabilities(copy)) for copy in copies]
    return bool(np.mean(confidences) < np.interp(stationarity, STATIONARITY_RANGE, MIN_RESAMPLED_CONFIDENCES))


def measure_stationarity(samples: np.ndarray, segments: list[tuple[int, int]]) -> float:
    """Return the mean correlation of the spectral fine structure of frames 96 ms apart within `segments`.

    The partials of a note keep their frequencies, which gives up to 1. The pitch of speech varies, which gives about
    0.2. The result is 0 if no segment is long enough.
    """
    frame_indices = [index for start, end in segments for index in range(start, end - STATIONARITY_LAG_FRAMES)]
    if not frame_indices:
        return 0.0
    first_indices = np.array(frame_indices[:: -(-len(frame_indices) // MAX_STATIONARITY_FRAMES)])
    padded = np.pad(samples, ((STATIONARITY_FFT_SIZE - FRAME_SAMPLES) // 2, STATIONARITY_FFT_SIZE))
    frames = sliding_window_view(padded, STATIONARITY_FFT_SIZE)[::FRAME_SAMPLES]
    first = _compute_fine_structure(frames[first_indices])
    second = _compute_fine_structure(frames[first_indices + STATIONARITY_LAG_FRAMES])
    return float(np.vecdot(first, second).mean())


def _compute_fine_structure(frames: np.ndarray) -> np.ndarray:
    """Return the log magnitude spectra (frames, bins) of `frames` minus their envelopes, with unit norm."""
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(STATIONARITY_FFT_SIZE)))[:, : STATIONARITY_BINS.stop]
    log_spectra = np.log(magnitudes + MAGNITUDE_FLOOR * magnitudes.max() + 1e-20)
    padded = np.pad(log_spectra, ((0, 0), (ENVELOPE_BINS // 2, ENVELOPE_BINS // 2)), "symmetric")
    envelopes = sliding_window_view(padded, ENVELOPE_BINS, axis=1).mean(axis=2)
    residuals = (log_spectra - envelopes)[:, STATIONARITY_BINS]
    return residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-9)


def _compute_confidence(probabilities: np.ndarray) -> float:
    """Return the highest mean of CONFIDENCE_FRAMES consecutive `probabilities`, or of all if there are fewer."""
    frame_count = min(CONFIDENCE_FRAMES, len(probabilities))
    return float(np.convolve(probabilities, np.ones(frame_count), "valid").max() / frame_count)


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and end indices (runs, 2) of the runs of true values in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
