"""The JSON file that dcm2niix and other BIDS converters write beside a NIfTI image."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, reading
from ..limits import check_text_size

TIME_KEYS = ("FrameTimesStart", "VolumeTiming")  # seconds, by the BIDS specification


def sidecar_of(image: Path) -> Path:
    usual = image.with_name(re.sub(r"(?i)\.gz$", "", image.name)).with_suffix(".json")
    return usual if usual.exists() else usual.with_suffix(".JSON")


def read_sidecar(image: Path) -> dict[str, Any]:
    """Its entries, or none if the image has no sidecar."""
    if not (path := sidecar_of(image)).is_file():
        return {}
    with reading(path, "a JSON sidecar"):
        check_text_size(path)
        entries = json.loads(path.read_bytes())
    return entries if isinstance(entries, dict) else {}


def sidecar_times(image: Path, sidecar: dict[str, Any], frames: int) -> np.ndarray | None:
    """Seconds from the first frame, if it lists a different time for each of the image's frames."""
    for key in filter(sidecar.get, TIME_KEYS):
        with reading(f"{sidecar_of(image)}: {key}", "a list of seconds"):
            times = np.array(sidecar[key], float).ravel()
        if not np.isfinite(times).all():
            raise InputError(f"{sidecar_of(image)}: {key} lacks the time of a frame")
        if len(times) == len(np.unique(times)) == frames:
            return times - times.min()
    return None
