"""Several processes that share each batch, and together take the step that one process would."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn

from sv.errors import UserError


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def meet() -> None:
    if count() > 1:
        distributed.barrier()


def own_rows(size: int) -> range:
    """This rank's part of a batch."""
    if size % count():
        raise UserError(f"a batch of {size} cannot be shared evenly among {count()} ranks; change either")
    return range(rank() * size // count(), (rank() + 1) * size // count())


def total(tensor: Tensor) -> Tensor:
    """The sum over the ranks, which gradients pass through."""
    return _Total.apply(tensor) if count() > 1 else tensor


def gathered(rows: Tensor) -> Tensor:
    """Every rank's rows, in the order of the whole batch."""
    return total(torch.cat([rows if other == rank() else torch.zeros_like(rows) for other in range(count())]))


def replicate(objective: nn.Module, share_norms: bool) -> Callable[..., Any]:
    """What to call in place of the objective, for gradients, and perhaps batch norms, over the whole batch."""
    if count() == 1:
        return objective
    if share_norms:
        nn.SyncBatchNorm.convert_sync_batchnorm(objective)
    for module in objective.modules():
        if isinstance(module, nn.SyncBatchNorm) and not next(objective.parameters()).is_cuda:
            module.__class__ = _CpuSyncBatchNorm  # type: ignore[assignment]
    users_own = any(getattr(module, "keeps_layout", False) for module in objective.modules())
    return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=users_own)


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        distributed.all_reduce(tensor := tensor.clone(memory_format=torch.contiguous_format))
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return total(gradients[0])


class _CpuSyncBatchNorm(nn.BatchNorm1d):
    """torch's own runs only on GPUs."""

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps.reshape(*maps.shape[:2], -1)).view_as(maps)
        units = maps.float().movedim(1, -1)
        others, size = tuple(range(units.ndim - 1)), count() * units.numel() // units.shape[-1]
        mean = total(units.sum(others)) / size
        units = units - mean
        variance = total(units.square().sum(others)) / size
        if self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None:
            share = 1 / int(self.num_batches_tracked + 1) if self.momentum is None else self.momentum
            self.num_batches_tracked += 1
            self.running_mean.lerp_(mean.detach(), share)
            self.running_var.lerp_(variance.detach() * size / (size - 1), share)
        units = units * (variance + self.eps).rsqrt()
        return (units * self.weight + self.bias if self.affine else units).movedim(-1, 1).to(maps.dtype)
