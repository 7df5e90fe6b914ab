"""What a study's result depends on, so that a rerun redoes just what changed."""

import argparse
import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydicom.misc import is_dicom

from ...imaging.errors import InputError, reading
from ...imaging.formats.arrays import suffix_of
from ...imaging.formats.dicom_files import list_files
from ...imaging.formats.sidecar import sidecar_of
from ...imaging.formats.sources import split_source
from ..options import NO_INPUT, inputs_of
from ..output import read_summary


def fingerprint(options: argparse.Namespace) -> str:
    """A digest of the options, the inputs' contents and the version. Moving or touching files keeps it."""
    facts = {name: value for name, value in vars(options).items() if name != "out"}
    for name, _ in inputs_of(options):
        given = vars(options)[name]
        facts[name] = (
            [item if item == NO_INPUT else _contents(item) for item in given]
            if isinstance(given, list)
            else _contents(given)
        )
    text = json.dumps([version("cardiobayes"), facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def finished_summary(options: argparse.Namespace) -> dict[str, Any] | None:
    """The summary in `options.out`, if that result is whole and has `options.fingerprint`."""
    try:
        summary = read_summary(options.out)
    except InputError:
        return None
    whole = all((options.out / name).exists() for name in summary["files"])
    return summary if whole and summary.get("fingerprint") == options.fingerprint else None


def _contents(source: str) -> list[list[str]]:
    path, choices = split_source(source)
    with reading(path, "a file"):
        return [sorted(map(_digest, _files(path))), choices]


def _files(path: Path) -> list[Path]:
    if (files := list_files(path)) != [path]:
        return [file for file in files if is_dicom(file)]
    if suffix_of(path) in (".hdr", ".img", ".mhd", ".nhdr"):
        stem = Path(path.name.removesuffix(".gz")).stem
        return [file for file in path.parent.iterdir() if file.name.startswith(f"{stem}.") and file.is_file()]
    return [path, *filter(Path.is_file, [sidecar_of(path)] * (suffix_of(path) == ".nii"))]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
