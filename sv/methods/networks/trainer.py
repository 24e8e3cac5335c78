"""The one training loop. Schedules and randomness depend on the step alone, so a resumed run is exact."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sv.errors import UserError
from sv.methods.networks import ranks
from sv.methods.networks.hardware import autocast, choose_device, choose_dtype, place
from sv.methods.networks.muon import Muon
from sv.methods.networks.settings import Optimisation

Batch = Sequence[Tensor]
Measures = dict[str, float]


class Trainer:
    """`objective(*batch, progress=p)` returns named scalars, of which "loss" is minimised."""

    def __init__(self, objective: nn.Module, settings: Optimisation, seed: int, share_norms: bool = True) -> None:
        self.settings, self.seed = settings, seed
        self.device = choose_device(settings)
        self.dtype = choose_dtype(settings, self.device)
        self.objective = place(objective, self.device)
        self.replica = ranks.replicate(self.objective, share_norms)
        self.optimisers = make_optimisers(objective, settings, self.dtype)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.step = 0
        self.history: list[Measures] = []
        self.average: dict[str, Tensor] = {}

    def train(self, batches: Iterable[Batch]) -> Iterator[dict[str, Tensor]]:
        """Take one step for each batch, of which a rank is given its own rows, and yield its measures."""
        # Seeding the devices that are absent would take a quarter of a small network's step.
        seed = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        for batch in batches:
            seed(hash((self.seed, self.step)) + ranks.rank())
            self.objective.train()
            measures = self._forward(batch)
            self.objective.zero_grad()
            self.scaler.scale(measures["loss"]).backward()
            for optimiser in self.optimisers:
                self.scaler.unscale_(optimiser)
                for group in optimiser.param_groups:
                    group["lr"] = learning_rate(self.step, self.settings)
            norm = nn.utils.clip_grad_norm_(self.objective.parameters(), self.settings.max_gradient_norm)
            # In float16 the gradients overflow now and then, and the scaler adapts.
            if not self.scaler.is_enabled() or norm.isfinite():
                for optimiser in self.optimisers:
                    optimiser.step()
            self.scaler.update()
            self.step += 1
            yield {name: value.detach() for name, value in measures.items()}

    def record(self, recent: Sequence[dict[str, Tensor]], validation: Iterable[Batch]) -> Measures:
        """Add a point to the curves: the mean of recent steps, and the measures on held-out batches."""
        self.objective.eval()
        with torch.no_grad():
            held_out = [self._forward(batch) for batch in validation]
        point: Measures = {"step": self.step}
        for prefix, group in (("train", recent), ("validation", held_out)):
            for name in group[0] if group else ():
                point[f"{prefix}_{name}"] = ranks.gathered(torch.stack([each[name] for each in group])).mean().item()
        if not all(map(math.isfinite, point.values())):
            raise UserError(f"training diverged before step {self.step}; lower learning_rate")
        self.history.append(point)
        return point

    def add_to_average(self, share: float) -> None:
        for name, tensor in self.objective.state_dict().items():
            if tensor.is_floating_point():
                self.average[name] = share * tensor.cpu() + self.average.get(name, 0)

    def take_average(self) -> None:
        self.objective.load_state_dict(self.objective.state_dict() | self.average)

    def state(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """All that `restore` needs, as the tensors and metadata of a safetensors file."""
        tensors = {f"model/{name}": tensor for name, tensor in self.objective.state_dict().items()}
        tensors |= {f"average/{name}": tensor for name, tensor in self.average.items()}
        for name, (parameter, optimiser) in self._owners().items():
            tensors |= {f"optimiser/{name}/{slot}": tensor for slot, tensor in optimiser.state[parameter].items()}
        progress = {"step": self.step, "history": self.history, "scaler": self.scaler.state_dict()}
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, {"progress": json.dumps(progress)}

    def restore(self, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        model, self.average = (
            {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            for prefix in ("model/", "average/")
        )
        self.objective.load_state_dict(model)
        owners = self._owners()
        for key, tensor in tensors.items():
            if key.startswith("optimiser/"):
                _, name, slot = key.split("/")
                parameter, optimiser = owners[name]
                # The fused update walks memory, so a moment needs its parameter's layout.
                laid_out = torch.empty_like(parameter).copy_(tensor) if slot != "step" else tensor.to(self.device)
                optimiser.state[parameter][slot] = laid_out
        progress = json.loads(metadata["progress"])
        self.step, self.history = progress["step"], progress["history"]
        if progress["scaler"]:
            self.scaler.load_state_dict(progress["scaler"])

    def _owners(self) -> dict[str, tuple[Tensor, Optimizer]]:
        """Each parameter and its optimiser, by name."""
        owner = {p: each for each in self.optimisers for group in each.param_groups for p in group["params"]}
        return {name: (parameter, owner[parameter]) for name, parameter in self.objective.named_parameters()}

    def _forward(self, batch: Batch) -> dict[str, Tensor]:
        inputs = [tensor.to(self.device, non_blocking=True) for tensor in batch]
        with autocast(self.device, self.dtype):
            objective = self.replica if self.objective.training else self.objective
            return objective(*inputs, progress=self.step / self.settings.steps)


def make_optimisers(objective: nn.Module, settings: Optimisation, dtype: torch.dtype) -> list[Optimizer]:
    """Only matrices decay. Muon takes those outside `objective.head`, and leaves the rest to AdamW."""
    named = dict(objective.named_parameters())
    matrices = {name: parameter for name, parameter in named.items() if parameter.ndim > 1}
    hidden = [matrices.pop(name) for name in list(matrices) if settings.optimiser == "muon" and name[:5] != "head."]
    groups = [
        {"params": list(matrices.values()), "weight_decay": settings.weight_decay},
        {"params": [parameter for parameter in named.values() if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    if settings.optimiser == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9, nesterov=True)]
    muon = [Muon(hidden, settings.weight_decay, dtype if dtype == torch.bfloat16 else torch.float32)] if hidden else []
    return [torch.optim.AdamW(groups, fused=True), *muon]


def learning_rate(step: int, settings: Optimisation) -> float:
    warmup = settings.warmup * settings.steps
    if step < warmup:
        return settings.learning_rate * min(1, (step + 1) / warmup)
    done = (step - warmup) / (settings.steps - warmup)
    if settings.decay == "exponential":
        return settings.learning_rate * (settings.final_rate / settings.learning_rate) ** done
    remaining = 0.5 + 0.5 * math.cos(math.pi * done)
    return settings.final_rate + (settings.learning_rate - settings.final_rate) * remaining
