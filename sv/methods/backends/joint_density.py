"""The joint-density back end (Cumani and Laface, Odyssey 2014; Stafylakis et al., on RSR2015 part III).

Target pairs [e; t] are N(0, [[A, B], [B', E]]), and non-target pairs the same with B = 0. A vector is one
part for each word of the vocabulary, with zeros for a word that was not said. The test's words are scored.
One that was never enrolled gets the mean ratio over all enrolments, e ~ N(0, A). Its true ratio of 0 lies far above
a cohort's scores, so normalisation would favour impostors who say such words.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field

from sv.errors import UserError
from sv.methods.backends.protocol import Scorer
from sv.settings import Settings, Share

MAX_FULL_DIM = 2048
MAX_CORRELATION = 0.999
MIN_SMOOTHING = 1e-6


class JointDensitySettings(Settings):
    full: bool = Field(False, description="A, B and E are full matrices, and not diagonal")
    tied: bool = Field(False, description="all words share them")
    smoothing: Share = Field(0.5, description="how far each moves towards a multiple of the identity")


@dataclass(frozen=True)
class JointDensity(Scorer):
    """In canonical form: the bases turn A and E into the identity, and B into diag(correlations)."""

    enrol_basis: np.ndarray  # (words, dim, dim), or its diagonals (words, dim)
    test_basis: np.ndarray
    correlations: np.ndarray  # (words, dim)
    weights: np.ndarray  # (words, components): on equal runs of dimensions, such as each Gaussian's

    @classmethod
    def of_pairs(
        cls, pairs: Iterable[tuple[np.ndarray, np.ndarray]], shape: tuple[int, int], settings: JointDensitySettings
    ) -> Self:
        """From blocks of target pairs, each side (pairs, words * dim). `shape` is (words, dim)."""
        if settings.full and shape[1] > MAX_FULL_DIM:
            raise UserError(f"{shape[1]} dimensions are too many for a full back end; set full=false")
        identity = np.eye(shape[1]) if settings.full else np.ones(shape[1])
        sums, counts = np.zeros((3, shape[0], *identity.shape)), np.zeros(shape[0])
        for block in pairs:
            enrol, test = (side.reshape(-1, *shape) for side in block)
            for word, rows in enumerate((_said(enrol) & _said(test)).T):
                e, t = enrol[rows, word], test[rows, word]
                counts[word] += len(e)
                for total, (left, right) in zip(sums, ((e, e), (e, t), (t, t)), strict=True):
                    total[word] += left.T @ right if settings.full else np.einsum("nd,nd->d", left, right)
        if not counts.any():
            raise UserError("no target trial has a word on both sides, so there is nothing to train the back end on")
        pooled = sums.sum(axis=1) / counts.sum()
        smoothing = max(settings.smoothing, MIN_SMOOTHING)
        sphere = np.stack([(moment * identity).sum() / shape[1] * identity for moment in pooled])
        parts = []
        for word, count in enumerate(counts):
            own = pooled if settings.tied or not count else sums[:, word] / count
            parts.append(_canonical(*((1 - smoothing) * own + smoothing * sphere)))
        enrol_basis, test_basis, correlations = (np.array(part, np.float32) for part in zip(*parts, strict=True))
        correlations = correlations.clip(-MAX_CORRELATION, MAX_CORRELATION)
        return cls(enrol_basis, test_basis, correlations, np.ones((shape[0], 1), np.float32))

    @property
    def input_dim(self) -> int:
        return self.correlations.size

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights.reshape(len(self.weights), -1).astype(np.float32))

    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns are: the cross terms, the enrolment's own terms for each word, and the test's."""
        weights = np.repeat(self.weights, self.correlations.shape[1] // self.weights.shape[1], axis=1)
        cross, square, constant = (weights * part for part in self._coefficients())
        (e, enrolled), (t, tested) = _project(enrol, self.enrol_basis), _project(test, self.test_basis)
        enrol_terms = np.where(enrolled, np.einsum("nwd,nwd,wd->nw", e, e, square), square.sum(axis=1))
        test_terms = np.einsum("nwd,nwd,wd->nw", t, t, square).sum(axis=1, keepdims=True)
        e *= cross
        left = np.hstack([e.reshape(len(e), -1), enrol_terms + constant.sum(axis=1), np.ones((len(e), 1), e.dtype)])
        return left, np.hstack([t.reshape(len(t), -1), tested, test_terms])

    def terms(self, enrol: np.ndarray, test: np.ndarray, components: int) -> np.ndarray:
        """The unweighted score of each pair of rows, split into (pairs, words * components)."""
        cross, square, constant = self._coefficients()
        (e, enrolled), (t, tested) = _project(enrol, self.enrol_basis), _project(test, self.test_basis)
        terms = np.zeros((*tested.shape, components), np.float32)
        for word, rows in enumerate(tested.T):
            a, b = e[rows, word], t[rows, word]
            each = cross[word] * a * b + square[word] * (a * a + ~enrolled[rows, word, None] + b * b) + constant[word]
            terms[rows, word] = np.einsum("ncd->nc", each.reshape(len(a), components, each.shape[1] // components))
        return terms.reshape(len(terms), -1)

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of e t, of e^2 + t^2 and of 1, in each dimension's log-likelihood ratio."""
        rho = self.correlations
        return rho / (1 - rho**2), -0.5 * rho**2 / (1 - rho**2), -0.5 * np.log1p(-(rho**2))


def _canonical(enrol: np.ndarray, cross: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if cross.ndim == 1:
        return enrol**-0.5, test**-0.5, cross / np.sqrt(enrol * test)
    left, right = (np.linalg.inv(np.linalg.cholesky(covariance)) for covariance in (enrol, test))
    left_axes, correlations, right_axes = np.linalg.svd(left @ cross @ right.T)
    return left_axes.T @ left, right_axes @ right, correlations


def _project(vectors: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The canonical vectors (n, words, dim), and which words were said (n, words)."""
    parts = vectors.reshape(len(vectors), len(basis), -1)
    projected = parts * basis if basis.ndim == 2 else (parts.swapaxes(0, 1) @ basis.mT).swapaxes(0, 1)
    return projected, _said(parts)


def _said(parts: np.ndarray) -> np.ndarray:
    return np.vecdot(parts, parts) > 0
