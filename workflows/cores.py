"""Other cores for a command's plain Python work, which threads could not share.

The processes are forked, so they start with their parent's imports and data. Spawned ones would spend longer on
imports than they save, and a Dask worker can have no children, so there the work is done in turn.
"""

import io
import multiprocessing
import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

from ..imaging.errors import InputError


@contextmanager
def beside[Result](work: Callable[[], Result], cores: int | None) -> Generator[Callable[[], Result]]:
    """Do `work` while the block runs, if a core is free for it. Yields the function that waits for its result."""
    if _usable(cores) == 1:
        yield work
        return
    here, there = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_send, args=(work, there))
    child.start()
    there.close()

    def wait() -> Result:
        try:
            result = here.recv()
        except (EOFError, OSError):
            return work()  # again, so that the caller gets the error itself
        if isinstance(result, InputError):
            raise result
        return result

    try:
        yield wait
    finally:
        child.kill()
        child.join()
        here.close()


def spread[Result](jobs: Sequence[Callable[[], Result]], cores: int | None) -> list[Result]:
    """The results of the `jobs`, which are dealt out to the cores. This process does the first."""

    def share(first: int) -> list[Result]:
        return [job() for job in jobs[first::count]]

    count = min(_usable(cores), len(jobs)) or 1
    with ExitStack() as children:
        waits = [children.enter_context(beside(partial(share, k), cores)) for k in range(1, count)]
        shares = [share(0), *(wait() for wait in waits)]
    return [shares[k % count][k // count] for k in range(len(jobs))]


def _usable(cores: int | None) -> int:
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), cores or sys.maxsize)


def _send(work: Callable[[], object], pipe: Connection) -> None:
    sys.stderr = io.StringIO()  # one progress bar is enough
    with suppress(BaseException):
        try:
            pipe.send(work())
        except InputError as fault:
            pipe.send(fault)
