"""The JSON file that dcm2niix and other BIDS converters write beside a NIfTI image."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import reading
from ..limits import check_text_size

TIME_KEYS = ("FrameTimesStart", "VolumeTiming")  # seconds, by the BIDS specification


def sidecar_of(image: Path) -> Path:
    return image.with_name(image.name.removesuffix(".gz")).with_suffix(".json")


def read_sidecar(image: Path) -> dict[str, Any]:
    """Its entries, or none if the image has no sidecar."""
    if not (path := sidecar_of(image)).is_file():
        return {}
    with reading(path, "a JSON sidecar"):
        check_text_size(path)
        entries = json.loads(path.read_bytes())
    return entries if isinstance(entries, dict) else {}


def sidecar_times(sidecar: dict[str, Any], frames: int) -> np.ndarray | None:
    """Seconds from the first frame, if it lists a different time for each of the image's frames."""
    for key in TIME_KEYS:
        listed = sidecar.get(key)
        if isinstance(listed, list) and all(isinstance(time, int | float) for time in listed):
            times = np.array(listed, float)
            if len(times) == len(np.unique(times)) == frames and np.isfinite(times).all():
                return times - times.min()
    return None
