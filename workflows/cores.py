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
def standing_by[Result](
    find: Callable[[], Callable[..., Result]], cores: int | None
) -> Generator[Callable[..., Callable[[], Result]]]:
    """Have another core `find` a function, by importing it say, while the block runs.

    Yields what starts that function with any arguments. That returns what waits for its result.
    """
    if _usable(cores) == 1:
        yield lambda *arguments: lambda: find()(*arguments)
        return
    here, there = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(find, there, here))
    child.start()
    there.close()

    def start(*arguments: object) -> Callable[[], Result]:
        with suppress(ConnectionError):
            here.send(arguments)
        return partial(wait, arguments)

    def wait(arguments: tuple) -> Result:
        try:
            result = here.recv()
        except (EOFError, OSError):
            return find()(*arguments)  # again, so that the caller gets the error itself
        if isinstance(result, InputError):
            raise result
        return result

    try:
        yield start
    finally:
        child.kill()
        child.join()
        here.close()


@contextmanager
def beside[Result](work: Callable[[], Result], cores: int | None) -> Generator[Callable[[], Result]]:
    """Do `work` while the block runs, if a core is free for it. Yields what waits for its result."""
    with standing_by(lambda: work, cores) as start:
        yield start()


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


def _serve(find: Callable[[], Callable], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    sys.stderr = io.StringIO()  # one progress bar is enough
    with suppress(BaseException):
        try:
            pipe.send(find()(*pipe.recv()))
        except InputError as fault:
            pipe.send(fault)
