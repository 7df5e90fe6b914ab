"""The exception that bad input raises."""

import warnings
from collections.abc import Generator
from contextlib import contextmanager


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the file and the cause."""


class SeveralSeries(InputError):
    """A DICOM folder holds more than one series that could be meant."""


class UnusableSlice(InputError):
    """One slice cannot be analysed, though others may be. `reason` is the cause without the file's name."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(self.args)


@contextmanager
def reading(name: object, kind: str) -> Generator[None]:
    """Turn whatever a file library raises on a damaged file into an `InputError`.

    The library's warnings are dropped, because they quote header values, which can identify a patient.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as fault:
        cause = getattr(fault, "strerror", None) or " ".join(str(fault).split())[:200]
        raise InputError(f"{name}: cannot be read as {kind} ({cause or type(fault).__name__})") from fault
