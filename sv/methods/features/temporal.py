"""Operations along time, on features (frames, dim): deltas, sliding mean and voice activity."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sv.methods.features.settings import FrontEnd

_RUN = 32
_TRIANGLE = np.tri(_RUN, dtype=np.float32)


def add_deltas(features: np.ndarray, order: int, window: int) -> np.ndarray:
    """Kaldi's add-deltas: every order filters the static features, whose end frames repeat."""
    filters, reach = delta_filters(order, window), order * window
    padded = np.concatenate([features[:1]] * reach + [features] + [features[-1:]] * reach)
    row, column = padded.strides
    contexts = as_strided(padded, (len(features), 2 * reach + 1, features.shape[1]), (row, row, column))
    return (filters @ contexts).reshape(len(features), -1)


@cache
def delta_filters(order: int, window: int) -> np.ndarray:
    """(order + 1, taps)"""
    slope = np.arange(-window, window + 1) / np.square(np.arange(-window, window + 1)).sum()
    filters = np.zeros((order + 1, 2 * order * window + 1), np.float32)
    filters[0, order * window] = 1
    for row in range(order):
        filters[row + 1] = np.convolve(filters[row], slope, "same")
    return filters


def subtract_sliding_mean(features: np.ndarray, settings: FrontEnd) -> np.ndarray:
    """Kaldi's apply-cmvn-sliding."""
    count, width = len(features), settings.cmn_window
    if settings.center and not settings.norm_vars:
        return _subtract_centred_mean(features, min(width, count))
    time = np.arange(count)
    if settings.center:
        starts = (time - width // 2).clip(0, max(0, count - width))
        ends = np.minimum(starts + width, count)
    else:
        ends = np.maximum(time + 1, settings.min_cmn_window)
        starts = ((time - width).clip(min=0) - (ends - count).clip(min=0)).clip(min=0)
        ends = np.minimum(ends, count)
    sizes = (ends - starts)[:, None].astype(np.float64)
    means = _window_sums(features, starts, ends) / sizes
    if not settings.norm_vars:
        return features - means.astype(np.float32)
    variances = _window_sums(np.square(features, dtype=np.float64), starts, ends) / sizes - means**2
    return ((features - means) * (sizes > 1) / np.sqrt(variances.clip(min=1e-10))).astype(np.float32)


def detect_speech(log_energy: np.ndarray, settings: FrontEnd) -> np.ndarray:
    """Kaldi's compute-vad: true where enough nearby frames are loud."""
    loud = log_energy > settings.vad_energy_threshold + settings.vad_energy_mean_scale * log_energy.mean()
    context = min(settings.vad_frames_context, len(loud))
    box = np.ones(2 * context + 1, np.float32)
    count, total = (np.convolve(marks, box)[context : context + len(loud)] for marks in (loud, np.ones_like(loud)))
    # In float32, as in Kaldi, so that 3 frames of 5 reach a proportion of 0.6.
    return count >= total * np.float32(settings.vad_proportion_threshold)


def _subtract_centred_mean(features: np.ndarray, width: int) -> np.ndarray:
    """The usual case, by slices: frames near an end share a window, and each other window differs by one frame."""
    windows, dim, half = len(features) - width + 1, features.shape[1], width // 2
    # A running sum as products with a triangle, in runs of windows: numpy's cumsum is five times slower.
    changes = np.zeros((-(-windows // _RUN), _RUN, dim), np.float32)
    np.subtract(features[width:], features[:-width], out=changes.reshape(-1, dim)[1:windows])
    changes[0, 0] = np.ones(width, np.float32) @ features[:width]
    means = (_TRIANGLE / width) @ changes
    means[1:] += np.cumsum(means[:-1, -1:], axis=0, dtype=np.float64).astype(np.float32)
    means = means.reshape(-1, dim)
    result = np.empty_like(features)
    np.subtract(features[:half], means[0], out=result[:half])
    np.subtract(features[half : half + windows], means[:windows], out=result[half : half + windows])
    np.subtract(features[half + windows :], means[windows - 1], out=result[half + windows :])
    return result


def _window_sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(values) + 1, *values.shape[1:]))
    totals[1:] = values
    np.cumsum(totals, axis=0, out=totals)
    return totals[ends] - totals[starts]
