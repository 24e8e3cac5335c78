"""What the parts of a back end have in common.

A part is a dataclass of arrays, made by `fit`. Vectors are float32 (n, dim), and speakers are
numbered from 0.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sv.methods.networks.small import SmallOptimisation
from sv.methods.plugins import check_name, import_class
from sv.settings import Many, Settings, Share

KINDS = "plda", "cosine", "gb", "dplda", "nplda"


class PairSettings(SmallOptimisation):
    """For the scorers that learn from pairs."""

    steps: NonNegativeInt = Field(10_000, description="0 keeps the PLDA that training starts from")
    learning_rate: PositiveFloat = 1e-4
    final_rate: NonNegativeFloat = 1e-6
    weight_decay: NonNegativeFloat = 1e-5
    batch_size: int = Field(256, ge=2, description="target pairs; crossing them gives the non-targets")
    count: PositiveInt = Field(1_000_000, description="target pairs in all, at most, and for gb non-targets")
    same_gender: bool = Field(True, description="for non-targets, if the genders are known")
    loss: Literal["softdcf", "bce"] = Field("softdcf", description="of nplda; dplda uses bce")
    priors: Many[Annotated[float, Field(gt=0, lt=1)]] = Field([0.01], min_length=1, description="of the soft cost")
    sharpness: PositiveFloat = Field(15.0, description="of the soft cost's sigmoid, on twice the log-likelihood ratio")
    noise: NonNegativeFloat = Field(0.0, description="added to the standardised vectors, against overfitting")
    bce_prior: float = Field(0.1, gt=0, lt=1, description="the targets' weight")


class BackendSettings(Settings):
    centre: bool = True
    projection: Literal["lda", "nda"] = "lda"
    lda_dim: NonNegativeInt = Field(150, description="of either projection; 0 skips it")
    total_covariance_factor: Share = Field(0.0, description="as in Kaldi's ivector-compute-lda")
    nda_neighbours: PositiveInt = 10
    nda_alpha: NonNegativeFloat = Field(1.0, description="larger values stress the boundaries between speakers")
    nda_local_within: bool = Field(True, description="the within-speaker scatter is about local means too")
    length_norm: bool = True
    scorer: Annotated[str, AfterValidator(lambda name: check_name(name, KINDS))] = Field(
        "plda", description=f"{', '.join(KINDS)} or MODULE:CLASS"
    )
    num_em_iters: PositiveInt = Field(10, description="for PLDA")
    pairs: PairSettings = PairSettings()
    options: dict[str, Any] = Field({}, description="for your own class; values are text")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scorer == "nplda" and not self.length_norm:
            raise ValueError("scorer=nplda has length normalisation as its non-linearity; leave length_norm=true")
        if self.scorer not in KINDS:  # A recipe must not find a mistyped name only after training its extractors.
            import_scorer(self.scorer)
        elif self.options:
            raise ValueError(f"options does not apply to scorer={self.scorer}")
        return self


@dataclass(frozen=True)
class Part:
    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray, settings: BackendSettings) -> Self:
        return cls()

    @property
    def input_dim(self) -> int | None:
        """None where any will do."""
        return None


class Transform(Part):
    def transform(self, vectors: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Scorer(Part):
    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows E and T such that enrolment i scores E[i] . T[j] against test j.

        Any quadratic form can be written so, and one fast scorer then serves them all.
        `counts` says how many utterances each enrolment vector averages. Where that is 1,
        the two sides must be interchangeable.
        """
        raise NotImplementedError


def import_scorer(name: str) -> type[Scorer]:
    return import_class("scorer", name, Scorer, f"{__name__}.Scorer")


def row_norms(vectors: np.ndarray) -> np.ndarray:
    """(n, 1), floored so that a zero vector stays zero when divided."""
    return np.sqrt(np.vecdot(vectors, vectors)).clip(min=1e-20)[:, None]
