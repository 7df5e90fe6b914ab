"""Frame times in seconds, from a table, an array or a frame interval."""

import os
import re
from collections.abc import Sequence
from typing import TypeGuard, cast

import numpy as np

from .errors import InputError, reading
from .formats.arrays import READERS, read_array, suffix_of
from .formats.sources import Source, is_path, name_of, split_source
from .formats.tables import Column, read_columns

type Times = Source | Sequence[float] | float

TIME_HEADING = (
    r"(.*[\W_])?((trigger|acquisition|frame)?times?(stamps?)?|t|seconds|zeit|temps|tempo)([\W_].*)?"
)
COUNTS = {"index", "idx", "number", "no", "nr", "point", "step", "frame", "phase", "id"}
MOST_SLICES = 8  # of a perfusion scan; a cine's frames are more milliseconds apart than this
UNITS = {r"ms|msecs?|milliseconds?": 1e-3, r"min|mins|minutes?": 60.0, r"s|secs?|seconds?": 1.0}


def read_times(times: Times, frames: int, usual_step: tuple[float, float]) -> np.ndarray:
    """Seconds from a CSV file, an array, or one number, which is the interval between `frames` frames."""
    if isinstance(times, int | float | np.number):
        return to_seconds("the frame interval", Column("", np.arange(frames) * float(times)), usual_step)
    column = read_vector(cast(Source, times), "the frame times", TIME_HEADING)
    return to_seconds(name_of(times, "the frame times"), column, usual_step)


def is_table(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    return is_path(source) and suffix_of(split_source(source)[0]) not in READERS


def read_vector(source: Source, role: str, heading: str) -> Column:
    """One list of numbers, from a column of a table or from an array in memory or in a file."""
    if is_table(source):
        return read_columns(source, heading)[0]
    stored = read_array(source, role)
    with reading(stored.name, "a list of numbers"):
        values = stored.values.astype(float).reshape(max(stored.values.shape))
    if not np.isfinite(values).all():
        raise InputError(f"{stored.name}: holds NaN or infinite values")
    return Column("", values)


def to_seconds(name: object, column: Column, usual_step: tuple[float, float]) -> np.ndarray:
    """Convert by the heading's unit. Without one, only seconds or milliseconds can give a usual step."""
    steps = np.diff(column.values)
    if not len(steps):
        raise InputError(f"{name}: holds a single time")
    if not (steps > 0).all():
        k = int(np.argmin(steps > 0))
        before, after = column.values[k : k + 2]
        raise InputError(
            f"{name}: times must increase, but frame {k} is at {before:g} and the next at {after:g}"
        )
    words = re.findall(r"[a-z]+", column.heading.lower())
    stated = [scale for unit, scale in UNITS.items() if any(re.fullmatch(unit, word) for word in words)]
    step, (least, most) = float(np.median(steps)), usual_step
    if not stated and _counts_frames(column, words, step):
        raise InputError(f"{name}: the column {column.heading!r} counts frames; times are needed, as time_s")
    for scale in stated[:1] or (1.0, 1e-3):
        if least <= step * scale <= most:
            return column.values * scale
    raise InputError(
        f"{name}: times are {step:g} apart, but frames of such a scan are {least:g} to {most:g} s apart; "
        "check the unit, which a heading can give as time_s, time_ms or time_min"
    )


def _counts_frames(column: Column, words: list[str], step: float) -> bool:
    """Small whole steps under a heading that does not plainly say time. Slices can share one count."""
    says_time = re.fullmatch(TIME_HEADING, column.heading, re.IGNORECASE) and not COUNTS & set(words)
    whole = (column.values == np.round(column.values)).all()
    return bool(column.heading and not says_time and whole and step <= MOST_SLICES)
