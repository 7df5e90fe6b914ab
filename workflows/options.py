"""The options that `perfusion` and `track` share. This module imports nothing heavy, for `--help`."""

import argparse
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from ..imaging.errors import InputError

#: Options that name an input. A cohort finds them from its manifest's folder and watches them for changes.
PATH_OPTIONS = ("series", "myocardium", "blood_pool", "aif", "times", "points", "stress", "rest")
#: Those that list several inputs, in which `NO_INPUT` holds the place of one that is left out.
PATH_LIST_OPTIONS, NO_INPUT = ("more_series", "more_myocardium"), "auto"


def inputs_of(options: argparse.Namespace) -> list[tuple[str, str]]:
    """Each input that was given, as its option's name and its path, with any choice after a colon."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    single = [(name, str(given[name])) for name in PATH_OPTIONS if name in given]
    listed = [(name, item) for name in PATH_LIST_OPTIONS for item in given.get(name, ()) if item != NO_INPUT]
    return single + listed


class Parser(argparse.ArgumentParser):
    """Reports a bad option as one line, like any other bad input."""

    commands: Mapping[str, argparse.ArgumentParser]

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the shared options. The command line calls this before a command's own `add_arguments`.

    They arrive as `series` and `times` (str), `out` (Path), `axes` (str), `slices` (list of int), `seed`
    and `cores` (int), `quiet` (bool: no progress bar), `insertion` and `right_ventricle` (lists of points)
    and `levels` (list of str). Those that were not given are None, but `seed` is 0.
    """
    add = parser.add_argument
    add(
        "series",
        metavar="SERIES",
        help="DICOM folder or zip[:NUMBER], NIfTI, Analyze, NRRD, FILE.mat[:NAME], NumPy or TIFF",
    )
    add_run_arguments(parser)
    add = parser.add_argument_group("reading").add_argument
    add("--times", metavar="CSV", help="measured frame times, in place of the header's")
    add("--axes", metavar="ORDER", help="a bare array's axes as stored, such as tyx or yxzt")
    add("--slices", metavar="N,N", type=whole_numbers, help="from 0 (default: all that have a mask)")
    add = parser.add_argument_group("AHA segments").add_argument
    add(
        "--insertion",
        metavar="X,Y",
        type=points,
        help="where the right ventricle joins the anterior wall, in pixels; X,Y,X,Y,... gives one per slice",
    )
    add(
        "--right-ventricle",
        metavar="X,Y",
        type=points,
        help="a point in the right ventricle, if neither image nor header shows the septum's side",
    )
    add("--levels", metavar="LEVEL,...", type=words, help="basal, mid or apical, for each slice")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, required=True, help="folder for the results")
    add(
        "--seed",
        metavar="N",
        type=whole_number,
        default=0,
        help="the same seed gives the same draws (default 0)",
    )
    add("--cores", metavar="N", type=count, help="most processor cores to use")
    add("--quiet", action="store_true", help="show no progress")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def number(text: str) -> float:
    """A finite number. A decimal comma is accepted, because manifests come from spreadsheets."""
    if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", text):
        raise argparse.ArgumentTypeError(f"the comma in {text!r} could mark decimals or thousands")
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def positive(text: str) -> float:
    if (value := number(text)) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return value


def words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text.lower())


def whole_numbers(text: str) -> list[int]:
    return [whole_number(word) for word in words(text)]


def points(text: str) -> list[tuple[float, float]]:
    values = [number(word) for word in words(text)]
    if not values or len(values) % 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not X,Y")
    return list(zip(values[::2], values[1::2], strict=True))
