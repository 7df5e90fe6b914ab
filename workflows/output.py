"""Result folders, which appear whole or not at all, and the files that every command writes."""

import argparse
import errno
import json
import math
import os
import platform
import re
import shutil
import tempfile
import zlib
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..imaging.errors import InputError, reading
from ..inference.version import FORMAT_VERSION
from .options import inputs_of
from .signals import cleaned_up, uninterrupted

if TYPE_CHECKING:
    import pandas as pd

SUMMARY = "summary.json"
PACKAGES = (
    "cardiobayes",
    "pymc",
    "pytensor",
    "arviz",
    "numba",
    "numpy",
    "scipy",
    "xarray",
    "nibabel",
    "pydicom",
)
RESULT_NAMES = re.compile(
    r"summary\.json|report\.html|(segments|strain|points|reserve|territories)\.csv|(posterior|tracks)\.nc"
    r"|(mbf|ktrans|lesion_probability)(_lower|_upper)?(_slice\d+)?\.nii\.gz"
)
UNFINISHED = f".unfinished-{zlib.crc32(platform.node().encode()):x}-"


@contextmanager
def output_folder(out: str | os.PathLike[str]) -> Generator[Path]:
    """Yield a hidden folder to write into, and publish its files in `out` if the block succeeds.

    Enter it before the slow work, so that an unusable `out` is refused at once, and call `write_summary`
    inside it. On any error or interrupt `out` stays as it was. An earlier result is replaced, and files
    that are no part of one are never touched.
    """
    out = Path(out).resolve()
    _check_replaceable(out)
    home = out if out.exists() else out.parent
    try:
        home.mkdir(parents=True, exist_ok=True)
        remove_abandoned(home)
        private = Path(tempfile.mkdtemp(prefix=f"{UNFINISHED}{os.getpid()}-", dir=home))
    except OSError as fault:
        raise InputError(f"{out}: cannot be written ({fault.strerror})") from fault
    with cleaned_up(partial(shutil.rmtree, private, ignore_errors=True)):
        (staged := private / "new").mkdir()
        try:
            yield staged
            summary = json.loads((staged / SUMMARY).read_text(encoding="utf-8"))
            summary["files"] = sorted(path.name for path in staged.iterdir())
            (staged / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
            _require_same_command(out, summary["command"])
            _publish(staged, out)
        except OSError as fault:
            if fault.errno not in (errno.EFBIG, errno.ENOSPC, errno.EDQUOT):
                raise
            name = _unwritten(fault, staged, out)
            raise InputError(f"{name}: cannot be written ({os.strerror(fault.errno)})") from fault


def _unwritten(fault: OSError, staged: Path, out: Path) -> str:
    """A failed write seldom knows its file. It is the result that grew largest, or else Numba's or PyTensor's."""
    path = fault.filename or max(staged.iterdir(), key=lambda path: path.stat().st_size, default=None)
    return str(path or "the cache of compiled code").replace(str(staged), str(out))


def require_own_folder(options: argparse.Namespace) -> None:
    """Refuse an `--out` where this run would replace another command's result, or one of its own inputs."""
    replaced = {
        (options.out / name).resolve() for name in _require_same_command(options.out, options.command)
    }
    for _, source in inputs_of(options):
        if {Path(source).resolve(), Path(source.rpartition(":")[0]).resolve()} & replaced:
            raise InputError(f"{source}: is an input, but this run would replace it; choose another --out")


def _require_same_command(out: Path, command: str) -> list[str]:
    """The files of the earlier result in `out`, if there is one."""
    try:
        earlier = read_summary(out)
    except InputError:
        return []
    if earlier.get("command") != command:
        raise InputError(
            f"{out}: holds a result of cardiobayes {earlier.get('command')}, which would be lost; choose "
            "another --out"
        )
    return earlier["files"]


def write_summary(folder: Path, options: argparse.Namespace, **facts: Any) -> dict[str, Any]:
    """Write `summary.json`, and return what it holds.

    `facts` are added to the format version, command, settings, seed and package versions. NumPy values
    become plain ones, and NaN becomes null. Give `sampling_s`, `priors` and `step_plan`. Of the top-level
    facts, a cohort's table shows `finding` (a sentence), `converged` and every number.
    """
    hidden = ("command", "out", "seed", "quiet", "cores", "fingerprint")
    settings = {name: value for name, value in vars(options).items() if name not in hidden}
    # Files and their folders are often named after the patient.
    settings |= {name: "given" for name, _ in inputs_of(options)}
    summary = {
        "format_version": FORMAT_VERSION,
        "command": options.command,
        **facts,
        "settings": settings,
        "seed": getattr(options, "seed", None),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }
    if fingerprint := getattr(options, "fingerprint", None):
        summary["fingerprint"] = fingerprint
    summary = _plain(summary)
    (folder / SUMMARY).write_text(json.dumps(summary), encoding="utf-8")
    return summary


def read_summary(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The summary of a finished result."""
    path = Path(folder, SUMMARY)
    with reading(path, "the summary of a finished run"):
        summary = json.loads(path.read_text(encoding="utf-8"))
        if summary["format_version"] != FORMAT_VERSION or not isinstance(summary["files"], list):
            raise InputError(f"{path}: is not in format {FORMAT_VERSION}, which this version reads")
    return summary


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write a table without its index. Text that a spreadsheet would run as a formula stays text."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell

    text = {name: table[name].map(as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
    replace_file(path, table.assign(**text).to_csv(index=False, float_format="%.7g", lineterminator="\n"))


def replace_file(path: Path, text: str) -> None:
    """Write a file so that a reader, or a crash, finds either the old text or the new."""
    draft = path.with_name(f"{UNFINISHED}{os.getpid()}-{path.name}")
    try:
        with uninterrupted(), cleaned_up(partial(draft.unlink, missing_ok=True)):
            draft.write_text(text, encoding="utf-8", newline="")
            draft.replace(path)
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, str(path)) from fault


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _check_replaceable(out: Path, names: frozenset[str] = frozenset()) -> list[str]:
    """The files of an earlier result in `out`. Anyone else's file in the way is an error."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise InputError(f"{out}: is a file, but --out needs a folder")
    earlier = []
    with suppress(InputError):
        earlier = read_summary(out)["files"]
    present = [path.name for path in out.iterdir()]
    for name in present:
        if (name in names or RESULT_NAMES.fullmatch(name)) and name not in earlier:
            raise InputError(
                f"{out / name}: is no part of an earlier result and could be lost; choose another --out"
            )
    return [name for name in present if name in earlier]


def _publish(staged: Path, out: Path) -> None:
    new = sorted((path.name for path in staged.iterdir()), key=lambda name: name == SUMMARY)
    for name in new:
        with (staged / name).open("rb+") as file:
            os.fsync(file.fileno())
    with uninterrupted():
        _move_in(staged, out, new)


def _move_in(staged: Path, out: Path, new: list[str]) -> None:
    if not out.exists():
        staged.rename(out)
        return
    # The summary marks a result as finished, so it is the first to leave and the last to arrive.
    old = sorted(_check_replaceable(out, frozenset(new)), key=lambda name: name != SUMMARY)
    retired = Path(tempfile.mkdtemp(prefix=".replaced-", dir=out))
    moves = [(out / name, retired / name) for name in old] + [(staged / name, out / name) for name in new]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.rename(source)
        retired.rmdir()
        raise
    shutil.rmtree(retired)


def remove_abandoned(home: Path) -> None:
    """Clear away what killed runs on this computer left behind."""
    for path in home.glob(f"{UNFINISHED}*"):
        import psutil

        owner = path.name.removeprefix(UNFINISHED).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
