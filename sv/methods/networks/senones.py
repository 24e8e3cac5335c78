"""Networks that classify frames into senones: a plain DNN, or a p-norm time-delay network (Zhang et al., 2014)."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sv.methods.acoustic.settings import SenoneLayers, SenoneSettings
from sv.methods.networks.ranks import own_rows

Batch = tuple[Tensor, Tensor]  # features (chunks, frames with context, dim) and labels (chunks, frames)

MAX_VALIDATION = 256


class SplicedLayer(nn.Module):
    def __init__(self, inputs: int, offsets: Sequence[int], settings: SenoneLayers) -> None:
        super().__init__()
        self.starts, self.group = [offset - min(offsets) for offset in offsets], settings.pnorm_group
        self.affine = nn.Linear(inputs * len(offsets), settings.width * (self.group or 1))

    def forward(self, frames: Tensor) -> Tensor:
        length = frames.shape[1] - max(self.starts)
        hidden = self.affine(torch.cat([frames[:, start : start + length] for start in self.starts], dim=2))
        if self.group:
            grouped = hidden.unflatten(2, (self.group, -1))
            hidden = ((grouped * grouped).sum(dim=2) + 1e-6).sqrt()
        else:
            hidden = hidden.relu()
        return functional.layer_norm(hidden, hidden.shape[2:])  # Like Kaldi's renormalisation, it bounds the units.


class SenoneNetwork(nn.Module):
    def __init__(self, feature_dim: int, senones: int, settings: SenoneLayers) -> None:
        super().__init__()
        self.context = context(settings)
        self.standardise = nn.BatchNorm1d(feature_dim, affine=False)
        widths = [feature_dim, *[settings.width] * (len(settings.splices) - 1)]
        self.hidden = nn.Sequential(
            *(SplicedLayer(*pair, settings) for pair in zip(widths, settings.splices, strict=True))
        )
        self.narrow = nn.Linear(settings.width, settings.bottleneck)
        self.head = nn.Linear(settings.bottleneck, senones)

    def bottleneck(self, features: Tensor) -> Tensor:
        """(batch, frames with context, dim) to (batch, frames, bottleneck), which is linear."""
        hidden = self.hidden(self.standardise(features.flatten(0, 1)).view_as(features))
        with torch.autocast(features.device.type, enabled=False):
            return self.narrow(hidden.float())

    def forward(self, features: Tensor, labels: Tensor, *, progress: float) -> dict[str, Tensor]:
        logits, labels = self.head(self.bottleneck(features)).flatten(0, 1).float(), labels.flatten()
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": functional.cross_entropy(logits, labels), "accuracy": accuracy}


def context(settings: SenoneLayers) -> np.ndarray:
    """The first and last frame offsets that one output depends on."""
    return np.array([sum(map(min, settings.splices)), sum(map(max, settings.splices))])


class AlignedChunks(torch.utils.data.Dataset[Batch]):
    """Random chunks of random utterances. `read(n)` gives utterance n's features and senones."""

    def __init__(
        self, read: Callable[[int], tuple[np.ndarray, np.ndarray]], lengths: np.ndarray, settings: SenoneSettings
    ) -> None:
        self.read, self.settings = read, settings
        order = np.random.default_rng([settings.seed, 0]).permutation(len(lengths))
        self.held_out, self.used = np.split(order, [min(MAX_VALIDATION, len(order) // 20)])
        self.ends = np.cumsum(lengths[self.used])
        self.rows = list(own_rows(settings.training.utterances * settings.training.chunks))

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, 1, step])
        frames = rng.integers(self.ends[-1], size=self.settings.training.utterances)
        features, labels = self._cut(self.used[self.ends.searchsorted(frames, "right")], rng)
        return features[self.rows], labels[self.rows]

    def validation(self) -> Iterator[Batch]:
        if len(self.held_out):
            yield self._cut(self.held_out, np.random.default_rng([self.settings.seed, 2]))

    def _cut(self, utterances: np.ndarray, rng: np.random.Generator) -> Batch:
        training, (first, last) = self.settings.training, context(self.settings.network)
        inputs, targets = [], []
        for features, senones in map(self.read, utterances):
            starts = rng.integers(max(1, len(senones) - training.chunk_frames + 1), size=(training.chunks, 1))
            inputs.append(features.take(starts + np.arange(first, training.chunk_frames + last), axis=0, mode="clip"))
            targets.append(senones.take(starts + np.arange(training.chunk_frames), mode="clip"))
        return torch.from_numpy(np.concatenate(inputs)), torch.from_numpy(np.concatenate(targets, dtype=np.int64))
