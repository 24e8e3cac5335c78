"""Joint factor analysis (Kenny et al., 2007), on recordings cut into words (Stafylakis et al., on RSR2015 part III).

The means of word w in recording r are m_w + U x_r + V y_w + D z_w. The words of a recording share x, and a
speaker's recordings share y and z. A global model is the case of one word. Statistics and parameters are
float32, centred and whitened by the codebook, as in `factors`.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from sv.methods.mixtures import factors
from sv.methods.mixtures.factors import FactorPosterior, Statistics, Subspace, baum_welch
from sv.methods.mixtures.gmm import MIN_COUNT, Gmm
from sv.methods.mixtures.settings import JfaSettings
from sv.methods.processor import Processor

TOLERANCE = 1e-4  # of the gradient at the posterior mean, relative to that at zero


class Recording(NamedTuple):
    frames: np.ndarray  # (frames, dim)
    posteriors: csr_array  # (frames, gaussians)
    words: np.ndarray  # (frames,)


class Group(NamedTuple):
    """Recordings that share speaker factors. The model needs their sums only by recording and by word."""

    words: np.ndarray  # (words,): those that occur
    counts: np.ndarray  # (gaussians, recordings, words)
    by_recording: np.ndarray  # (recordings, gaussians, dim)
    by_word: np.ndarray  # (words, gaussians, dim)

    @classmethod
    def of(cls, recordings: Sequence[Recording], codebook: Gmm) -> Self:
        words = np.unique(np.concatenate([recording.words for recording in recordings]))
        counts = np.zeros((len(codebook), len(recordings), len(words)), np.float32)
        by_recording, by_word = (np.zeros((len(n), *codebook.means.shape), np.float32) for n in (recordings, words))
        for number, (frames, posteriors, labels) in enumerate(recordings):
            ends = np.append(np.flatnonzero(np.diff(labels)) + 1, len(labels))
            for word, own in zip(
                words.searchsorted(labels[ends - 1]), baum_welch(frames, posteriors, ends), strict=True
            ):
                counts[:, number, word] += own.counts
                by_recording[number] += own.sums
                by_word[word] += own.sums
        group, means = cls(words, counts, by_recording, by_word), codebook.means.astype(np.float32)
        for sums, totals in ((by_recording, group.recording_counts), (by_word, group.word_counts)):
            sums -= totals[..., None] * means
            sums *= codebook.whiteners.astype(np.float32)
        return group

    @property
    def recording_counts(self) -> np.ndarray:
        return self.counts.sum(axis=2).T

    @property
    def word_counts(self) -> np.ndarray:
        return self.counts.sum(axis=1).T


@dataclass(frozen=True)
class Jfa:
    means: np.ndarray  # m (vocabulary, gaussians, dim)
    channel: np.ndarray  # U (gaussians, dim, rank)
    speaker: np.ndarray  # V (gaussians, dim, rank)
    diagonal: np.ndarray  # D (gaussians, dim)

    @classmethod
    def start(cls, groups: Sequence[Group], vocabulary: int, settings: JfaSettings) -> Self:
        """m is adapted to each word here and then stays, so that no factor is spent on what was said."""
        shape, rng = groups[0].by_word.shape[1:], np.random.default_rng(settings.seed)
        counts, sums = np.zeros((vocabulary, shape[0], 1), np.float32), np.zeros((vocabulary, *shape), np.float32)
        for group in groups:
            counts[group.words] += group.word_counts[..., None]
            sums[group.words] += group.by_word
        channel, speaker = (
            Subspace.random(_white(shape), rank, rng).loadings
            for rank in (settings.channel_rank, settings.speaker_rank)
        )
        diagonal = np.full(shape, settings.relevance**-0.5 if settings.relevance else 0, np.float32)
        return cls(sums / (counts + settings.mean_relevance), channel, speaker, diagonal)


class Factors(NamedTuple):
    """Posterior means, and the statistics that they leave unexplained."""

    x: np.ndarray  # (recordings, rank)
    y: np.ndarray  # (words, rank)
    z: np.ndarray  # (words, gaussians, dim)
    by_recording: np.ndarray
    by_word: np.ndarray


class JfaPosterior:
    """The joint posterior mean of a group's factors.

    Given x and y, z has a closed form. What is left is linear in x and y, and is solved by conjugate gradients
    with each factor's own i-vector posterior as the preconditioner. Plain alternation has the same fixed point,
    but is slow to reach it where Dz and Ux can explain the same offset.
    """

    def __init__(self, model: Jfa, tolerance: float = TOLERANCE) -> None:
        # Products with a few factors are a quarter faster if each factor's loadings lie together in memory.
        channel, speaker = (np.moveaxis(np.moveaxis(old, 2, 0).copy(), 0, 2) for old in (model.channel, model.speaker))
        self.model = replace(model, channel=channel, speaker=speaker)
        self.tolerance, self._has_diagonal = tolerance, model.diagonal.any()
        self.channel, self.speaker = (
            FactorPosterior(Subspace(_white(model.diagonal.shape), loadings), Processor())
            for loadings in (model.channel, model.speaker)
        )

    def centred(self, group: Group) -> Group:
        means = self.model.means[group.words]
        by_word = group.by_word - group.word_counts[..., None] * means
        return group._replace(by_recording=group.by_recording - _spread(group.counts, means), by_word=by_word)

    def __call__(self, group: Group) -> Factors:
        model, (_, counts, *sums) = self.model, self.centred(group)
        per_recording, per_word = group.recording_counts[..., None], group.word_counts[..., None]
        gain = model.diagonal / (1 + per_word * model.diagonal**2)  # z is this times what x and y leave
        # Dz absorbs a share of every offset, so x and y see fewer frames.
        absorbed = (gain * model.diagonal).mean(axis=2)
        x_covariances = self.channel.covariances(per_recording[..., 0] - np.einsum("crw,wc->rc", counts**2, absorbed))
        y_covariances = self.speaker.covariances(per_word[..., 0] * (1 - per_word[..., 0] * absorbed))
        x_shape, y_shape = x_covariances.shape[:2], y_covariances.shape[:2]
        border = x_shape[0] * x_shape[1]

        def explain(flat: np.ndarray, by_recording: np.ndarray | float, by_word: np.ndarray | float) -> Factors:
            x, y = flat[:border].reshape(x_shape), flat[border:].reshape(y_shape)
            channel, speaker = offsets(model.channel, x), offsets(model.speaker, y)
            z = left = by_word - _spread(counts.mT, channel) - per_word * speaker
            if self._has_diagonal:
                z = gain * left
                speaker += (own := model.diagonal * z)
                left -= per_word * own
            return Factors(x, y, z, by_recording - _spread(counts, speaker) - per_recording * channel, left)

        def gradient(at: Factors) -> np.ndarray:
            parts = _project(at.by_recording, model.channel) - at.x, _project(at.by_word, model.speaker) - at.y
            return np.concatenate(parts, axis=None)

        def precondition(flat: np.ndarray) -> np.ndarray:
            x, y = flat[:border].reshape(*x_shape, 1), flat[border:].reshape(*y_shape, 1)
            return np.concatenate([x_covariances @ x, y_covariances @ y], axis=None)

        flat = np.zeros(border + y_shape[0] * y_shape[1], np.float32)
        precision, inverse = (
            LinearOperator((len(flat), len(flat)), product, dtype=np.float32)
            for product in (lambda step: -gradient(explain(step, 0.0, 0.0)), precondition)
        )
        flat = cg(precision, gradient(explain(flat, *sums)), rtol=self.tolerance, M=inverse)[0]
        found = explain(flat, *sums)
        return found if self._has_diagonal else found._replace(z=np.zeros_like(found.z))


def improve(model: Jfa, groups: Iterable[Group], processor: Processor, update_diagonal: bool) -> tuple[Jfa, float]:
    """One iteration of variational EM. The posterior has exact means, and only the x are taken as independent.

    U and V are each re-estimated as an i-vector extractor, on what the other factors leave. For V, z is integrated
    out, or it would explain V away. That scales each dimension's count, so each then acts as a Gaussian of its own.
    Returns the new model, and the old one's lower bound on the log-likelihood per frame, up to a constant.
    """
    posterior, diagonal = JfaPosterior(model), model.diagonal
    shape = (diagonal.size, 1) if diagonal.any() else diagonal.shape
    rows = model.speaker.reshape(diagonal.size, -1)
    marginal = FactorPosterior(Subspace(_white(shape), rows.reshape(*shape, rows.shape[1])), processor)
    for_speaker: list[Statistics] = []
    cross, second, prior = np.zeros((3, *diagonal.shape))
    occupancy, bound, units = np.zeros(len(diagonal)), 0.0, 0

    def for_channel() -> Iterator[Statistics]:
        """Gathers everything else on the way, so that the residuals of all recordings are never held."""
        nonlocal bound, units
        for group, (x, y, z, by_recording, by_word) in processor.map(lambda group: (group, posterior(group)), groups):
            per_recording, counts, centred = (
                group.recording_counts,
                group.word_counts[..., None],
                posterior.centred(group),
            )
            channel, speaker = offsets(model.channel, x), offsets(model.speaker, y)
            variances = 1 / (1 + counts * diagonal**2)  # of z, given y
            seen = (counts * variances).reshape(len(y), *shape)[..., 0]  # the counts that bear on y
            covariances = posterior.channel.covariances(per_recording), marginal.covariances(seen)
            explained = np.vdot(centred.by_recording, channel) + np.vdot(centred.by_word, speaker + diagonal * z)
            volume = np.log(variances).sum() + sum(np.linalg.slogdet(each)[1].sum() for each in covariances)
            bound += 0.5 * float(explained + volume)
            occupancy[:] += group.word_counts.sum(axis=0)
            if update_diagonal:
                doubt = np.vecdot(rows @ covariances[1], rows).reshape(z.shape)  # the variance of V y
                slope = counts * diagonal * variances  # of z against V y
                squares = z**2 + variances + slope**2 * doubt
                cross[:] += ((by_word + counts * diagonal * z) * z + counts * slope * doubt).sum(axis=0)
                second[:] += (counts * squares).sum(axis=0)
                prior[:] += squares.sum(axis=0)
                units += len(z)
            if y.size:
                for_speaker.extend(map(Statistics, seen, (by_word + counts * variances * speaker).reshape(-1, *shape)))
            yield from map(Statistics, per_recording, by_recording + per_recording[..., None] * channel)

    def loadings(old: Subspace, residuals: Iterable[Statistics]) -> np.ndarray:
        if old.rank:
            old = factors.improve(old, residuals, processor)[0]
        deque(residuals, maxlen=0)  # Without a subspace, nothing has read them yet.
        return old.loadings.reshape(*diagonal.shape, old.rank)

    new = Jfa(
        model.means, loadings(posterior.channel.model, for_channel()), loadings(marginal.model, for_speaker), diagonal
    )
    if update_diagonal:  # The root is the minimum-divergence step.
        estimate = np.abs(cross) / second.clip(min=1e-10) * np.sqrt(prior / units)
        new = replace(new, diagonal=np.where(occupancy[:, None] < MIN_COUNT, diagonal, estimate).astype(np.float32))
    return new, bound / occupancy.sum()


def offsets(loadings: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(n, gaussians, dim), from factors (n, rank)."""
    count, dim, rank = loadings.shape
    return np.dot(factors, loadings.reshape(count * dim, rank).T).reshape(-1, count, dim)


def _project(sums: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    flat = sums.reshape(len(sums), -1)
    return flat @ loadings.reshape(flat.shape[1], -1)


def _spread(counts: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """What shifts (b, gaussians, dim) add to the sums (a, gaussians, dim), given counts (gaussians, a, b)."""
    if len(shifts) == 1:  # A batch of outer products is slow.
        return counts[..., 0].T.copy()[..., None] * shifts
    sums = np.empty((counts.shape[1], *shifts.shape[1:]), np.float32)
    np.matmul(counts, shifts.swapaxes(0, 1), out=sums.swapaxes(0, 1))
    return sums


def _white(shape: tuple[int, ...]) -> Gmm:
    return Gmm(np.full(shape[0], 1 / shape[0]), np.zeros(shape), np.ones(shape))
