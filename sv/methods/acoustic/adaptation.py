"""Speaker-adapted features, for speech with or without a transcript."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from sv.methods.acoustic.fmllr import Fmllr, apply_affine
from sv.methods.acoustic.settings import Adapting
from sv.methods.mixtures.gmm import Gmm, Moments, one_hot
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.processor import Processor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SELECTED, MIN_POST = 20, 0.01
GROUP = 64  # speakers at a time


@dataclass(frozen=True)
class Adapter:
    """Both GMMs have one Gaussian for each senone. In place of a first decoding pass, `independent` gives
    the posteriors of unadapted frames; `adapted` is what the transform should make those frames look like.
    """

    independent: Gmm
    adapted: Gmm
    settings: Adapting

    def transform(self, projected: np.ndarray) -> np.ndarray:
        """[A b] for one speaker's projected frames, with no transcript."""
        responsibilities, fmllr = self._tools
        return fmllr.estimate(projected, responsibilities.posteriors(projected, SELECTED, MIN_POST)[0])

    @cached_property
    def _tools(self) -> tuple[Responsibilities, Fmllr]:
        return Responsibilities(self.independent, Processor()), Fmllr(self.adapted, self.settings)


class AdaptiveTraining:
    """Speaker-adaptive training of an Adapter's GMMs, on each speaker's projected frames and their aligned senones."""

    def __init__(
        self, speakers: Sequence[np.ndarray], labels: Sequence[np.ndarray], settings: Adapting, processor: Processor
    ) -> None:
        self.speakers, self.settings, self.processor = speakers, settings, processor
        classes = max(map(np.max, labels)) + 1
        self.aligned = [one_hot(states, classes) for states in labels]

    def independent(self) -> Gmm:
        return self._estimate(self.speakers, self.aligned)

    def improve(self, target: Gmm) -> Gmm:
        return self._estimate(self._adapt(target), self.aligned)

    def finish(self, target: Gmm, independent: Gmm) -> Gmm:
        """The last round takes its posteriors from `independent`, as speech without a transcript will."""
        guess = Responsibilities(independent, self.processor).posteriors
        guessed = list(self.processor.map(lambda frames: guess(frames, SELECTED, MIN_POST)[0], self.speakers))
        return self._estimate(self._adapt(target), guessed)

    def _adapt(self, target: Gmm) -> list[np.ndarray]:
        fmllr, pairs = Fmllr(target, self.settings), zip(self.speakers, self.aligned, strict=True)
        return list(self.processor.map(lambda pair: apply_affine(fmllr.estimate(*pair), pair[0]), pairs))

    def _estimate(self, frames: Sequence[np.ndarray], posteriors: Sequence["csr_array"]) -> Gmm:
        from scipy.sparse import vstack

        def moments(group: slice) -> Moments:
            return Moments.of(np.concatenate(frames[group]), vstack(posteriors[group], "csr"))

        return reduce(Moments.add, self.processor.map(moments, self.processor.blocks(len(frames), GROUP))).estimate()
