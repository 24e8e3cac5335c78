"""Cosine scoring."""

from dataclasses import dataclass

import numpy as np

from sv.methods.backends.protocol import Scorer, row_norms


@dataclass(frozen=True)
class Cosine(Scorer):
    def factors(self, enrol: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unit = enrol / row_norms(enrol)
        return unit, unit if test is enrol else test / row_norms(test)
