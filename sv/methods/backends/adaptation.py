"""Adapting a back end to unlabelled embeddings (n, dim) from a new domain."""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from sv.errors import UserError
from sv.methods.backends.backend import Backend
from sv.methods.backends.plda import COVARIANCE_FLOOR, Plda
from sv.methods.backends.statistics import diagonalise, regularise
from sv.methods.backends.transforms import Centre
from sv.settings import Settings


class Adaptation(Settings):
    method: Literal["mean", "plda"] = Field("mean", description="plda adapts the covariances as well as the mean")
    within_covar_scale: NonNegativeFloat = Field(0.3, description="plda: share of the excess variance")
    between_covar_scale: NonNegativeFloat = Field(0.7, description="plda: share of the excess variance")


def adapt(backend: Backend, target: np.ndarray, settings: Adaptation) -> Backend:
    kept = (part for part in backend.transforms if not isinstance(part, Centre))
    centred = Backend((Centre(target.mean(axis=0, dtype=np.float64)), *kept), backend.scorer)
    if not any(isinstance(part, Centre) for part in backend.transforms[:1]):
        raise UserError("only a back end that starts by centring can be adapted")
    if settings.method == "mean":
        return centred
    if type(backend.scorer) is not Plda:  # A user's subclass would be replaced.
        raise UserError("method=plda needs a PLDA back end")
    return Backend(centred.transforms, adapt_plda(backend.scorer, centred.transform(target), settings))


def adapt_plda(plda: Plda, target: np.ndarray, settings: Adaptation) -> Plda:
    """Kaldi's ivector-adapt-plda: where the target varies more than the model expects, share out the excess."""
    mean = target.mean(axis=0, dtype=np.float64)
    spread = np.cov(target, rowvar=False, bias=True) + np.outer(mean - plda.mean, mean - plda.mean)
    whiten = plda.basis / np.sqrt(1 + plda.psi)[:, None]  # The model's total covariance becomes I.
    variances, axes = np.linalg.eigh(whiten @ spread @ whiten.T)
    excess = (axes * (variances - 1).clip(min=0)) @ axes.T
    within = np.diag(1 / (1 + plda.psi)) + settings.within_covar_scale * excess
    between = np.diag(plda.psi / (1 + plda.psi)) + settings.between_covar_scale * excess
    change, psi = diagonalise(within, between, COVARIANCE_FLOOR)
    return Plda(mean, change @ whiten, psi)


def coral(source: np.ndarray, target: np.ndarray, shrinkage: float) -> np.ndarray:
    """Give the source the target's mean and covariance (Sun et al., AAAI 2016; Alam et al., Odyssey 2018)."""

    def power(vectors: np.ndarray, exponent: float) -> np.ndarray:
        variances, axes = np.linalg.eigh(regularise(np.cov(vectors, rowvar=False), len(vectors) - 1))
        variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
        return (axes * variances.clip(min=COVARIANCE_FLOOR * variances[-1]) ** exponent) @ axes.T

    recolour = (power(source, -0.5) @ power(target, 0.5)).astype(np.float32)
    return (source - source.mean(axis=0)) @ recolour + target.mean(axis=0)
