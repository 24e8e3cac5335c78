"""A back end: transforms in order, then a scorer."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from sv.errors import UserError, some
from sv.methods.backends.chain import fit_transforms
from sv.methods.backends.cosine import Cosine
from sv.methods.backends.pairwise import UNKNOWN, Dplda, Gaussian, Nplda, Pairing, Quadratic
from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import BackendSettings, Scorer, Transform, import_scorer

SCORERS: dict[str, type[Scorer]] = {"plda": Plda, "cosine": Cosine, "gb": Gaussian, "dplda": Dplda, "nplda": Nplda}


def find_scorer(name: str) -> type[Scorer]:
    return SCORERS.get(name) or import_scorer(name)


@dataclass(frozen=True)
class Backend:
    transforms: tuple[Transform, ...] = ()
    scorer: Scorer = field(default_factory=Cosine)

    @classmethod
    def fit(
        cls,
        vectors: np.ndarray,
        speakers: np.ndarray,
        settings: BackendSettings,
        pairing: Pairing = UNKNOWN,
        overwrite: bool = False,
    ) -> Self:
        kind = find_scorer(settings.scorer)
        transforms: tuple[Transform, ...] = ()
        if not issubclass(kind, Nplda):  # It trains its transforms, so they are part of the scorer.
            transforms, vectors = fit_transforms(vectors, speakers, settings, overwrite)
        scorer = kind.fit(vectors, speakers, settings, *([pairing] if issubclass(kind, Quadratic) else []))
        if settings.scorer not in SCORERS:
            _check_own(scorer, vectors[:: len(vectors) // 8 + 1], settings.scorer)
        return cls(transforms, scorer)

    @property
    def input_dim(self) -> int | None:
        return next(filter(None, (part.input_dim for part in (*self.transforms, self.scorer))), None)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        for part in self.transforms:
            vectors = part.transform(vectors)
        return vectors


def _check_own(scorer: Scorer, vectors: np.ndarray, name: str) -> None:
    """It must be storable, and symmetric: normalisation uses one set of cohort scores for both sides."""
    if others := [key for key, value in vars(scorer).items() if np.asarray(value).dtype.kind not in "biuf"]:
        raise UserError(f"scorer={name} can store only arrays of numbers, which {some(others)} is not")
    left, right = scorer.factors(vectors, np.ones(len(vectors), int), vectors.copy())
    scores = left @ right.T
    if not np.abs(scores - scores.T).max() <= 1e-3 * np.abs(scores).max():
        raise UserError(f"scorer={name} must give two utterances one finite score, whichever is the enrolment")
