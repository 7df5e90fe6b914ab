"""Chains of PyMC steps that can be asked for more draws, and that stop at once when they are told to.

`pm.sample` would tune again for each extension, and takes Ctrl-C to mean "start the next chain".
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import numpy as np
from joblib import wrap_non_picklable_objects
from threadpoolctl import threadpool_limits

MESSAGE_SECONDS = 0.1  # a process reports this often, which is enough for a progress bar

type Point = dict[str, np.ndarray]


@dataclass(frozen=True)
class Leg:
    """A stretch of every chain. A tuning one starts the step afresh, from where the chain is. An extra one
    prolongs a run that has not converged."""

    draws: int
    sweeps: int  # per draw
    is_tuning: bool = False
    is_extra: bool = False


@dataclass(frozen=True)
class Draw:
    chain: int
    values: bytes  # what the trace stores
    stats: list[dict[str, Any]]
    point: Point | None


type Run = Callable[[Leg], Iterator[Draw]]


@dataclass
class Chain:
    """One chain's own step, generator and point. `record` turns a point into what the trace stores."""

    number: int
    step: Any
    rng: np.random.Generator
    point: Point
    record: Callable[[Point], bytes]
    reports_points: bool

    def run(self, leg: Leg) -> Iterator[Draw]:
        if leg.is_tuning:
            self.step.setup_chain(self.rng, leg.draws * leg.sweeps, 0)
            self.step.tune = leg.draws > 0
            if hasattr(self.step, "reset_tuning"):
                self.step.reset_tuning()
        for step in getattr(self.step, "methods", [self.step]):
            if leg.is_extra and hasattr(step, "prolong"):
                step.prolong()
        for _ in range(leg.draws):
            for _ in range(leg.sweeps - 1):
                self.point = self.step.step(self.point)[0]
            self.point, stats = self.step.step(self.point)
            yield Draw(
                self.number, self.record(self.point), stats, self.point if self.reports_points else None
            )
        if leg.is_tuning:
            self.step.stop_tuning()


@contextmanager
def running(chains: Sequence[Chain], cores: int, context: Any) -> Generator[Run]:
    """Yields a function that runs every chain for one more leg. No process outlives the block."""
    if cores == 1:
        yield partial(_in_turn, chains)
        return
    processes, pipes = [], []
    try:
        for core in range(cores):
            here, there = context.Pipe()
            # A forked process inherits its chains. A spawned one needs cloudpickle, for a prior's lambda.
            serve = wrap_non_picklable_objects(partial(_serve, chains[core::cores]), keep_wrapper=False)
            (process := context.Process(target=serve, args=(there,), daemon=True)).start()
            processes.append(process)
            pipes.append(here)
            there.close()
        yield partial(_at_once, pipes)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
        for pipe in pipes:
            pipe.close()


def _in_turn(chains: Sequence[Chain], leg: Leg) -> Iterator[Draw]:
    for chain in chains:
        yield from chain.run(leg)


def _at_once(pipes: list[Any], leg: Leg) -> Iterator[Draw]:
    busy = list(pipes)
    try:
        for pipe in pipes:
            pipe.send(leg)
        while busy:
            pipe: Any = wait(busy)[0]
            message = pipe.recv()
            if isinstance(message, Exception):
                raise message
            if message is None:
                busy.remove(pipe)
            else:
                yield from message
    except (EOFError, ConnectionError):
        raise ChildProcessError("A chain's process was killed, perhaps for lack of memory") from None


def _serve(chains: Sequence[Chain], pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threadpool_limits(1)
    try:
        while True:
            draws, sent = [], time.monotonic()
            for draw in _in_turn(chains, pipe.recv()):
                draws.append(draw)
                if time.monotonic() - sent > MESSAGE_SECONDS:
                    pipe.send(draws)
                    draws, sent = [], time.monotonic()
            pipe.send(draws)
            pipe.send(None)
    except (EOFError, ConnectionError):
        return
    except Exception as error:
        pipe.send(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
