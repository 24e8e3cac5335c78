"""Training DPLDA and NPLDA (Ramoji, Krishnan and Ganapathy, Odyssey 2020)."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sv.methods.backends.protocol import PairSettings
from sv.methods.metrics import Cost
from sv.methods.networks.trainer import Trainer

if TYPE_CHECKING:
    from sv.methods.backends.pairwise import Pairing

Batch = tuple[Tensor, Tensor, Tensor]  # enrolments and tests (pairs, dim), and the non-targets (pairs, pairs)

THRESHOLD_BATCHES = 8


class PairBatches(torch.utils.data.Dataset[Batch]):
    """Target pairs lie on a diagonal. Its other cells give many non-targets at no further cost."""

    def __init__(self, vectors: np.ndarray, speakers: np.ndarray, pairing: "Pairing", settings: PairSettings) -> None:
        self.vectors, self.speakers, self.settings = vectors, speakers, settings
        self.targets, self.groups = pairing.targets(speakers, settings), pairing.groups(speakers)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, 2, step])
        enrol, test = rng.permuted(rng.choice(self.targets, self.settings.batch_size), axis=1).T
        speakers, groups = self.speakers[enrol], self.groups[enrol]
        nontargets = (speakers[:, None] != speakers) & (groups[:, None] == groups)
        sides = self.vectors[[enrol, test]]
        if self.settings.noise:
            sides += self.settings.noise * rng.standard_normal(sides.shape, np.float32)
        return torch.from_numpy(sides[0]), torch.from_numpy(sides[1]), torch.from_numpy(nontargets)


class PairObjective(nn.Module):
    """`form` holds the scorer's arrays by name, and each prior has a threshold that is learnt with them."""

    def __init__(self, start: Mapping[str, np.ndarray], settings: PairSettings, soft_cost: bool = False) -> None:
        super().__init__()
        self.settings, self.soft_cost = settings, soft_cost
        self.form = nn.ParameterDict(
            {name: torch.tensor(array.copy(), dtype=torch.float32) for name, array in start.items()}
        )
        self.costs = [Cost(prior).weights for prior in (settings.priors if soft_cost else [settings.bce_prior])]
        self.thresholds = nn.Parameter(torch.zeros(len(self.costs)))

    def scores(self, enrol: Tensor, test: Tensor) -> Tensor:
        """(enrolments, tests)"""
        raise NotImplementedError

    def forward(self, enrol: Tensor, test: Tensor, nontargets: Tensor, *, progress: float) -> dict[str, Tensor]:
        scores, shares, losses = self.scores(enrol, test), nontargets / nontargets.sum().clamp(min=1), []
        # The paper's score is twice the log-likelihood ratio.
        step, slope = (torch.sigmoid, 2 * self.settings.sharpness) if self.soft_cost else (functional.softplus, 1)
        for threshold, (miss, false_alarm) in zip(self.thresholds, self.costs, strict=True):
            margins = (slope * (scores - threshold)).clamp(min=-40)  # Below that, denormal numbers slow the pass.
            losses.append(miss * step(-margins.diagonal()).mean() + false_alarm * (shares * step(margins)).sum())
        return {"loss": torch.stack(losses).mean()}

    @torch.no_grad()
    def place_thresholds(self, batches: PairBatches) -> None:
        """Where the starting scores have their least cost."""
        sides: list[list[Tensor]] = [[], []]
        for enrol, test, nontargets in (batches[step] for step in range(THRESHOLD_BATCHES)):
            scores = self.scores(enrol, test)
            sides[0].append(scores.diagonal())
            sides[1].append(scores[nontargets])
        targets, others = (torch.cat(side).sort().values for side in sides)
        misses = torch.arange(len(targets)) / len(targets)
        false_alarms = 1 - torch.searchsorted(others, targets) / max(1, len(others))
        self.thresholds[:] = targets[[int((a * misses + b * false_alarms).argmin()) for a, b in self.costs]]

    @torch.no_grad()
    def absorb_thresholds(self) -> None:
        """Shift the scores, so that the learnt thresholds fall where those of log-likelihood ratios would."""
        shift = (
            np.mean([math.log(false_alarm / miss) for miss, false_alarm in self.costs]) - self.thresholds.mean().item()
        )
        self.form["bias"].add_(shift)
        self.thresholds.add_(shift)


class DpldaObjective(PairObjective):
    def scores(self, enrol: Tensor, test: Tensor) -> Tensor:
        form = self.form
        own = [torch.linalg.vecdot(side @ form["own"] + form["linear"], side) for side in (enrol, test)]
        return enrol @ ((form["cross"] + form["cross"].T) / 2) @ test.T + own[0][:, None] + own[1] + form["bias"]


class NpldaObjective(PairObjective):
    precision: Tensor

    def __init__(self, start: Mapping[str, np.ndarray], precision: np.ndarray, settings: PairSettings) -> None:
        super().__init__(start, settings, settings.loss == "softdcf")
        self.register_buffer("precision", torch.tensor(precision, dtype=torch.float32))

    def scores(self, enrol: Tensor, test: Tensor) -> Tensor:
        form, length = self.form, math.sqrt(len(self.precision))
        u = length * functional.normalize(
            functional.linear(torch.cat([enrol, test]), form["first"], form["first_offset"])
        )
        u = functional.linear(u, form["second"], form["second_offset"])
        u = u * (length * (u.square() @ self.precision).clamp(min=1e-20).rsqrt())[:, None]
        own, u, count = u.square() @ form["own"], u * form["root_cross"], len(enrol)
        return u[:count] @ u[count:].T + own[:count, None] + own[count:] + form["bias"]


def refine(
    objective: PairObjective, vectors: np.ndarray, speakers: np.ndarray, pairing: "Pairing"
) -> dict[str, np.ndarray]:
    """Train the objective's form, and return its arrays."""
    settings = objective.settings
    if settings.steps:
        batches = PairBatches(vectors, speakers, pairing, settings)
        objective.place_thresholds(batches)
        pairing.loop(Trainer(objective, settings, settings.seed), batches, settings.checkpoint_steps)
        objective.absorb_thresholds()
    return {name: array.detach().cpu().double().numpy() for name, array in objective.form.items()}
