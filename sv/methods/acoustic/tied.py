"""A tied-mixture HMM for a small vocabulary (Stafylakis et al., on RSR2015 part III).

Every state mixes the same Gaussians with its own weights. State 0 is silence, which may stand before, between
and after the words. Word w passes from left to right through the states from 1 + w * length.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt
from scipy.sparse import csr_array

from sv.methods.acoustic.viterbi import Graph, viterbi
from sv.methods.mixtures.gmm import Gmm, one_hot
from sv.methods.mixtures.posteriors import LOG_FLOOR, expand
from sv.settings import Settings

SILENCE = 0
FIRST_SILENCE = 0.2  # share of the frames


class TiedSettings(Settings):
    states: int = Field(12, ge=1, le=100, description="for each word, and so its fewest frames; the paper has 1")
    iterations: PositiveInt = 8
    smoothing: float = Field(0.01, ge=1e-6, le=1, description="the share of the UBM's weights in each state's")


class Alignment(NamedTuple):
    states: np.ndarray  # (frames,)
    places: np.ndarray  # (frames,): the word's place in the prompt, or -1 in silence
    log_likelihood: float


@dataclass(frozen=True)
class TiedMixture:
    codebook: Gmm  # diagonal
    weights: np.ndarray  # (1 + words * length, gaussians), float32
    length: int

    @classmethod
    def flat(cls, codebook: Gmm, words: int, length: int) -> Self:
        return cls(codebook, np.tile(codebook.weights.astype(np.float32), (1 + words * length, 1)), length)

    @property
    def vocabulary_size(self) -> int:
        return (len(self.weights) - 1) // self.length

    def words(self, states: np.ndarray) -> np.ndarray:
        """-1 for silence."""
        return (states - 1) // self.length

    def densities(self, frames: np.ndarray) -> tuple[np.ndarray, float]:
        """(frames, gaussians), relative to each frame's highest, and the sum of the logs of those."""
        densities = expand(frames) @ self._coefficients
        peaks = densities.max(axis=1, keepdims=True)
        densities -= peaks
        return np.exp(densities.clip(LOG_FLOOR, 0, out=densities), out=densities), float(peaks.sum(dtype=np.float64))

    def shares(self, densities: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Each Gaussian's posterior in the frame's state: (frames, gaussians)."""
        shares = densities * self.weights[states]
        return np.divide(shares, np.einsum("tc->t", shares)[:, None], out=shares)

    def posteriors(self, frames: np.ndarray, states: np.ndarray, min_post: float) -> csr_array:
        """The shares, pruned and renormalised."""
        shares = self.shares(self.densities(frames)[0], states)
        cells = np.flatnonzero(shares >= np.minimum(shares.max(axis=1, keepdims=True), min_post))
        (rows, gaussians), kept = np.divmod(cells, shares.shape[1]), shares.reshape(-1)[cells]
        starts = np.append(0, np.cumsum(np.bincount(rows)))
        return csr_array((kept / np.add.reduceat(kept, starts[:-1])[rows], gaussians, starts), shares.shape)

    def scores(self, densities: np.ndarray) -> np.ndarray:
        """Log-likelihoods (frames, states)."""
        return np.log(densities @ self.weights.T)

    def align(self, scores: np.ndarray, prompt: np.ndarray) -> Alignment:
        stride = self.length + 1  # The graph repeats a silence and a word's states, and ends in silence.
        states = np.append(np.column_stack([np.full(len(prompt), SILENCE), self._states(prompt)]), SILENCE)
        nodes = np.arange(len(states))
        ends = nodes[self.length : -2 : stride]
        arcs = np.column_stack([np.append(nodes[:-1], ends), np.append(nodes[1:], ends + 2)])
        path, total = viterbi(Graph(arcs, nodes < 2, nodes >= len(nodes) - 2), scores, states)
        return Alignment(states[path], np.where(states[path] == SILENCE, -1, path // stride), total)

    def prompt_score(self, scores: np.ndarray, alignment: Alignment) -> float:
        """The log-likelihood ratio of the prompt to the best of all word sequences, per frame of speech in either."""
        path, best = viterbi(self._any_words, scores, np.arange(len(self.weights)))
        return (alignment.log_likelihood - best) / np.count_nonzero(path + alignment.states)

    def spread_evenly(self, loudness: np.ndarray, prompt: np.ndarray) -> np.ndarray:
        """A first alignment. Few frames start as silence, because it would keep any weak syllable that it is given."""
        speech = loudness > np.quantile(loudness, FIRST_SILENCE)
        states, chain, count = np.full(len(speech), SILENCE), self._states(prompt).reshape(-1), speech.sum()
        states[speech] = chain[np.arange(count) * len(chain) // max(1, count)]
        return states

    def occupancy(self, densities: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(states, gaussians)"""
        return one_hot(states, len(self.weights)).T @ self.shares(densities, states)

    def estimate(self, occupancy: np.ndarray, smoothing: float) -> Self:
        counts = occupancy + self.codebook.weights  # One frame's worth of the UBM defines a state that has none.
        weights = (1 - smoothing) * counts / counts.sum(axis=1, keepdims=True) + smoothing * self.codebook.weights
        return replace(self, weights=weights.clip(min=1e-10).astype(np.float32))

    def _states(self, words: np.ndarray) -> np.ndarray:
        return 1 + self.length * words[:, None] + np.arange(self.length)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return replace(self.codebook, weights=np.ones(len(self.codebook))).coefficients

    @cached_property
    def _any_words(self) -> Graph:
        chains, nodes = self._states(np.arange(self.vocabulary_size)), np.arange(len(self.weights))
        firsts, lasts = np.append(SILENCE, chains[:, 0]), np.append(SILENCE, chains[:, -1])
        sources = np.append(chains[:, :-1], np.repeat(lasts, len(firsts)))
        targets = np.append(chains[:, 1:], np.tile(firsts, len(lasts)))
        return Graph(np.column_stack([sources, targets]), np.isin(nodes, firsts), np.isin(nodes, lasts))
