"""The dynamic loss gate of DLG-LC (Han, Chen and Qian, Interspeech 2022)."""

import numpy as np
import torch
from torch import Tensor, nn

from sv.methods.networks.ranks import gathered

LOSS_FLOOR = 1e-6


class LossGate(nn.Module):
    """Tells reliable labels by their low loss. The threshold is fitted anew after every `window` losses."""

    log_losses: Tensor
    seen: Tensor
    threshold: Tensor

    def __init__(self, window: int) -> None:
        super().__init__()
        self.register_buffer("log_losses", torch.zeros(window))
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("threshold", torch.tensor(torch.inf))

    def forward(self, losses: Tensor) -> Tensor:
        log_losses = losses.detach().clamp(min=LOSS_FLOOR).log()
        batch = gathered(log_losses)
        room = self.log_losses[int(self.seen) :]
        room[: len(batch)] = batch[: len(room)]
        self.seen += len(batch)
        if len(batch) >= len(room):
            self.threshold.fill_(crossing(self.log_losses.nan_to_num().cpu().numpy()))
            self.seen.zero_()
        return log_losses < self.threshold


def crossing(values: np.ndarray) -> float:
    """Fit two Gaussians, and find where the upper one takes over between their means."""
    from sklearn.mixture import GaussianMixture

    if not np.ptp(values):
        return np.inf
    mixture = GaussianMixture(2, random_state=0).fit(values[:, None].astype(np.float64))
    grid = np.linspace(mixture.means_.min(), mixture.means_.max(), 1000)
    upper = mixture.predict(grid[:, None]) == mixture.means_.argmax()
    return float(grid[upper.argmax()] if upper.any() else grid[-1])
