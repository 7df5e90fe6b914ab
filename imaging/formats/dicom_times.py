"""The order and the times of a DICOM series' frames."""

import numpy as np

from ..errors import InputError
from .dicom_frames import CLOCK_TAGS, COUNTER_TAGS, DAY, Frame

# A cine's frames all belong to one heartbeat, so only the trigger delay can time them.
HEARTBEAT_S = 2.5
# These order the frames, but say when an image was reconstructed, or how fast to play it.
NOMINAL_CLOCKS = ("ContentTime", "FrameTime")


def stamps_of(frames: list[Frame], name: str) -> np.ndarray | None:
    """The readings of a clock or a counter, unless some are missing or repeat."""
    stamps = np.array([frame.clocks.get(name, frame.counters.get(name, np.nan)) for frame in frames])
    return stamps if np.isfinite(stamps).all() and len(np.unique(stamps)) == len(stamps) else None


def find_times(source: str, slices: list[list[Frame]], cine: bool) -> tuple[list[np.ndarray] | None, bool]:
    """Each image's time, from the first clock that tells all frames apart, and whether it is a measurement."""
    for clock in CLOCK_TAGS:
        found = [stamps for frames in slices if (stamps := stamps_of(frames, clock)) is not None]
        if len(found) < len(slices) or (cine and clock == "ContentTime"):
            continue
        if np.ptp(np.concatenate(found)) > DAY / 2:  # the scan passed midnight
            found = [np.where(stamps < DAY / 2, stamps + DAY, stamps) for stamps in found]
        # A perfusion scan's trigger delay can jitter from beat to beat, and is then no clock.
        if cine or max(map(np.ptp, found)) > HEARTBEAT_S:
            measured = clock not in NOMINAL_CLOCKS
            for stamps in found if measured else ():
                _require_one_image_per_step(source, np.diff(np.sort(stamps)))
            start = min(stamps.min() for stamps in found)
            return [np.round(stamps - (stamps.min() if cine else start), 6) for stamps in found], measured
    return None, False


def _require_one_image_per_step(source: str, steps: np.ndarray) -> None:
    """Images that no known tag sets apart still show in the clock, as bursts with pauses between them."""
    pauses = steps > 4 * np.percentile(steps, 40) if len(steps) else steps > 0
    if pauses.sum() > max(0.1 * len(steps), 2) and not (pauses[1:] & pauses[:-1]).any():
        raise InputError(
            f"{source}: has several images of a slice at each time point, and no standard tag says how they "
            "differ; export one of them as a series of its own"
        )


def order_without_clock(source: str, frames: list[Frame], images: np.ndarray) -> np.ndarray:
    """The order of one slice's (x, y, frame) `images`, by the first counter that tells them apart."""
    for name in ("TemporalPositionIndex", "TemporalPositionIdentifier"):
        if (ranks := stamps_of(frames, name)) is not None:
            return np.argsort(ranks)
    if len({frame.file for frame in frames}) == 1:
        return np.arange(len(frames))
    # Archives and anonymisers renumber files, so the images must bear these out.
    for name in ("ContentTime", *COUNTER_TAGS):
        if (ranks := stamps_of(frames, name)) is not None and _changes_gradually(
            images[..., np.argsort(ranks)]
        ):
            return np.argsort(ranks)
    raise InputError(
        f"{source}: the frames of a slice cannot be put in order, because {no_clock(frames)}, and neither "
        "AcquisitionNumber nor InstanceNumber follows the images"
    )


def no_clock(frames: list[Frame]) -> str:
    """Why these frames have no times."""
    keywords = [keyword for keywords in CLOCK_TAGS.values() for keyword in keywords]
    if malformed := [keyword for keyword in keywords if any(keyword in frame.malformed for frame in frames)]:
        return f"{malformed[0]} is malformed"
    return "neither TriggerTime nor AcquisitionTime increases from each to the next"


def _changes_gradually(images: np.ndarray) -> bool:
    """Von Neumann's test on the main way that the images vary: the ratio is about 2 in a random order."""
    curves = images.reshape(-1, images.shape[2]).astype(float)
    curves -= curves.mean(axis=1, keepdims=True)
    course = np.linalg.eigh(curves.T @ curves)[1][:, -1]
    return bool((np.diff(course) ** 2).sum() < 1)
