"""GMM-HMMs by Viterbi training: flat-start monophones, then tied triphones on LDA and MLLT features."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from sv.errors import BadAudio, UserError
from sv.methods.acoustic.projection import Projection
from sv.methods.acoustic.settings import AlignerSettings, Tying
from sv.methods.acoustic.transcripts import STATES, Transcript
from sv.methods.acoustic.tree import Tally, monophone_table, tie_states
from sv.methods.acoustic.viterbi import check_size, viterbi
from sv.methods.features.temporal import add_deltas
from sv.methods.mixtures.gmm import Gmm
from sv.methods.mixtures.posteriors import LOG_FLOOR, Responsibilities, expand
from sv.methods.processor import Processor

log = logging.getLogger(__name__)

FRAMES_PER_GAUSSIAN = 60
BLOCK = 2048  # frames scored at a time
ABSENT = -1e10  # the log weight that pads a state's mixture


class Alignment(NamedTuple):
    triphones: np.ndarray  # (frames,)
    words: np.ndarray  # (frames,): places in the transcript, or -1 for silence
    log_likelihood: float  # of all the frames


@dataclass(frozen=True)
class Hmm:
    table: np.ndarray  # (left, phone, right, state): the senone
    coefficients: np.ndarray  # (gaussians, senones, 2 dim + 1): as Gmm.coefficients

    @classmethod
    def of(cls, table: np.ndarray, mixtures: Sequence[Gmm]) -> Self:
        coefficients = np.zeros((max(map(len, mixtures)), len(mixtures), 2 * mixtures[0].dim + 1), np.float32)
        coefficients[..., -1] = ABSENT
        for senone, mixture in enumerate(mixtures):
            coefficients[: len(mixture), senone] = mixture.coefficients.T
        return cls(table, coefficients)

    def align(self, frames: np.ndarray, transcript: Transcript) -> Alignment:
        check_size(len(frames), len(transcript.triphones))
        senones, columns = np.unique(self.table.reshape(-1)[transcript.triphones], return_inverse=True)
        coefficients, scores = self.coefficients[:, senones].mT, np.empty((len(frames), len(senones)), np.float32)
        for start in range(0, len(frames), BLOCK):
            densities = expand(frames[start : start + BLOCK]) @ coefficients  # (gaussians, frames, senones)
            scores[start : start + BLOCK] = _log_sum(densities)
        path, total = viterbi(transcript.graph, scores, columns)
        return Alignment(transcript.triphones[path], transcript.words[path], total)


class Progress(NamedTuple):
    """All that training carries from one iteration to the next."""

    triphones: np.ndarray  # the latest alignment of all the frames
    table: np.ndarray
    projection: np.ndarray  # its matrix; empty for monophones
    sizes: np.ndarray  # (senones,): each one's number of the Gaussians below
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def mixtures(self) -> list[Gmm]:
        arrays = (np.split(array, np.cumsum(self.sizes)[:-1]) for array in (self.weights, self.means, self.variances))
        return list(map(Gmm, *arrays))

    @classmethod
    def of(cls, triphones: np.ndarray, table: np.ndarray, projection: np.ndarray, mixtures: Sequence[Gmm]) -> Self:
        arrays = (np.concatenate([getattr(gmm, field) for gmm in mixtures]) for field in Gmm.__match_args__)
        return cls(triphones, table, projection, np.array(list(map(len, mixtures))), *arrays)


class ViterbiTraining:
    """`utterances` are MFCCs with the energy or C0 first, each long enough for its transcript."""

    def __init__(
        self,
        utterances: Sequence[np.ndarray],
        transcripts: Sequence[Transcript],
        phones: int,
        settings: AlignerSettings,
        processor: Processor,
    ) -> None:
        self.utterances, self.transcripts, self.phones = utterances, transcripts, phones
        self.settings, self.processor = settings, processor
        self.starts = np.cumsum(list(map(len, utterances)))[:-1]
        self._latest: dict[bytes, np.ndarray] = {}

    def start(self) -> Progress:
        flat = np.concatenate(list(map(_flat_start, self.utterances, self.transcripts)))
        return self._fresh(flat, monophone_table(self.phones), np.empty(0))

    def improve(self, iteration: int, progress: Progress) -> tuple[Progress, float]:
        """Re-estimate, and then realign. Also returns the log-likelihood per frame."""
        settings, place = self.settings, iteration - self.settings.monophone_iterations
        if place == 0:
            progress = self._to_triphones(progress.triphones)
        elapsed = place / settings.triphone_iterations if place >= 0 else iteration / settings.monophone_iterations
        size = round(settings.gaussians ** min(1, 1.6 * elapsed))  # The last third runs at full size.
        frames, rng = self._features(progress.projection), np.random.default_rng([settings.seed, iteration])
        senones = progress.table.reshape(-1)[progress.triphones]
        mixtures = _update(progress.mixtures, frames, senones, size, self.processor, rng)
        hmm, pairs = Hmm.of(progress.table, mixtures), zip(np.split(frames, self.starts), self.transcripts, strict=True)
        triphones, _, totals = zip(*self.processor.map(lambda pair: hmm.align(*pair), pairs), strict=True)
        return Progress.of(np.concatenate(triphones), *progress[1:3], mixtures), sum(totals) / len(frames)

    def _to_triphones(self, triphones: np.ndarray) -> Progress:
        alignments, tying = np.split(triphones, self.starts), Tying(senones=self.settings.senones)
        table = tie(
            zip(np.split(self._features(np.empty(0)), self.starts), alignments, strict=True), self.phones, tying
        )
        labels = [table.reshape(-1)[states] for states in alignments]
        return self._fresh(triphones, table, Projection.fit(self.utterances, labels, self.settings).matrix)

    def _fresh(self, triphones: np.ndarray, table: np.ndarray, projection: np.ndarray) -> Progress:
        return Progress.of(triphones, table, projection, [Gmm.single(self._features(projection))] * (table.max() + 1))

    def _features(self, projection: np.ndarray) -> np.ndarray:
        """Of all the utterances: with deltas for monophones, and then projected. The latest are kept."""
        if (key := projection.tobytes()) not in self._latest:
            self._latest.clear()
            deltas = partial(add_deltas, order=2, window=2)
            compute = Projection(projection, self.settings.splice) if projection.size else deltas
            self._latest[key] = np.concatenate(list(map(compute, self.utterances)))
        return self._latest[key]


def tie(aligned: Iterable[tuple[np.ndarray, np.ndarray]], phones: int, settings: Tying) -> np.ndarray:
    """The table of senones, from frames with their triphone states."""
    if settings.senones < phones * STATES:
        raise UserError(f"senones={settings.senones} is fewer than the {phones * STATES} monophone states")
    tally = None
    for frames, triphones in aligned:
        tally = tally or Tally(phones, frames.shape[1])
        tally.add(frames, triphones)
    if not tally:
        raise UserError("there are no alignments")
    table = tie_states(*tally.totals(), phones, settings)
    if table.max() + 1 < settings.senones:
        log.warning(f"the data supports only {table.max() + 1} of the {settings.senones} senones")
    return table


def check_length(frames: np.ndarray, transcript: Transcript) -> None:
    if len(frames) < len(transcript.plain) + 2 * STATES:
        raise BadAudio("too short for its transcript")
    check_size(len(frames), len(transcript.triphones))


def _log_sum(densities: np.ndarray) -> np.ndarray:
    """Of log densities, which are overwritten, along the first axis."""
    if len(densities) == 1:
        return densities[0]
    peaks = densities.max(axis=0)
    densities -= peaks
    return peaks + np.log(np.exp(densities.clip(LOG_FLOOR, 0, out=densities), out=densities).sum(axis=0))


def _flat_start(frames: np.ndarray, transcript: Transcript) -> np.ndarray:
    """The phones share the span from the first loud frame to the last equally; silence takes the rest."""
    if not len(transcript.plain):
        return _spread(np.arange(STATES), len(frames))
    loud = np.flatnonzero(frames[:, 0] >= frames[:, 0].mean(dtype=np.float64))
    start, end = loud[0], loud[-1] + 1
    parts = (np.arange(STATES), start), (transcript.plain, end - start), (np.arange(STATES), len(frames) - end)
    return np.concatenate([_spread(*part) for part in parts])


def _spread(states: np.ndarray, frames: int) -> np.ndarray:
    return states[np.arange(frames) * len(states) // max(1, frames)]


def _update(
    mixtures: Sequence[Gmm],
    frames: np.ndarray,
    senones: np.ndarray,
    size: int,
    processor: Processor,
    rng: np.random.Generator,
) -> list[Gmm]:
    """Grow each senone's mixture towards `size`, and re-estimate it on its frames."""
    counts = np.bincount(senones, minlength=len(mixtures))
    members = np.split(np.argsort(senones, kind="stable"), np.cumsum(counts)[:-1])
    grown = [
        mixture.split(min(size, frame_count // FRAMES_PER_GAUSSIAN), rng)
        for mixture, frame_count in zip(mixtures, counts.tolist(), strict=True)
    ]

    def fit(senone: int) -> Gmm:
        mixture, own = grown[senone], frames[members[senone]]
        for _ in range(2 if len(own) else 0):
            mixture = Responsibilities(mixture, processor).exact_moments(own).estimate(mixture)
        return mixture

    return list(processor.map(fit, range(len(mixtures))))
