"""Training on labelled source speech and unlabelled target speech at once (Chen et al., VoxSRC 2022, track 3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sv.methods.networks.classifier import MarginHead, accuracy
from sv.methods.networks.gate import LossGate
from sv.methods.networks.ranks import gathered
from sv.methods.networks.settings import TargetLoss


class Prototypical(nn.Module):
    """APL (Chung et al., Interspeech 2020). Its bias would cancel in the softmax, so there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(10.0))

    def forward(self, first: Tensor, second: Tensor, labels: Tensor) -> Tensor:
        """Each crop must pick its own utterance's other crop. An utterance drawn twice is not its own rival."""
        logits = self.scale.clamp(min=1e-3) * functional.normalize(first) @ functional.normalize(second).T
        rows = torch.arange(len(labels), device=labels.device)
        twins = (labels[:, None] == labels) & (rows[:, None] != rows)
        return functional.cross_entropy(logits.masked_fill(twins, -torch.inf), rows)


class JointClassifier(nn.Module):
    """The head has the source's classes, and then those of the target's pseudo-labels."""

    def __init__(self, network: nn.Module, head: MarginHead, sources: int, window: int, settings: TargetLoss) -> None:
        super().__init__()
        self.network, self.head, self.sources, self.settings = network, head, sources, settings
        self.prototypical = Prototypical() if settings.kind == "apl" else None
        self.gate = LossGate(window) if settings.gate else None

    def forward(self, features: Tensor, labels: Tensor, *target: Tensor, progress: float) -> dict[str, Tensor]:
        """`target` is crops, their labels, and second crops: augmented for APL, and clean for the gate.

        Validation has no target.
        """
        crops = [features, *target[:1], *(target[2:] if self.prototypical else ())]
        # One batch, so that batch norm learns statistics that suit both domains.
        source, *views = self.network(torch.cat(crops)).float().split([len(part) for part in crops])
        if self.gate and target:
            with torch.no_grad():  # Clean target crops alone would skew the batch norms' statistics.
                views.append(self.network.eval()(target[2]).float())
            self.network.train(self.training)
        with torch.autocast(features.device.type, enabled=False):
            cosines = self.head.cosines(source)[:, : self.sources if self.settings.kind == "tcl" else None]
            measures = {
                "loss": self.head.losses(cosines, labels, progress).mean(),
                "accuracy": accuracy(cosines, labels),
            }
            if target:
                measures |= self._target_measures(views, target[1], progress)
                measures["loss"] = measures["loss"] + self.settings.weight * measures["target_loss"]
        return measures

    def _target_measures(self, views: list[Tensor], labels: Tensor, progress: float) -> dict[str, Tensor]:
        if self.prototypical:
            return {"target_loss": self.prototypical(*map(gathered, (*views, labels)))}
        skipped = self.sources if self.settings.kind == "tcl" else 0
        cosines, first = self.head.cosines(views[0])[:, skipped:], self.sources - skipped
        losses = self.head.losses(cosines, labels + first, progress)
        if not self.gate:
            return {"target_loss": losses.mean()}
        reliable, scale = self.gate(losses), self.head.settings.scale
        clean = scale * self.head.cosines(views[1])[:, self.sources :].detach()
        sharpened = (clean / self.settings.temperature).softmax(dim=1)
        corrected = -(sharpened * (scale * cosines).log_softmax(dim=1)[:, first:]).sum(dim=1)
        confident = clean.softmax(dim=1).amax(dim=1) > self.settings.confidence
        losses = torch.where(reliable, losses, corrected * confident)
        return {"target_loss": losses.mean(), "reliable": reliable.float().mean()}
