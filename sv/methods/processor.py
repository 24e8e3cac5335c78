"""Where array maths runs: numpy on threads, or torch on a device. `xp` is the one or the other."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
Array = Any  # an array of `xp`

MAX_PENDING = 1 << 30  # bytes of results that threads may hold
MAX_PRODUCT = 1 << 22  # cells of a product's temporary


class Processor:
    """The CPU. Work is cut into cache-sized blocks, and threads take one block each."""

    xp: ModuleType = np
    block_scale = 1

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        # With its default buffers, numpy copies short rows before it works on them.
        self._pool = ThreadPoolExecutor(threads, initializer=np.setbufsize, initargs=(128,))

    def __reduce__(self) -> tuple[Any, ...]:
        return Processor, (self.threads,)

    def put(self, array: np.ndarray) -> Array:
        return array

    def get(self, array: Array) -> np.ndarray:
        return array

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape, np.float32)

    def nth_largest(self, rows: Array, n: int) -> Array:
        return np.partition(rows, -n, axis=1)[:, -n]

    def columns(self, rows: Array, indices: Array) -> Array:
        return rows.take(indices, axis=1, mode="wrap")  # Twice as fast as indexing.

    def blocks(self, total: int, size: int) -> list[slice]:
        size = max(1, size) * self.block_scale
        return [slice(start, min(start + size, total)) for start in range(0, total, size)]

    def map(self, work: Callable[[T], R], items: Iterable[T], result_bytes: int = 1) -> Iterator[R]:
        """In order, so that sums do not depend on the threads, and with few items in memory at a time."""
        running: deque[Future[R]] = deque()
        with _blas().limit(limits=1):
            for item in items:
                running.append(self._pool.submit(work, item))
                if len(running) > max(1, min(2 * self.threads, MAX_PENDING // result_bytes)):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def each(self, work: Callable[[slice], None], total: int, size: int) -> None:
        deque(self.map(work, self.blocks(total, size)), maxlen=0)

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        """total += left @ right, without a temporary of that size."""
        if total.shape[1] > total.shape[0]:

            def add(part: slice) -> None:
                total[:, part] += left @ right[:, part]
        else:

            def add(part: slice) -> None:
                total[part] += left[part] @ right

        longer, shorter = max(total.shape), min(total.shape)
        self.each(add, longer, min(max(256, longer // 32), MAX_PRODUCT // shorter))


class TorchProcessor(Processor):
    block_scale = 16

    def __init__(self, device: Any) -> None:
        import torch

        super().__init__(threads=1)
        self.xp, self.device = torch, device

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchProcessor, (self.device,)

    def put(self, array: np.ndarray) -> Array:
        return self.xp.tensor(array, device=self.device)

    def get(self, array: Array) -> np.ndarray:
        return array.cpu().numpy()

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, device=self.device)

    def nth_largest(self, rows: Array, n: int) -> Array:
        return rows.topk(n, dim=1).values[:, -1]

    def columns(self, rows: Array, indices: Array) -> Array:
        return rows[:, indices]


def choose_processor(device: str, threads: int) -> Processor:
    """CUDA only if it is asked for by name, so that the CPU needs no torch."""
    if not device.startswith("cuda"):
        return Processor(threads)
    from sv.methods.networks.hardware import choose_device
    from sv.methods.networks.settings import Hardware

    return TorchProcessor(choose_device(Hardware(device=device)))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
