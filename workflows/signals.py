"""Ctrl-C and SIGTERM end a command at once, with its processes and its unfinished files.

An exception cannot do that: PyMC swallows it and starts the next chain, and Python raises it only once a
compiled call has returned. So a thread hears of the signal, clears up and ends the process.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

INTERRUPTED, INTERRUPTED_STATUS = "interrupted; finished results are as they were", 130
SHOW_CURSOR = "\x1b[?25h\n"  # a progress bar hides it

_cleanups: list[Callable[[], None]] = []
_busy = threading.RLock()
_holders: list[int] = []


def stop_on_signals() -> None:
    """Call this once, from the main thread of a process that runs one command."""
    import psutil  # now, because the parked main thread could be holding an import's lock

    heard, told = socket.socketpair()
    orphaned, lifeline = socket.socketpair()
    told.setblocking(False)

    def stop() -> None:
        heard.recv(1)
        _busy.acquire()
        try:
            children = psutil.Process().children(recursive=True)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.terminate()
            psutil.wait_procs(children, timeout=0.3)
            for cleanup in reversed(_cleanups):
                cleanup()
            os.write(2, f"{SHOW_CURSOR * os.isatty(2)}cardiobayes: {INTERRUPTED}\n".encode())
        finally:
            os._exit(INTERRUPTED_STATUS)

    def wait_for_the_end(*_: object) -> None:
        # Parked, the main thread can start nothing new, and cannot report its children's deaths as errors.
        if threading.get_ident() not in _holders:
            time.sleep(60)

    def end_with_parent() -> None:
        orphaned.recv(1)  # returns once the parent's end is closed, even by SIGKILL
        os._exit(1)

    def in_child() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of the terminal
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        lifeline.close()
        threading.Thread(target=end_with_parent, daemon=True).start()

    threading.Thread(target=stop, daemon=True).start()
    signal.set_wakeup_fd(told.detach())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, wait_for_the_end)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


@contextmanager
def cleaned_up(cleanup: Callable[[], None]) -> Generator[None]:
    """Call `cleanup` when the block ends, however it does: also if a signal stops the command."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        cleanup()
        _cleanups.remove(cleanup)


@contextmanager
def uninterrupted() -> Generator[None]:
    """Hold a signal back until this short block is done."""
    _holders.append(threading.get_ident())
    try:
        with _busy:
            yield
    finally:
        _holders.remove(threading.get_ident())
