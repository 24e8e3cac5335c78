"""The GMM-UBM system: means adapted by relevance MAP (Reynolds, Quatieri and Dunn, 2000)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sv.methods.backends.protocol import Scorer
from sv.methods.mixtures.gmm import Gmm
from sv.methods.mixtures.jfa import Group
from sv.methods.mixtures.posteriors import LOG_FLOOR, Responsibilities
from sv.methods.processor import Processor

CELLS = 1 << 21  # frames times models in one block
NEGLIGIBLE = 1e-4  # UBM posteriors that no adapted model is likely to lift


def adapt(group: Group, relevance: float) -> np.ndarray:
    """The shift of the means (gaussians * dim,), in standard deviations."""
    return (group.by_word.sum(axis=0) / (group.word_counts.sum(axis=0)[:, None] + relevance)).reshape(-1)


@dataclass(frozen=True)
class FrameRatios(Scorer):
    """The log-likelihood ratio per frame, over each frame's `top` Gaussians in the UBM."""

    ubm: Gmm
    top: int

    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`test` holds a matrix of frames for each test. The ratio is no quadratic form, so E holds the scores."""
        shifts = enrol.reshape(len(enrol), *self.ubm.means.shape).transpose(1, 2, 0)  # (gaussians, dim, models)
        linear = np.concatenate([shifts, -0.5 * (shifts**2).sum(axis=1, keepdims=True)], axis=1)
        responsibilities = Responsibilities(self.ubm, Processor())
        blocks = np.array_split(test, min(len(test), 1 + sum(map(len, test)) * len(enrol) // CELLS))
        scores = np.concatenate([self._ratios(linear, list(block), responsibilities) for block in blocks])
        return scores.T, np.eye(len(test), dtype=np.float32)

    def _ratios(self, linear: np.ndarray, tests: Sequence[np.ndarray], ubm: Responsibilities) -> np.ndarray:
        """(tests, models). A frame's ratio is sum_c posterior_c exp(shift_c . u_c - |shift_c|^2 / 2), u whitened."""
        frames, lengths = np.concatenate(tests), np.array(list(map(len, tests)))
        posteriors = ubm.posteriors(frames, self.top, NEGLIGIBLE)[0].tocsc()
        ratios = np.zeros((len(frames), linear.shape[2]), np.float32)
        for gaussian, (mean, scale) in enumerate(zip(self.ubm.means, self.ubm.whiteners, strict=True)):
            entries = slice(*posteriors.indptr[gaussian : gaussian + 2])
            rows = posteriors.indices[entries]
            terms = ((frames[rows] - mean) * scale).astype(np.float32) @ linear[gaussian, :-1]
            terms += linear[gaussian, -1]
            np.exp(terms.clip(LOG_FLOOR, -LOG_FLOOR, out=terms), out=terms)
            terms *= posteriors.data[entries, None]
            ratios[rows] += terms
        parts = np.split(np.log(ratios, out=ratios), np.cumsum(lengths)[:-1])
        return np.stack([part.mean(axis=0) for part in parts])
