"""A step's jobs on Slurm, through submitit. They are followed with squeue, which needs no accounting database."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import submitit
from submitit.core.utils import FailedJobError

from sv.errors import UserError
from sv.runner.call import Call
from sv.runner.console import explain, is_lasting
from sv.runner.fingerprints import digest
from sv.runner.work import WorkFolder
from sv.stages.workers import reuse_freed_memory

if TYPE_CHECKING:
    from sv.runner.cluster import Resources

log = logging.getLogger(__name__)

SLOWEST_POLL = 30.0  # seconds
PROGRESS = "shard.*.json", "checkpoint.*", "iteration.*"  # in a scratch folder


@contextmanager
def _own_allocation_hidden() -> Iterator[None]:
    """If the recipe is itself a job, its resources would pass to ours. The other variables would filter our queries."""
    names = {name for name in os.environ if name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"))}
    hidden = {name: os.environ.pop(name) for name in names - {"SLURM_CONF", "SLURM_CONF_SERVER"}}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Queue:
    """All the jobs of a work folder have one name, by which they are found and cancelled."""

    def __init__(self, work: WorkFolder) -> None:
        self.name, self.marker = f"sv-{digest(str(work.path))[:12]}", work.state / "queued"

    @_own_allocation_hidden()
    def cancel(self) -> None:
        if shutil.which("scancel"):
            self.wait(lambda: subprocess.run(["scancel", "--me", f"--name={self.name}"], check=False))
        self.marker.unlink(missing_ok=True)

    def wait(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Until no job is left. A controller that does not answer may be restarting, so that is waited out too."""
        query = ["squeue", "--me", "--all", "--noheader", "--format=%T (%r)", f"--name={self.name}"]
        began, told = time.monotonic(), set[str]()
        while (listing := subprocess.run(query, stdout=subprocess.PIPE, text=True)).returncode or listing.stdout:
            meanwhile()
            waited = time.monotonic() - began
            if waited > SLOWEST_POLL and (news := set(listing.stdout.splitlines()) - told - {"RUNNING (None)"}):
                log.info(f"jobs are {', '.join(sorted(news))}")
                told |= news
            time.sleep(min(SLOWEST_POLL, 0.2 + waited / 20))


class Slurm:
    def __init__(
        self, work: WorkFolder, call: Call, resources: "Resources", retries: int, environment: dict[str, str]
    ) -> None:
        self.size, self.gpus, self.retries = resources.jobs or 1, resources.gpus, retries
        self.queue, self.call, self.folder = Queue(work), call, work.log(call).with_suffix(".jobs")
        self.setup = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
        options = {
            "nodes": resources.nodes,
            "cpus-per-task": resources.cpus,
            "gpus-per-node": resources.gpus,
            "mem": resources.memory,
            "partition": resources.partition,
            **resources.options,
            "time": resources.minutes,
            "ntasks-per-node": 1,
            "job-name": self.queue.name,
        }
        self.options: dict[str, Any] = {name: value for name, value in options.items() if value}

    @_own_allocation_hidden()
    def check(self) -> None:
        if not shutil.which("sbatch"):
            raise UserError("cluster.kind=slurm, but there is no sbatch on this machine")
        words = [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in self.options.items()]
        tried = subprocess.run(["sbatch", "--test-only", *words, "--wrap=true"], capture_output=True, text=True)
        if tried.returncode:
            reason = " ".join(tried.stderr.split())
            raise UserError(f"Slurm refuses the resources of {self.call.step.script.stem}: {reason}")

    @_own_allocation_hidden()
    def run(self, work: Callable[[Any], None], parts: Sequence[Any]) -> None:
        """A try that leaves a new shard or checkpoint costs no retry, so a step may outlast many time limits."""
        with self._executor() as executor:
            (self.folder / "work.pkl").write_bytes(cloudpickle.dumps(work))  # It may hold a corpus's tables.
            retries = 0
            while parts:
                before, jobs = self._progress(), executor.map_array(_Task(self.folder / "work.pkl"), parts)
                log.info(f"submitted {len(jobs)} as job {jobs[0].job_id.partition('_')[0]}")
                self.queue.wait()
                retries = 0 if self._progress() != before else retries + 1
                failed = [(job, part) for job, part in zip(jobs, parts, strict=True) if not _succeeded(job)]
                for job, _ in failed:
                    fate = f"job {job.job_id} crashed, was killed or ran out of minutes"
                    if retries > self.retries:
                        raise UserError(f"{fate}, with no retry left; see {job.task(0).paths.stdout}")
                    log.warning(f"{fate}, and is tried again")
                parts = [part for _, part in failed]

    def _progress(self) -> dict[Path, int]:
        """Listing the folders also refreshes what NFS has cached about them."""
        for folder in (self.queue.marker.parent, *(output.parent for output in self.call.outputs)):
            list(folder.glob("*"))
        files = (path for staging in self.call.stagings() for path in staging.root.rglob("*"))
        return {path: path.stat().st_mtime_ns for path in files if any(map(path.match, PROGRESS))}

    @contextmanager
    def _executor(self) -> Iterator[submitit.SlurmExecutor]:
        self.folder.mkdir(parents=True, exist_ok=True)
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=0)
        options = {name.replace("-", "_"): value == "true" or value for name, value in self.options.items()}
        executor.update_parameters(
            time=options.pop("time"),
            nodes=int(options.pop("nodes")),
            setup=self.setup,
            stderr_to_stdout=True,
            srun_args=["--kill-on-bad-exit", f"--cpus-per-task={options['cpus_per_task']}"],
            additional_parameters=options | {"requeue": True},
        )
        with ExitStack() as stack:
            for ending in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(ending) == signal.SIG_DFL:  # Under nohup it is not.
                    stack.callback(signal.signal, ending, signal.signal(ending, signal.default_int_handler))
            self.queue.marker.touch()
            try:
                yield executor
            except FailedJobError as error:
                raise UserError(f"Slurm refused a job: {error}") from None
            finally:
                self.queue.cancel()
                for pickle in self.folder.glob("*.pkl"):
                    pickle.unlink()


class _Task(submitit.helpers.Checkpointable):
    """Checkpointable, so that submitit queues it again when it is warned of pre-emption."""

    def __init__(self, work: Path) -> None:
        self.work = work

    def __call__(self, part: Any) -> str | None:
        """Returns the user's mistake, if there is one: trying again would not help."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore it, and outlast scancel.
        reuse_freed_memory()
        try:
            cloudpickle.loads(self.work.read_bytes())(part)
        except Exception as error:
            if not is_lasting(error):
                raise
            return explain(error)
        return None


def _succeeded(job: submitit.Job) -> bool:
    """The first node's outcome is the job's, as it is the one that writes."""
    result = job.task(0).paths.result_pickle
    if result.name not in (path.name for path in result.parent.iterdir()):  # Listing refreshes an NFS cache.
        return False
    try:
        mistake = job.task(0).result()
    except FailedJobError:
        return False
    if mistake:
        raise UserError(mistake)
    return True
