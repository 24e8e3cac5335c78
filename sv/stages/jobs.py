"""Running shards of work in local processes or a cluster's jobs, and keeping the finished ones across restarts."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from sv.files.atomic import read_note, write_note
from sv.stages.workers import Workers

T = TypeVar("T")

SHARD_SIZE = 2000


class JobArray(Protocol):
    """Up to `size` jobs on a cluster, which sees our files."""

    size: int
    gpus: int

    def run(self, work: Callable[[Any], None], parts: Sequence[Any]) -> None:
        """Call `work` on each part in a job of its own, and wait for them all."""


@dataclass(frozen=True)
class Jobs:
    """What a long step may use: `count` processes, and a folder that lasts until the step succeeds.

    With an `array`, each of its jobs has `count` processes.
    """

    count: int
    scratch: Path
    min_shards: int = 32
    array: JobArray | None = None

    def map(
        self, work: Callable[[int, Sequence[T]], Any], items: Sequence[T], name: str, startup: float = 0.3
    ) -> Generator[Any]:
        """Yield `work(number, shard)` for every shard, as each one ends. Results must fit JSON.

        Shards do not depend on `count` and each runs on one thread, so neither do the results.
        `startup` is roughly the seconds that a new process needs before it is useful.
        """
        from sv.stages.progress import ProgressBar

        # Finished shards fix the cut, as a step that began on a CPU may go on with a GPU's larger shards.
        fresh = min(len(items), max(self.min_shards, len(items) // SHARD_SIZE))
        total = next((note["of"] for _, note in self._notes()), fresh)
        shards = {n: items[(n - 1) * len(items) // total : n * len(items) // total] for n in range(1, total + 1)}

        def noted(number: int, shard: Sequence[T]) -> dict[str, Any]:
            return {"of": total, "result": work(number, shard)}

        with (
            ProgressBar(total=len(items), desc=name, unit="", disable=None, leave=False) as bar,
            closing(self._resume(noted, shards, startup)) as notes,
        ):
            for number, note in notes:
                bar.update(len(shards[number]))
                yield note["result"]

    def forget(self, number: int) -> None:
        """Have a finished shard done again."""
        self._record(number).unlink(missing_ok=True)

    def finished(self) -> Iterator[tuple[int, Any]]:
        return ((number, note["result"]) for number, note in self._notes())

    def _notes(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """One that cannot be read is dropped, and its shard is done again."""
        for number in sorted(int(record.name.split(".")[1]) for record in self.scratch.glob("shard.*.json")):
            match read_note(self._record(number)):
                case {"of": _} as note:
                    yield number, note
                case _:
                    self.forget(number)

    def _record(self, number: int) -> Path:
        return self.scratch / f"shard.{number}.json"

    def _resume(
        self, work: Callable[[int, Sequence[T]], Any], shards: dict[int, Sequence[T]], startup: float
    ) -> Generator[tuple[int, Any]]:
        waiting = dict(shards)
        for number, note in self._notes():
            del waiting[number]
            yield number, note
        if self.array:
            self._scatter(self.array, work, waiting, startup)
        yield from self._run(work, waiting, startup)

    def _scatter(
        self, array: JobArray, work: Callable[[int, Sequence[T]], Any], shards: dict[int, Sequence[T]], startup: float
    ) -> None:
        waiting, local, size = list(shards.items()), replace(self, array=None), min(array.size, len(shards))

        def run(own: dict[int, Sequence[T]]) -> None:
            deque(local._run(work, own, startup), maxlen=0)

        array.run(run, [dict(waiting[first::size]) for first in range(size)])

    def _run(
        self, work: Callable[[int, Sequence[T]], Any], shards: dict[int, Sequence[T]], startup: float
    ) -> Generator[tuple[int, Any]]:
        waiting = deque(number for number in shards if not self._record(number).exists())
        for done in sorted(shards.keys() - set(waiting)):  # by an array, or by an earlier try of one of its jobs
            yield done, read_note(self._record(done))
        local = replace(self, array=None)
        ended: SimpleQueue[tuple[int, Any] | BaseException] = SimpleQueue()

        def take() -> int | None:
            with suppress(IndexError):
                return waiting.popleft()
            return None

        def run(number: int, shard: Sequence[T]) -> Any:
            result = work(number, shard)
            write_note(local._record(number), result)
            return result

        def feed(run_there: Callable[..., Any]) -> None:
            while number := take():
                ended.put((number, run_there(number, shards[number])))

        # This process works too, and calls in others as soon as a shard shows that the rest is worth their start-up.
        count = min(self.count, len(waiting)) - 1
        with threadpool_limits(1), Workers(count, run, feed, ended.put, self.scratch) as workers:
            for _ in range(len(waiting)):
                if ended.empty() and (number := take()):
                    with workers.called_after(2 * startup / max(1, len(waiting))):
                        result = run(number, shards[number])
                    yield number, result
                elif isinstance(outcome := ended.get(), BaseException):
                    raise outcome
                else:
                    yield outcome
