"""The training objective: tell the training speakers apart from their embeddings."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sv.methods.networks.examples import Examples
from sv.methods.networks.hardware import autocast, choose_device, choose_dtype
from sv.methods.networks.settings import Loss

CROPS_FOR_MEANS = 4


class SoftmaxHead(nn.Module):
    """Segment layer 7 and the output layer of Snyder et al. (ICASSP 2018)."""

    def __init__(self, dim: int, speakers: int, settings: Loss) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.ReLU(),
            nn.BatchNorm1d(dim),
            nn.Linear(dim, dim),
            nn.ReLU(),
            nn.BatchNorm1d(dim),
            nn.Linear(dim, speakers),
        )

    def forward(self, embeddings: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The loss, and scores (batch, speakers)."""
        logits = self.layers(embeddings)
        return functional.cross_entropy(logits, labels), logits


class MarginHead(nn.Module):
    """The true speaker's logit is scale * cos(angle + margin) (AAM; Deng et al., CVPR 2019), or
    scale * (cosine - margin) (AM; Wang et al., 2018). Sub-centres are from Deng et al. (ECCV 2020), and the
    margin that favours the top k wrong speakers from Zhao et al. (ICASSP 2022).
    """

    def __init__(self, dim: int, speakers: int, settings: Loss) -> None:
        super().__init__()
        self.settings = settings
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(speakers * settings.sub_centres, dim)))

    @classmethod
    def starting_from(cls, parts: Sequence[np.ndarray], settings: Loss) -> Self:
        """Centres (speakers, sub-centres, dim). All get the first part's mean length, so they learn at one rate."""
        centres = torch.from_numpy(np.concatenate(parts))
        head = cls(centres.shape[2], len(centres), settings)
        head.centres.data = functional.normalize(centres.flatten(0, 1)) * centres[: len(parts[0])].norm(dim=2).mean()
        return head

    def forward(self, embeddings: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The loss, and scores (batch, speakers)."""
        cosines = self.cosines(embeddings)
        return self.losses(cosines, labels, progress).mean(), cosines

    def cosines(self, embeddings: Tensor) -> Tensor:
        cosines = functional.normalize(embeddings) @ functional.normalize(self.centres).T
        return cosines.unflatten(1, (-1, self.settings.sub_centres)).amax(dim=2)

    def losses(self, cosines: Tensor, labels: Tensor, progress: float) -> Tensor:
        settings, true = self.settings, labels[:, None]
        share = float(np.interp(progress, settings.margin_ramp, (0, 1)))
        logits = cosines.scatter(1, true, self._penalise(cosines.gather(1, true), share * settings.margin))
        if settings.top_k:
            rivals = cosines.detach().scatter(1, true, -2).topk(min(settings.top_k, cosines.shape[1] - 1)).indices
            logits = logits.scatter(
                1, rivals, self._penalise(cosines.gather(1, rivals), -share * settings.top_k_margin)
            )
        return functional.cross_entropy(settings.scale * logits, labels, reduction="none")

    def _penalise(self, cosines: Tensor, margin: float) -> Tensor:
        if self.settings.kind == "am":
            return cosines - margin
        shifted = cosines * math.cos(margin) - (1 - cosines**2).clamp(min=1e-7).sqrt() * math.sin(margin)
        # Past pi the cosine would rise again.
        return torch.where(cosines > -math.cos(max(margin, 0)), shifted, cosines - (1 - math.cos(margin)))


def make_head(dim: int, speakers: int, settings: Loss) -> SoftmaxHead | MarginHead:
    return (SoftmaxHead if settings.kind == "softmax" else MarginHead)(dim, speakers, settings)


class SpeakerClassifier(nn.Module):
    def __init__(self, network: nn.Module, head: SoftmaxHead | MarginHead) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, features: Tensor, labels: Tensor, *, progress: float) -> dict[str, Tensor]:
        embeddings = self.network(features)
        with torch.autocast(features.device.type, enabled=False):
            loss, scores = self.head(embeddings.float(), labels, progress)
        return {"loss": loss, "accuracy": accuracy(scores, labels)}


def accuracy(scores: Tensor, labels: Tensor) -> Tensor:
    return (scores.argmax(dim=1) == labels).float().mean()


def class_means(network: nn.Module, examples: Examples) -> np.ndarray:
    """Unit centres (classes, sub-centres, dim) for a trained network, each from a few crops of its class."""
    settings = examples.settings
    device, count = choose_device(settings.training), settings.loss.sub_centres
    network.eval().to(device)
    with torch.no_grad(), autocast(device, choose_dtype(settings.training, device)):
        batches = examples.of_each_class(count * -(-CROPS_FOR_MEANS // count))
        embeddings = functional.normalize(torch.cat([network(features.to(device)).float() for features in batches]))
    sums = embeddings.view(examples.classes, count, -1, embeddings.shape[1]).sum(dim=2)
    return functional.normalize(sums, dim=2).cpu().numpy()
