"""What the small networks on embeddings share. It loads without torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from sv.methods.networks.settings import Optimisation

if TYPE_CHECKING:
    from sv.methods.networks.trainer import Trainer

Loop = Callable[["Trainer", Any, int], None]  # a trainer, its batches by step, and the steps between checkpoints


class SmallOptimisation(Optimisation):
    precision: Literal["float32"] = "float32"
    optimiser: Literal["muon", "adamw", "sgd"] = "adamw"
    checkpoint_steps: PositiveInt = Field(1000, description="steps between log lines and checkpoints")
    seed: NonNegativeInt = 0


def in_memory(trainer: "Trainer", batches: Any, checkpoint_steps: int) -> None:
    """Train to the end, with no checkpoints."""
    steps = trainer.settings.steps
    while trainer.step < steps:
        stretch = range(trainer.step, min(steps, trainer.step + checkpoint_steps))
        trainer.record(list(trainer.train(batches[step] for step in stretch)), [])
