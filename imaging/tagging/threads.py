"""The threads of a run, for work that frees the interpreter's lock: compiled kernels and large products."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def threads(count: int) -> Generator[None]:
    """Within this block, `at_once` uses `count` threads, of which the caller's is one."""
    with ThreadPoolExecutor(max(count - 1, 1)) as pool:
        token = _pool.set((pool, count - 1))
        try:
            yield
        finally:
            _pool.reset(token)


def at_once[Result](work: Callable[..., Result], *arguments: Iterable) -> list[Result]:
    """As `map`, with each thread taking the next item when it is free."""
    waiting, results = iter(list(enumerate(zip(*arguments, strict=True)))), {}

    def serve() -> None:
        for number, items in waiting:
            results[number] = work(*items)

    pool, helpers = _pool.get() or (None, 0)
    others = [pool.submit(serve) for _ in range(helpers) if pool]
    serve()
    for other in others:
        if not other.cancel():
            other.result()
    return [results[number] for number in sorted(results)]


def in_parts(work: Callable[[np.ndarray], tuple], rows: np.ndarray, size: int) -> list[np.ndarray]:
    """The arrays that `work` returns for all the `rows`, of which it gets at least `size` at a time."""
    parts = at_once(work, np.array_split(rows, max(len(rows) // size, 1)))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]
