"""Muon (Jordan et al., 2024): momentum whose update is orthogonalised.

Like Kaldi's natural gradient, it evens out the directions of each weight matrix. torch.optim.Muon
takes no convolutions, and computes in bfloat16 even where that is emulated.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS = 5
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2  # Updates are scaled to AdamW's usual size, so both take one learning rate.


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)  # Matrices of one shape share their products.
            for weight in group["params"]:
                alike[weight.shape].append(weight)
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            for weights in alike.values():
                gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
                torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
                stacked = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
                updates = orthogonalise(stacked.flatten(2).to(self.dtype))
                rate = group["lr"] * ADAM_RMS * max(updates.shape[1:]) ** 0.5
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, updates.reshape(stacked.shape).float().unbind(), alpha=rate)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of (count, rows, columns) to about 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
