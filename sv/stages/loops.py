"""Running a small network's training, with checkpoints if the step has somewhere to keep them."""

from typing import Any

from sv.methods.networks.small import Loop, in_memory
from sv.stages.jobs import Jobs


def checkpointed(jobs: Jobs | None) -> Loop:
    if not jobs:
        return in_memory

    def loop(trainer: Any, batches: Any, checkpoint_steps: int) -> None:
        from sv.stages.training import fit  # Importing torch takes a second.

        fit(trainer, batches, list, checkpoint_steps, jobs)

    return loop
