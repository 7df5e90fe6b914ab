"""A manifest's rows as commands."""

import argparse
import difflib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...imaging.errors import InputError
from ...imaging.formats.tables import read_rows
from ..cli import build_parser
from ..options import NO_INPUT, PATH_LIST_OPTIONS, PATH_OPTIONS

COMMANDS = ("perfusion", "track")
REQUIRED = ("id", "command", "series")
SET_BY_COHORT = {"help", "out", "quiet", "cores"}
YES, NO = {"1", "yes", "y", "true", "x"}, {"0", "no", "n", "false"}
MAX_STUDIES = 20_000


@dataclass(frozen=True)
class Job:
    """One row. It has `options` if it can be run, and otherwise a `problem`."""

    id: str
    command: str
    folder: str
    options: argparse.Namespace | None = None
    problem: str | None = None


def read_manifest(path: Path, out: Path, seed: int) -> list[Job]:
    """Read the studies. A fault in the header or the ids stops the cohort; any other fails its row alone."""
    rows = read_rows(path)
    start = next((k for k, (_, cells) in enumerate(rows) if set(REQUIRED) <= set(map(_name, cells))), None)
    if start is None:
        raise InputError(f"{path}: needs a header with the columns id, command and series")
    header, body = [_name(cell) for cell in rows[start][1]], rows[start + 1 :]
    if not 0 < len(body) <= MAX_STUDIES:
        raise InputError(f"{path}: has {len(body):,} studies, but needs 1 to {MAX_STUDIES:,}")
    parser = build_parser()
    actions = [action for command in COMMANDS for action in parser.commands[command]._actions]
    known = {action.dest for action in actions} - SET_BY_COHORT | set(REQUIRED)
    flags = {action.dest for action in actions if action.nargs == 0}
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(f"{path}: has the column {name!r} twice")
        if name not in known:
            _refuse_misnamed_option(path, name, known, body[0][1][header.index(name) :][:1])
    jobs: dict[str, Job] = {}
    for line, cells in body:
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name in known and cell}
        name, command = row.pop("id", ""), row.pop("command", "").lower()
        folder = _folder(name)
        if not name or "\ufffd" in name:
            raise InputError(f"{path}: line {line} " + ("is not UTF-8 text" if name else "has no id"))
        if folder.casefold() in jobs:
            raise InputError(f"{path}: line {line} repeats the id {name!r}")
        try:
            if any(cell for k, cell in enumerate(cells) if k >= len(header) or not header[k]):
                raise InputError("a cell has no heading; put quotes around values that hold commas")
            words = _arguments(command, {"seed": str(seed)} | row, flags, path.resolve().parent)
            options = parser.parse_args([*words, f"--out={out / folder}", "--quiet", "--cores=1"])
            jobs[folder.casefold()] = Job(name, command, folder, options)
        except InputError as fault:
            jobs[folder.casefold()] = Job(name, command, folder, problem=f"line {line}: {fault}")
    return list(jobs.values())


def _name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.lower().lstrip("-"))


def _refuse_misnamed_option(path: Path, name: str, known: set[str], sample: list[str]) -> None:
    """A user's own columns are passed over, but one that was meant as an option must not be."""
    known = known - {
        "rest"
    }  # which a study's own columns, such as rest_heart_rate or result, resemble by chance
    alike = difflib.get_close_matches(name, known, cutoff=0.75)
    alike += sorted(option for option in known - {"id"} if f"_{option}_" in f"_{name}_")
    if alike or any(cell and os.path.isfile(path.parent / cell) for cell in sample):
        hint = f"did you mean {alike[0]}?" if alike else "it names a file that would go unused"
        raise InputError(f"{path}: the column {name!r} is no option of perfusion or track; {hint}")


def _folder(name: str) -> str:
    """The id itself where that is a safe folder name, and otherwise a likeness with a checksum."""
    if re.fullmatch(r"\w([\w .+-]{0,58}\w)?", name) and not name.lower().endswith(".csv"):
        return name
    likeness = re.sub(r"\W+", "_", name)[:40]
    return f"{likeness}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _arguments(command: str, row: dict[str, str], flags: set[str], home: Path) -> list[str]:
    if command not in COMMANDS:
        raise InputError(f"the command is {command!r}, but must be perfusion or track")
    if "series" not in row:
        raise InputError("the series is missing")

    def locate(path: str) -> str:
        return path if path == NO_INPUT else os.path.join(home, os.path.expanduser(path.replace("\\", "/")))

    def listed(name: str) -> list[str]:
        return [locate(item.strip()) for item in row.get(name, "").split(";") if item.strip()]

    words = [command, locate(row["series"]), *listed("more_series")]
    for name, value in row.items():
        option = f"--{name.replace('_', '-')}"
        if name in ("series", "more_series"):
            continue
        if name in PATH_LIST_OPTIONS:
            words += [f"{option}={item}" for item in listed(name)]
        elif name not in flags:
            words.append(f"{option}={locate(value) if name in PATH_OPTIONS else value}")
        elif value.lower() in YES:
            words.append(option)
        elif value.lower() not in NO:
            raise InputError(f"{name} is {value!r}, but must be yes or no")
    return words
