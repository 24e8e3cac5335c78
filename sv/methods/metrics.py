"""Detection metrics. Tied scores always fall on one side of a threshold."""

from typing import NamedTuple

import numpy as np

from sv.errors import UserError


class Cost(NamedTuple):
    """A target prior, and the costs of a miss and a false alarm."""

    prior: float
    miss: float = 1.0
    false_alarm: float = 1.0

    def __str__(self) -> str:
        unit = self.miss == self.false_alarm == 1
        return f"{self.prior:g}" if unit else f"{self.prior:g}:{self.miss:g}:{self.false_alarm:g}"

    @property
    def weights(self) -> tuple[float, float]:
        """Of the miss and false-alarm rates, normalised so that the best fixed decision costs 1."""
        miss, false_alarm = self.miss * self.prior, self.false_alarm * (1 - self.prior)
        return miss / min(miss, false_alarm), false_alarm / min(miss, false_alarm)


class Roc:
    """Trials counted in bins of rising score: targets (bins,) and nontargets (bins,)."""

    def __init__(self, targets: np.ndarray, nontargets: np.ndarray) -> None:
        self.targets, self.nontargets = targets, nontargets
        # From accepting everything to rejecting everything: (bins + 1,)
        self.miss = np.append(0, np.cumsum(targets)) / targets.sum()
        self.false_alarm = np.append(np.cumsum(nontargets[::-1])[::-1], 0) / nontargets.sum()

    @classmethod
    def of(cls, scores: np.ndarray, is_target: np.ndarray) -> "Roc":
        """One bin for each distinct target score, and one for each gap around them. That loses nothing."""
        if is_target.all() or not is_target.any():
            raise UserError("the trials must include both targets and non-targets")
        levels, counts = np.unique(scores[is_target], return_counts=True)
        others = np.sort(scores[~is_target])
        edges = np.column_stack([others.searchsorted(levels, "left"), others.searchsorted(levels, "right")])
        targets = np.zeros(2 * len(levels) + 1, np.int64)
        targets[1::2] = counts
        return cls(targets, np.diff(edges.reshape(-1), prepend=0, append=len(others)))

    def eer(self) -> float:
        """Where the ROC, with straight lines between its points, has equal error rates."""
        gap = self.miss - self.false_alarm
        after = int(np.argmax(gap >= 0))
        return float(np.interp(0, gap[after - 1 : after + 1], self.miss[after - 1 : after + 1]))

    def min_dcf(self, cost: Cost) -> float:
        miss, false_alarm = cost.weights
        return float((miss * self.miss + false_alarm * self.false_alarm).min())

    def min_cllr(self) -> float:
        """Cllr after the best monotonic calibration, by pooling adjacent violators (Brummer, 2006)."""
        bins = np.stack([self.targets, self.nontargets])
        bins = bins[:, bins.any(axis=0)]
        while not (rising := np.diff(bins[0] / bins.sum(axis=0), prepend=-1) > 0).all():
            bins = np.add.reduceat(bins, np.flatnonzero(rising), axis=1)
        masses = bins / bins.sum(axis=1, keepdims=True)
        posteriors = np.where(masses > 0, masses / masses.sum(axis=0), 1)
        return float((masses * np.log2(1 / posteriors)).sum() / 2)


def actual_dcf(llrs: np.ndarray, is_target: np.ndarray, cost: Cost) -> float:
    """The cost of accepting log-likelihood ratios that reach the Bayes threshold."""
    miss, false_alarm = cost.weights
    accepted = llrs >= np.log(false_alarm / miss)
    return float(miss * (1 - accepted[is_target].mean()) + false_alarm * accepted[~is_target].mean())


def cllr(llrs: np.ndarray, is_target: np.ndarray) -> float:
    """In bits, for natural-log likelihood ratios."""
    nats = np.logaddexp(0, -llrs[is_target]).mean() + np.logaddexp(0, llrs[~is_target]).mean()
    return float(nats / (2 * np.log(2)))
