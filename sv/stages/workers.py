"""Local worker processes, which start only if they are needed."""

import ctypes
import os
import pickle
import platform
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Work = Callable[..., Any]
_work: Work  # set in each worker


class Workers(ExitStack):
    """`count` processes, killed on exit. For each, a thread calls `feed` with a `work` that runs there.

    What goes wrong in either is passed to `fail`.
    """

    def __init__(
        self, count: int, work: Work, feed: Callable[[Work], None], fail: Callable[[BaseException], None], scratch: Path
    ) -> None:
        super().__init__()
        self._missing, self._work, self._feed, self._fail, self._scratch = count, work, feed, fail, scratch

    def __enter__(self) -> Self:
        """`work` may hold a whole corpus's tables, so each worker gets it once, as it was before any use.

        It goes by a file, because writing to the pipe of a worker that has died would block.
        """
        if self._missing > 0:
            import cloudpickle

            with ExitStack() as stack:
                self._file = stack.enter_context(NamedTemporaryFile(dir=self._scratch))
                cloudpickle.dump(self._work, self._file)
                self._file.flush()
                self.push(stack.pop_all())
        return self

    @contextmanager
    def called_after(self, seconds: float) -> Iterator[None]:
        """Start them if the block takes this long."""
        (timer := threading.Timer(seconds, self._start)).start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _start(self) -> None:
        count, self._missing = self._missing, 0
        if count > 0:
            from loky import ProcessPoolExecutor

            arguments = os.getpid(), self._file.name
            pool = ProcessPoolExecutor(count, initializer=_begin, initargs=arguments, env=_ONE_THREAD)
            self.callback(pool.shutdown, kill_workers=True)
            for _ in range(count):
                threading.Thread(target=self._keep_busy, args=(pool,), daemon=True).start()

    def _keep_busy(self, pool: Executor) -> None:
        try:
            pool.submit(int).result()  # No work waits for a worker to start.
            self._feed(lambda *arguments: pool.submit(_run, *arguments).result())
        except BaseException as error:  # Ctrl-C reaches the workers too.
            self._fail(error)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reuse_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel: faulting them back in costs up to 40%."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_ARENA_MAX, 1)  # Threads' own arenas would ignore both.


def _begin(parent: int, pickled: str) -> None:
    global _work
    _work = pickle.loads(Path(pickled).read_bytes())

    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    reuse_freed_memory()
    threading.Thread(target=die_with_parent, daemon=True).start()


def _run(*arguments: Any) -> Any:
    return _work(*arguments)
