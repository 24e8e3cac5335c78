"""Weighted delay-and-sum, after BeamformIt (Anguera, Wooters and Hernando, IEEE TASLP 2007).

Channels are (channels, samples). Window n is centred on sample n * hop, and is two hops long.
"""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from sv.methods.beamforming.alignment import correlate, cut, levels, whiten
from sv.methods.beamforming.settings import DelaySum

BLOCK = 16  # windows at a time
REFERENCE_WINDOWS = 8
JOINT_CHANNELS = 4  # decoded together; each one doubles the states
FLOOR = 1e-4  # of a correlation


class DelayAndSum:
    def __init__(self, settings: DelaySum, rate: int) -> None:
        self.settings, self.hop = settings, round(settings.window * rate / 2)
        self.reach = max(settings.peaks, round(settings.max_delay * rate))
        self.size = fft.next_fast_len(2 * self.hop + self.reach, real=True)
        self.taper = np.hamming(2 * self.hop).astype(np.float32)

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        """(samples,), at the channels' mean level and in time with the reference."""
        delays, is_speech = self.delays(channels)
        hop, level = self.hop, levels(channels)
        gains = (self.weights(channels, delays, is_speech) * level.mean() / level).astype(np.float32)
        fade = np.bartlett(2 * hop + 1)[:-1].astype(np.float32)
        output = np.zeros((len(delays) + 1) * hop, np.float32)
        for number, window in enumerate(self._aligned(channels, delays)):
            output[number * hop : (number + 2) * hop] += fade * (gains[number] @ window)
        return output[hop : hop + channels.shape[1]]

    def delays(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Samples behind the reference (windows, channels), and which windows (windows,) are not noise."""
        count, reference = -(-channels.shape[1] // self.hop) + 1, self._reference(channels)
        others = np.delete(np.arange(len(channels)), reference)
        found = []
        for first in range(0, count, BLOCK):
            spectra = self._spectra(channels, first, min(BLOCK, count - first))
            found.append(
                self._peaks(correlate(spectra[:, others] * spectra[:, [reference]].conj(), self.size, self.reach))
            )
        lags, heights = map(np.concatenate, zip(*found, strict=True))  # (windows, others, peaks)
        strength = heights.max(axis=2).sum(axis=1)
        is_speech = strength >= np.quantile(strength, self.settings.noise_share)
        delays = np.zeros((is_speech.sum(), len(channels)), int)
        delays[:, others] = self._smooth(lags[is_speech], np.log(heights[is_speech]))
        return delays[(np.cumsum(is_speech) - 1).clip(min=0)], is_speech

    def weights(self, channels: np.ndarray, delays: np.ndarray, is_speech: np.ndarray) -> np.ndarray:
        """(windows, channels), following each channel's share of the correlation with the others."""
        products = np.array([np.vecdot(window[:, None], window) for window in self._aligned(channels, delays)], float)
        norms = np.sqrt(np.einsum("wcc->wc", products)).clip(min=1e-10)
        correlations = (products / norms[:, None] / norms[:, :, None]).clip(min=0) * (1 - np.eye(len(channels)))
        shares = correlations.sum(axis=2) + 1e-10 * (norms > 1e-10) + 1e-20
        shares /= shares.sum(axis=1, keepdims=True)
        # Starting from the mean, and not from equal weights, lets an utterance of a few seconds profit too.
        weights, current = np.empty_like(shares), shares[is_speech].mean(axis=0)
        for number, share in enumerate(shares):
            weights[number] = current = current + is_speech[number] * self.settings.adaptation * (share - current)
        weights = (weights + 1e-10) * (shares >= 1 / (10 * (len(channels) - 1)))
        return weights / weights.sum(axis=1, keepdims=True)

    def _reference(self, channels: np.ndarray) -> int:
        """The channel best correlated with the others."""
        count = channels.shape[1] // self.hop + 1
        numbers = np.unique(((np.arange(REFERENCE_WINDOWS) + 0.5) * count / REFERENCE_WINDOWS).astype(int))
        spectra = np.concatenate([self._spectra(channels, number, 1) for number in numbers])
        totals = np.zeros(len(channels))
        for a, b in combinations(range(len(channels)), 2):
            totals[[a, b]] += correlate(spectra[:, a] * spectra[:, b].conj(), self.size, self.reach).max(axis=1).sum()
        return int(totals.argmax())

    def _spectra(self, channels: np.ndarray, first: int, count: int) -> np.ndarray:
        """Whitened: (windows, channels, bins)."""
        stretch = cut(channels, (first - 1) * self.hop, (count + 1) * self.hop)
        windows = sliding_window_view(stretch, 2 * self.hop, axis=1)[:, :: self.hop].swapaxes(0, 1)
        return whiten(fft.rfft(windows * self.taper, self.size))

    def _peaks(self, correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lags and heights (..., peaks) of the highest local maxima."""
        is_peak = np.ones(correlations.shape, bool)
        is_peak[..., 1:] = correlations[..., 1:] > correlations[..., :-1]
        is_peak[..., :-1] &= correlations[..., :-1] >= correlations[..., 1:]
        best = np.argpartition(np.where(is_peak, -correlations, 1 - correlations), self.settings.peaks - 1)
        best = best[..., : self.settings.peaks]
        return best - self.reach, np.take_along_axis(correlations * is_peak, best, -1).clip(min=FLOOR)

    def _smooth(self, lags: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Choose among candidates (windows, channels, peaks): two paths for each channel, then one for all."""
        first = self._best_paths(lags[..., None], scores)[..., None]
        second = self._best_paths(lags[..., None], np.where(np.arange(lags.shape[2]) == first, -np.inf, scores))
        kept = np.concatenate([first, second[..., None]], axis=2)
        lags, scores = np.take_along_axis(lags, kept, 2), np.take_along_axis(scores, kept, 2)
        chosen = np.empty(lags.shape[:2], int)
        for group in np.array_split(np.arange(lags.shape[1]), -(-lags.shape[1] // JOINT_CHANNELS)):
            states = np.array(list(product((0, 1), repeat=len(group))))
            joint = lags[:, group, states]  # (windows, states, group)
            # A move is judged by the delays between all pairs of channels, so that they change together.
            a, b = np.triu_indices(len(group), 1)
            pairs = np.concatenate([joint, joint[..., a] - joint[..., b]], axis=2)
            path = self._best_paths(pairs[:, None], scores[:, group, states].sum(axis=2)[:, None])[:, 0]
            chosen[:, group] = joint[np.arange(len(joint)), path]
        return chosen

    def _best_paths(self, lags: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Viterbi (windows, tracks) over states (windows, tracks, states, lags), where a move costs by its length."""
        closeness = self.settings.transition_weight * np.log(np.linspace(1, 0, 2 * self.reach + 2)[:-1])
        totals, came_from = scores[0], np.zeros(scores.shape, int)
        for time in range(1, len(scores)):
            moves = np.abs(lags[time][:, :, None] - lags[time - 1][:, None])
            arriving = totals[:, None] + closeness.take(moves, mode="clip").sum(axis=3)
            totals, came_from[time] = arriving.max(axis=2) + scores[time], arriving.argmax(axis=2)
        paths, tracks = np.empty(scores.shape[:2], int), np.arange(scores.shape[1])
        paths[-1] = totals.argmax(axis=1)
        for time in range(len(scores) - 1, 0, -1):
            paths[time - 1] = came_from[time, tracks, paths[time]]
        return paths

    def _aligned(self, channels: np.ndarray, delays: np.ndarray) -> Iterator[np.ndarray]:
        """Each window (channels, 2 hop), with the delays undone."""
        for number, starts in enumerate(delays.tolist(), -1):
            yield np.array(
                [cut(row, number * self.hop + start, 2 * self.hop) for row, start in zip(channels, starts, strict=True)]
            )
