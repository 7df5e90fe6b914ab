"""The `FILE:CHOICE` notation, which picks a variable, a label or a DICOM series."""

import os
from pathlib import Path
from typing import TypeGuard

import numpy as np

from ..errors import InputError

type Source = str | os.PathLike[str] | np.ndarray


def split_source(source: str | os.PathLike[str]) -> tuple[Path, list[str]]:
    """Split `masks.mat:labels:2` into the path and its choices. A colon in a real name stays in the path."""
    text, choices = os.fspath(source), []
    while not os.path.exists(text):
        text, colon, choice = text.rpartition(":")
        if not colon:
            raise InputError(f"{os.fspath(source) or 'an empty name'}: no such file or folder")
        choices.insert(0, choice)
    return Path(text), choices


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def name_of(source: object, role: str) -> str:
    """What a message calls an input: its path, or for an array its `role`."""
    return os.fspath(source) if is_path(source) else role
