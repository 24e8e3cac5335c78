"""Delays by GCC-PHAT (Knapp and Carter, 1976), and lining up separately recorded channels."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

MAX_BLOCKS = 8  # of a long recording, spread evenly
SIGNIFICANT = 8  # a peak's height, in standard deviations of its correlation
SHORT_SHARE, SHORT_SECONDS = 0.1, 0.5  # A channel is short if it lacks more than both.


def whiten(spectra: np.ndarray) -> np.ndarray:
    """The phase transform. Empty bins stay empty."""
    return spectra * (1 / np.abs(spectra).clip(min=1e-10))


def correlate(cross_spectra: np.ndarray, size: int, reach: int) -> np.ndarray:
    """(..., 2 reach + 1), for the lags from -reach to reach."""
    circular = fft.irfft(cross_spectra, size)
    return np.concatenate([circular[..., size - reach :], circular[..., : reach + 1]], axis=-1)


def cut(samples: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` samples from `start` along the last axis, with zeros beyond both ends."""
    if 0 <= start <= samples.shape[-1] - count:
        return samples[..., start : start + count]
    piece = np.zeros((*samples.shape[:-1], count), samples.dtype)
    inside = samples[..., max(start, 0) : max(start + count, 0)]
    piece[..., max(-start, 0) : max(-start, 0) + inside.shape[-1]] = inside
    return piece


def find_offsets(channels: Sequence[np.ndarray], reach: int) -> np.ndarray:
    """How many samples later (channels,) a sound comes than in the channel best correlated with the others.

    A channel that shares nothing with that one gets 0.
    """
    length, count = max(map(len, channels)), len(channels)
    block, reach = min(length, 4 * reach), min(reach, length)
    size = fft.next_fast_len(block + reach, real=True)
    starts = np.linspace(0, length - block, min(MAX_BLOCKS, -(-length // block))).astype(int)
    spectra = np.array([whiten(fft.rfft([cut(each, start, block) for start in starts], size)) for each in channels])
    lags, heights = np.zeros((count, count), int), np.zeros((count, count))
    for first in range(count - 1):
        others = slice(first + 1, count)
        correlations = np.abs(correlate((spectra[others] * spectra[first].conj()).sum(axis=1), size, reach))
        peaks, spread = correlations.max(axis=1), np.sqrt(np.mean(correlations**2, axis=1))
        lags[first, others] = (correlations.argmax(axis=1) - reach) * (peaks > SIGNIFICANT * spread)
        heights[first, others] = peaks
    return (lags - lags.T)[(heights + heights.T).sum(axis=1).argmax()]


def line_up(channels: Sequence[np.ndarray], reach: int) -> np.ndarray:
    """(channels, samples) over the time that any of them covers. Offsets are at most `reach` samples."""
    offsets = find_offsets(channels, reach) if reach and len(channels) > 1 else np.zeros(len(channels), int)
    starts = offsets.max() - offsets
    lined = np.zeros((len(channels), max(starts + [len(channel) for channel in channels])), np.float32)
    for row, start, channel in zip(lined, starts, channels, strict=True):
        row[start : start + len(channel)] = channel
    return lined


def are_short(channels: np.ndarray, rate: int) -> np.ndarray:
    """Which (channels,) are zero for much longer than the median channel, having started late or died."""
    step = rate // 20
    seconds = np.logical_or.reduceat(channels != 0, np.arange(0, channels.shape[1], step), axis=1).sum(axis=1) / 20
    usual = float(np.median(seconds))
    return usual - seconds > max(SHORT_SHARE * usual, SHORT_SECONDS)


def levels(channels: np.ndarray) -> np.ndarray:
    """The root mean square (channels,), floored above zero."""
    return np.sqrt(np.vecdot(channels, channels) / channels.shape[1]).clip(min=1e-10)
