"""Where a recipe's steps run: in this process, as several ranks, or on Slurm."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TextIO

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from sv.errors import UserError
from sv.files.config import BUNDLED
from sv.runner.call import Call
from sv.runner.step import find_script
from sv.runner.work import WorkFolder
from sv.settings import Settings

if TYPE_CHECKING:
    from sv.runner.slurm import Slurm

TRAINING_STEPS = ("train-extractor", "fine-tune", "train-senones")  # Their batches can be shared among ranks.
SPLIT_STEPS = (
    *("pack-audio", "pack-sounds", "augment-data", "simulate-rooms", "simulate-trials", "make-features", "screen-data"),
    *("align", "align-words", "apply-fmllr", "make-posteriors", "make-bottleneck", "beamform", "extract"),
    *("simulate-arrays", "split-arrays", "train-ubm", "train-ivectors", "extract-jfa", "score-jfa", "score-gmm-ubm"),
)


class Resources(Settings):
    jobs: PositiveInt | None = Field(None, description="spread the step's shards or statistics over a job array")
    cpus: PositiveInt = Field(4, description="on each node")
    gpus: NonNegativeInt = Field(0, description="on each node")
    nodes: PositiveInt = 1
    ranks: PositiveInt | None = Field(None, description="training processes on each node; null is one for each GPU")
    memory: str | None = Field(None, pattern=r"^\d+[KMGT]?$", description="on each node, such as 16G")
    minutes: PositiveInt = 240
    partition: str | None = None
    options: dict[str, str] = Field({}, description="more of sbatch's, such as account or constraint")


class Cluster(Settings):
    kind: Literal["local", "slurm"] = "local"
    resources: Resources = Field(Resources(), description="what `steps` does not say")
    steps: dict[str, Resources | None] = Field({}, description="by name; null keeps one out of the queue")
    retries: NonNegativeInt = Field(3, description="of a job that is killed")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.resources.jobs, self.resources.nodes, self.resources.ranks) != (None, 1, None):
            raise ValueError("jobs, nodes and ranks are set for each step, under cluster.steps")
        for name, own in self.steps.items():
            if own and (own.nodes > 1 or own.ranks) and (own.jobs or name not in TRAINING_STEPS):
                raise ValueError(f"steps.{name}: nodes and ranks are for {', '.join(TRAINING_STEPS)}, without jobs")
            if own and own.nodes > 1 and self.kind == "local":
                raise ValueError(f"steps.{name}: several nodes need kind=slurm")
        return self

    def resources_of(self, call: Call) -> Resources | None:
        """None for a step that stays with the recipe. By default the short ones do, which take no --jobs."""
        name = call.step.script.stem
        if not (own := self.steps.get(name, Resources() if "jobs" in call.arguments else None)):
            return None
        users_own = "jobs" in call.arguments and not call.step.script.is_relative_to(BUNDLED / "steps")
        if own.jobs and not (name in SPLIT_STEPS or users_own):
            raise UserError(f"cluster.steps.{name}.jobs: this step cannot be split")
        merged = self.resources.model_copy(update=own.model_dump(exclude_unset=True))
        ranks = merged.ranks or (max(1, merged.gpus) if name in TRAINING_STEPS else 1)
        return merged.model_copy(update={"ranks": ranks, "options": self.resources.options | own.options})


class Launcher:
    """`beside` is the recipe's folder, whose scripts and modules the jobs need too."""

    def __init__(self, cluster: Cluster, work: WorkFolder, beside: Path) -> None:
        self.cluster, self.work, self.beside = cluster, work, beside
        self.environment = {"PYTHONPATH": os.pathsep.join(filter(None, [str(beside), os.environ.get("PYTHONPATH")]))}

    def check(self, calls: list[Call]) -> None:
        """Before any step: try the settings, and end the jobs that a killed run left in this work folder."""
        for name in self.cluster.steps.keys() - {call.step.script.stem for call in calls}:
            find_script(name, self.beside)
        wanted = {call.step.script.stem: (call, own) for call in calls if (own := self.cluster.resources_of(call))}
        for call, resources in wanted.values() if self.cluster.kind == "slurm" else ():
            self._slurm(call, resources).check()
        if (self.work.state / "queued").exists():
            from sv.runner.slurm import Queue

            Queue(self.work).cancel()

    def run(self, call: Call, command: str, key: str) -> None:
        resources, local = self.cluster.resources_of(call), self.cluster.kind == "local"
        if not resources or (local and resources.ranks == 1) or self.work.is_built(call, key):
            return self.work.execute(call, key)
        if resources.jobs and not local:
            call = replace(call, arguments=call.arguments | {"jobs": resources.cpus})
            return self.work.execute(call, key, self._slurm(call, resources))
        words = shlex.split(command)[1:]
        if "jobs" in call.arguments:
            cores = call.arguments["jobs"] if local else resources.cpus
            words[words.index("--jobs") + 1] = str(max(1, cores // (resources.ranks or 1)))
        with TemporaryDirectory(dir=self.work.state) as folder:
            job = Job([str(self.work.path), key, command, *words], Path(folder, "error"), resources)
            if not local:
                return self._slurm(call, resources).run(job.on_slurm, [call.step.script.stem in TRAINING_STEPS])
            with self.work.log(call).with_suffix(".stderr").open("w") as complaints:
                if not job.run(["--standalone"], self.environment, complaints):
                    raise UserError(f"a rank of the training was killed or crashed; see {complaints.name}")

    def _slurm(self, call: Call, resources: Resources) -> "Slurm":
        from sv.runner.slurm import Slurm

        return Slurm(self.work, call, resources, self.cluster.retries, self.environment)


class Job(NamedTuple):
    """A whole step in other processes: `sv.runner.job`, under torchrun if it has several ranks."""

    words: list[str]
    error: Path  # where they leave a user's mistake
    resources: Resources

    def run(self, meeting: list[str], environment: dict[str, str], stderr: TextIO | None = None) -> bool:
        """Whether it succeeded. A user's mistake is raised."""
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={self.resources.ranks}", *meeting]
        several = (self.resources.ranks, self.resources.nodes) != (1, 1)
        command = [sys.executable, *torchrun * several, "-m", "sv.runner.job", str(self.error), *self.words]
        with subprocess.Popen(command, env=os.environ | environment, stdin=subprocess.PIPE, stderr=stderr) as process:
            process.wait()
        if self.error.exists():
            raise UserError(self.error.read_text("utf-8"))
        return not process.returncode

    def on_slurm(self, trains: bool) -> None:
        from submitit import JobEnvironment

        job = JobEnvironment()
        if trains and self.resources.gpus:
            import torch

            if not torch.cuda.device_count():
                raise UserError(f"the job was given GPUs, but torch {torch.__version__} sees none on {job.hostname}")
        place = f"--master-addr={job.hostnames[0]}", f"--master-port={20000 + int(job.raw_job_id) % 10000}"
        if not self.run([f"--nnodes={self.resources.nodes}", f"--node-rank={job.node}", *place], {}):
            raise RuntimeError("the step was killed, or crashed")
