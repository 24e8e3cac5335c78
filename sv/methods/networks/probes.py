"""How well a small classifier reads a factor from frozen embeddings, by cross-validation."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from sv.methods.disentangling import ProbeSettings, standardiser
from sv.methods.networks.perceptrons import LabelledBatches, classify, perceptron
from sv.methods.networks.trainer import Trainer


class Probe(nn.Module):
    def __init__(self, *sizes: int) -> None:
        super().__init__()
        self.layers = perceptron(*sizes)

    def forward(self, vectors: Tensor, labels: Tensor, *, progress: float) -> dict[str, Tensor]:
        return classify(self.layers(vectors), labels)


def cross_validate(vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray, settings: ProbeSettings) -> np.ndarray:
    """Each vector's predicted label (n,), by a probe that met nothing of its group. Both are numbered from 0."""
    folds, predicted = assign_folds(labels, groups, settings), np.empty_like(labels)
    for fold in range(settings.folds):
        tested, validating = folds == fold, folds == (fold + 1) % settings.folds
        training = ~(tested | validating)
        mean, scale = standardiser(vectors[training])
        standard = (vectors - mean) / scale
        torch.manual_seed(hash((settings.seed, fold)))
        probe = Probe(vectors.shape[1], *[settings.width] * settings.layers, int(labels.max()) + 1)
        batches = LabelledBatches(standard[training], labels[training], settings.batch_size, settings.seed)
        best = _train(
            probe, batches, (torch.from_numpy(standard[validating]), torch.from_numpy(labels[validating])), settings
        )
        with torch.no_grad():
            predicted[tested] = best.cpu().layers(torch.from_numpy(standard[tested])).argmax(dim=1).numpy()
    return predicted


def assign_folds(labels: np.ndarray, groups: np.ndarray, settings: ProbeSettings) -> np.ndarray:
    """(n,). Groups are dealt out in the order of their labels, so that a label reaches every fold that it can."""
    first = np.unique(groups, return_index=True)[1]
    order = np.lexsort((np.random.default_rng(settings.seed).random(len(first)), labels[first]))
    return (np.argsort(order) % settings.folds)[groups]


def _train(probe: Probe, batches: LabelledBatches, validation: tuple[Tensor, Tensor], settings: ProbeSettings) -> Probe:
    """The probe as it was at its best validation accuracy."""
    trainer, best, record, waited = Trainer(probe, settings, settings.seed), probe, -1.0, 0
    while trainer.step < settings.steps and waited < settings.patience:
        stretch = range(trainer.step, min(settings.steps, trainer.step + settings.checkpoint_steps))
        accuracy = trainer.record(list(trainer.train(batches[step] for step in stretch)), [validation])[
            "validation_accuracy"
        ]
        # Until the warm-up ends, a probe that has not yet learnt anything is no sign that it will not.
        waited += trainer.step > settings.warmup * settings.steps
        if accuracy > record:
            best, record, waited = deepcopy(probe), accuracy, 0
    return best
