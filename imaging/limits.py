"""Size limits. Each is checked on a header, before the data are read."""

import math
from collections.abc import Sequence
from pathlib import Path

from .errors import InputError

MAX_AXIS = 4096
MAX_SAMPLES = 500_000_000
MAX_MASK_SAMPLES = 100_000_000
MAX_FILES = 100_000
MAX_ZIPPED_BYTES = 2_000_000_000
MAX_TEXT_BYTES = 20_000_000
MAX_WALL_PIXELS = 50_000


def check_shape(name: object, shape: Sequence[int], most: int = MAX_SAMPLES) -> None:
    """Refuse an image that is empty, has too long an axis or holds too many values."""
    if not shape or min(shape) < 1:
        raise InputError(f"{name}: holds no image")
    if max(shape) > MAX_AXIS or math.prod(map(int, shape)) > most:
        raise InputError(
            f"{name}: {describe_shape(shape)} is past the limit of {MAX_AXIS:,} along an axis "
            f"and {most:,} values in all"
        )


def check_text_size(path: Path) -> None:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: is past the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file")


def describe_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
