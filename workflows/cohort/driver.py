"""`cardiobayes cohort`: a manifest's studies on Dask."""

import argparse
import logging
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from ...imaging.errors import InputError
from ..output import remove_abandoned
from ..signals import cleaned_up
from .fingerprint import fingerprint, finished_summary
from .manifest import Job, read_manifest
from .table import CohortTable
from .worker import run_study

if TYPE_CHECKING:
    from distributed import Client

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_S = 15


def run(options: argparse.Namespace) -> int:
    """Run what is not finished. The status is 1 if any study failed."""
    if options.scheduler and options.workers:
        raise InputError("--workers: sizes a local cluster, so it cannot go with --scheduler")
    out = options.out.resolve()
    jobs = read_manifest(options.manifest, out, options.seed)
    if out.is_file():
        raise InputError(f"{out}: is a file, but --out needs a folder")
    table = CohortTable(out, jobs)

    def say(message: str) -> None:
        if not options.quiet:
            print(message, flush=True)

    def fail(job: Job, message: str) -> None:
        table.fail(job, message)
        print(f"cardiobayes: {job.id}: {message}", file=sys.stderr, flush=True)

    waiting = []
    for job in jobs:
        try:
            if job.options is None:
                raise InputError(job.problem)
            job.options.fingerprint = fingerprint(job.options)
        except InputError as fault:
            fail(job, str(fault))
            continue
        if summary := finished_summary(job.options):
            table.finish(job, summary)
        else:
            waiting.append(job)
    out.mkdir(parents=True, exist_ok=True)
    table.write()
    say(f"{len(jobs)} studies: {len(table.with_status('done'))} already done, {len(waiting)} to run")

    def remove_unfinished() -> None:
        for home in (out, *(out / job.folder for job in waiting)):
            remove_abandoned(home)

    waiting.sort(key=lambda job: job.command == "track")  # short studies last, so that workers end together
    if waiting:
        workers = min(options.workers or _usable_cores(), len(waiting))
        with cleaned_up(remove_unfinished), connect(options.scheduler, workers) as client:
            for number, (job, problem) in enumerate(_results(client, waiting), 1):
                assert job.options is not None
                if problem is None and (summary := finished_summary(job.options)):
                    table.finish(job, summary)
                    say(f"[{number}/{len(waiting)}] {job.id}: done")
                else:
                    fail(job, problem or "its result is not in --out; workers must share this file system")
                table.write()
    failed = len(table.with_status("failed"))
    say(f"{len(jobs) - failed} done, {failed} failed: {options.out / table.path.name}")
    return int(failed > 0)


@contextmanager
def connect(scheduler: str | None, workers: int) -> Generator["Client"]:
    """A client of that scheduler, or of a new cluster that listens on this computer only."""
    from distributed import Client, LocalCluster

    # After an interrupt, Python's helper process frees the workers' locks, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    with ExitStack() as stack:
        address: Any = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # Dask cannot free a study's memory, so pausing its worker would hang
                # Ctrl-C reaches every process of the terminal; the driver alone should act on it.
                preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as fault:
            raise InputError(f"{scheduler}: no Dask scheduler answers there ({fault})") from fault
        yield stack.enter_context(client)


def _usable_cores() -> int:
    from dask.system import CPU_COUNT

    return CPU_COUNT


def _results(client: "Client", jobs: list[Job], last_try: bool = False) -> Iterator[tuple[Job, str | None]]:
    """Each job as it ends, with why it failed. Dask hands a dead worker's studies to the others."""
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    futures = {client.submit(run_study, job.options, pure=False): job for job in jobs}
    suspects = []
    for future in as_completed(futures, loop=client.loop):
        job = futures.pop(future)
        try:
            problem = future.result()
        except KilledWorker:
            if not last_try:
                suspects.append(job)
                continue
            problem = "its worker died on every attempt; it may have run out of memory"
        except FutureCancelledError as fault:
            raise ConnectionError("the scheduler was lost; run the same command again to go on") from fault
        except Exception as fault:
            problem = (
                f"the worker could not start it ({type(fault).__name__}); is cardiobayes installed there?"
            )
        yield job, problem
    # Dask also blames the studies that were queued behind the one that kills workers.
    for job in suspects:
        yield from _results(client, [job], last_try=True)
