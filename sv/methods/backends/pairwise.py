"""Scorers that learn from pairs (Ramoji, Krishnan and Ganapathy, Odyssey 2020). Only their training needs torch."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sv.errors import UserError
from sv.methods.backends.chain import fit_transforms
from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import BackendSettings, PairSettings, Scorer, row_norms
from sv.methods.backends.statistics import BLOCK, regularise
from sv.methods.networks.small import Loop, in_memory
from sv.methods.pairs import draw_pairs

RIDGE = 1e-6  # of the mean variance


class Pairing(NamedTuple):
    """What else is known about the training vectors, and how to run the training."""

    genders: np.ndarray | None = None  # (speakers,)
    originals: np.ndarray | None = None  # (vectors,): an utterance and its augmented copies have one number
    loop: Loop = in_memory

    def targets(self, speakers: np.ndarray, settings: PairSettings) -> np.ndarray:
        """(pairs, 2). An utterance is not paired with its own copy, which would be too easy."""
        apart = np.arange(len(speakers)) if self.originals is None else self.originals
        pairs = draw_pairs(speakers, apart, settings.count, np.random.default_rng([settings.seed, 0]))
        if len(np.unique(speakers[pairs[:, 0]])) < 2:
            raise UserError("training on pairs needs two or more speakers who each have several utterances")
        return pairs

    def groups(self, speakers: np.ndarray) -> np.ndarray:
        """(vectors,). Non-targets are drawn within a group."""
        if self.genders is None:
            return np.zeros(len(speakers), int)
        if np.bincount(self.genders).max() < 2:
            raise UserError("no two speakers have the same gender; set pairs.same_gender=false")
        return self.genders[speakers]


UNKNOWN = Pairing()


@dataclass(frozen=True)
class Quadratic(Scorer):
    """s = e' cross t + e' own e + t' own t + linear' (e + t) + bias, with symmetric matrices.

    The mean of several enrolment utterances counts as one utterance.
    """

    cross: np.ndarray  # (dim, dim), or its diagonal
    own: np.ndarray  # likewise
    linear: np.ndarray  # (dim,)
    bias: np.ndarray  # (1,)

    @classmethod
    def fit(
        cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings, pairing: Pairing = UNKNOWN
    ) -> Self:
        raise NotImplementedError

    @property
    def input_dim(self) -> int:
        return len(self.linear)

    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns are: the cross term, the enrolment's own terms, and the test's."""
        right = self._rows(test)
        source = right if test is enrol else self._rows(enrol)
        left = np.empty_like(source)
        _times(source[:, :-2], self.cross, out=left[:, :-2])
        left[:, -2], left[:, -1] = source[:, -1] + self.bias, 1
        return left, right

    def _rows(self, vectors: np.ndarray) -> np.ndarray:
        rows = np.ones((len(vectors), len(self.linear) + 2), np.float32)
        for start in range(0, len(vectors), 2048):
            block = rows[start : start + 2048]
            block[:, :-2] = u = self._project(vectors[start : start + 2048])
            block[:, -1] = np.vecdot(_times(u, self.own) + self.linear.astype(np.float32), u)
        return rows

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        return vectors


@dataclass(frozen=True)
class Gaussian(Quadratic):
    """The log-likelihood ratio of two Gaussians on [e; t], one for each kind of pair (Cumani and Laface, 2014)."""

    @classmethod
    def fit(
        cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings, pairing: Pairing = UNKNOWN
    ) -> Self:
        rng = np.random.default_rng([settings.pairs.seed, 1])
        same = _pair_density(vectors, pairing.targets(speakers, settings.pairs))
        other = _pair_density(vectors, draw_pairs(pairing.groups(speakers), speakers, settings.pairs.count, rng))
        return cls(*(a - b for a, b in zip(same, other, strict=True)))


@dataclass(frozen=True)
class Dplda(Quadratic):
    """PLDA's quadratic form, trained further by logistic regression (Burget et al., ICASSP 2011)."""

    @classmethod
    def fit(
        cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings, pairing: Pairing = UNKNOWN
    ) -> Self:
        from sv.methods.networks.pairwise import DpldaObjective, refine

        plda = Plda.fit(vectors, speakers, settings)
        cross, own, bias = _diagonal_form(plda.psi)
        # Trained in PLDA's own basis, where all directions have a like scale, and then brought back.
        start = {"cross": np.diag(cross), "own": np.diag(own), "linear": np.zeros_like(own), "bias": bias}
        projected = ((vectors - plda.mean) @ plda.basis.T).astype(np.float32)
        form = refine(DpldaObjective(start, settings.pairs), projected, speakers, pairing)
        cross, own = (plda.basis.T @ (form[name] + form[name].T) / 2 @ plda.basis for name in ("cross", "own"))
        linear, pull = plda.basis.T @ form["linear"], (cross + 2 * own) @ plda.mean
        return cls(cross, own, linear - pull, form["bias"] + (pull - 2 * linear) @ plda.mean)


@dataclass(frozen=True)
class Nplda(Quadratic):
    """Neural PLDA: an affine layer, length normalisation, a second affine layer and a diagonal quadratic form.

    It starts as the whole PLDA back end, and so keeps Kaldi's second normalisation, by `precision`.
    """

    first: np.ndarray  # (reduced, dim)
    first_offset: np.ndarray  # (reduced,)
    second: np.ndarray  # (reduced, reduced)
    second_offset: np.ndarray  # (reduced,)
    precision: np.ndarray  # (reduced,)

    @classmethod
    def fit(
        cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings, pairing: Pairing = UNKNOWN
    ) -> Self:
        from sv.methods.networks.pairwise import NpldaObjective, refine

        (*affine, _), projected = fit_transforms(vectors, speakers, settings)
        plda = Plda.fit(projected, speakers, settings)
        # Trained on standardised vectors, so that one learning rate suits embeddings of any scale.
        mean = vectors.mean(axis=0, dtype=np.float64)
        standard = vectors - mean.astype(np.float32)
        scale = float(np.sqrt(np.vecdot(standard, standard).mean() / len(mean)))
        standard /= scale
        images = mean + scale * np.eye(len(mean) + 1, len(mean))  # of each axis, and then of the origin
        for transform in affine:
            images = transform.transform(images)
        cross, own, bias = _diagonal_form(plda.psi)
        start = {
            "first": (images[:-1] - images[-1]).T,
            "first_offset": images[-1],
            "second": plda.basis,
            "second_offset": -plda.basis @ plda.mean,
            "root_cross": np.sqrt(cross),
            "own": own,
            "bias": bias,
        }
        precision = 1 / (1 + plda.psi)
        form = refine(NpldaObjective(start, precision, settings.pairs), standard, speakers, pairing)
        form["first"] /= scale
        form["first_offset"] -= form["first"] @ mean
        return cls(cross=form.pop("root_cross") ** 2, linear=np.zeros_like(own), precision=precision, **form)

    @property
    def input_dim(self) -> int:
        return self.first.shape[1]

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        u = vectors @ self.first.T.astype(np.float32) + self.first_offset.astype(np.float32)
        u *= u.shape[1] ** 0.5 / row_norms(u)
        u = u @ self.second.T.astype(np.float32) + self.second_offset.astype(np.float32)
        u *= np.sqrt(u.shape[1] / ((u * u) @ self.precision.astype(np.float32)).clip(min=1e-20))[:, None]
        return u


def _times(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    product = np.matmul if matrix.ndim == 2 else np.multiply
    return product(rows, matrix.astype(np.float32), out=out)


def _diagonal_form(psi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """PLDA's log-likelihood ratio for one utterance on each side: cross (dim,), own (dim,) and bias (1,)."""
    own = (1 / (1 + psi) - (1 + psi) / (1 + 2 * psi)) / 2
    return psi / (1 + 2 * psi), own, np.sum(np.log1p(psi) - np.log1p(2 * psi) / 2, keepdims=True)


def _pair_density(vectors: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """The log density of the pairs, taken in both orders, as the terms of a quadratic form.

    By that symmetry (e + t) / sqrt 2 and (e - t) / sqrt 2 are independent, with covariances A + B and A - B.
    """
    dim, uses = vectors.shape[1], np.bincount(pairs.ravel(), minlength=len(vectors))
    mean, scatters = np.einsum("n,nd->d", uses / uses.sum(), vectors), np.zeros((2, dim, dim))
    for start in range(0, len(pairs), BLOCK):
        enrol, test = vectors[pairs[start : start + BLOCK].T] - mean.astype(np.float32)
        scatters += [side.T @ side for side in (enrol + test, enrol - test)]
    if not np.trace(scatters[1]):
        raise UserError("each speaker's embeddings are all equal; the Gaussian back end needs different utterances")
    ridge = RIDGE * np.trace(scatters[0] + scatters[1]) / dim * np.eye(dim)
    freedom = int(np.count_nonzero(uses)) // 2
    covariances = np.array([regularise(scatter, freedom) + ridge for scatter in scatters]) / (2 * len(pairs))
    sums, differences = np.linalg.inv(covariances)
    bias = -mean @ sums @ mean - np.linalg.slogdet(covariances)[1].sum(keepdims=True) / 2
    return (differences - sums) / 2, -(sums + differences) / 4, sums @ mean, bias
