"""A DICOM folder or file as slices in time order."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom.pixels import iter_pixels  # pyright: ignore[reportPrivateImportUsage]

from ..errors import InputError, reading
from ..geometry import Geometry, slice_affine, stack_affine
from ..limits import check_shape, describe_shape
from ..scan import Scan
from .dicom_frames import DAY, Frame, read_frames

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SAME_PLACE_MM = 1.0
# A cine's frames all belong to one heartbeat, so only the trigger delay can time them.
HEARTBEAT_S = 2.5
CLOCKS = ("TriggerTime", "AcquisitionDateTime", "AcquisitionTime", "FrameTime")


@dataclass(frozen=True, eq=False)
class Stack:
    """The images of one series that share a matrix size, slice by slice."""

    label: str
    slices: list[list[Frame]]

    @property
    def first(self) -> Frame:
        return self.slices[0][0]

    @property
    def length(self) -> int:
        return max(map(len, self.slices))

    def __str__(self) -> str:
        facts = [describe_shape(self.first.shape), f"{len(self.slices)} slices", f"{self.length} frames"]
        return f"{self.label} ({', '.join([*facts, *self.first.words])})".replace(" 1 slices", " 1 slice")


def read_dicom(path: Path, choices: list[str], cine: bool = False) -> list[Scan]:
    """Read the one dynamic series below `path`, or those that `choices` lists by series number."""
    stacks = _stacks(read_frames(path))
    if not stacks:
        known = "" if path.is_dir() else ", nor a NIfTI, Analyze, MATLAB, NumPy or TIFF file"
        raise InputError(f"{path}: holds no DICOM image{known}")
    chosen = _choose(path, stacks, choices)
    slices = _by_place([frame for stack in chosen for frames in stack.slices for frame in frames])
    check_shape(path, (*chosen[0].first.shape, len(slices), max(map(len, slices))))
    partners = [stack for stack in stacks if _is_input_function(stack, chosen[0]) and not cine]
    # Of a dual-echo input function, the first echo has lost least to T2*.
    partner = min(partners, key=lambda stack: (stack.first.echo, stack.first.number), default=None)
    scans = _load(str(path), slices + (partner.slices if partner else []), cine)
    blood = scans.pop() if partner else None
    places = [replace(scan.geometry, index=index, count=len(scans)) for index, scan in enumerate(scans)]
    if (regular := stack_affine(places)) is not None:  # then the third axis spans the gap between slices
        places = [replace(place, affine=slice_affine(regular, place.index)) for place in places]
    return [
        replace(scan, input_function=blood, geometry=place) for scan, place in zip(scans, places, strict=True)
    ]


def _stacks(frames: list[Frame]) -> list[Stack]:
    groups: dict[tuple, list[Frame]] = defaultdict(list)
    for frame in frames:
        groups[frame.number, frame.series, frame.shape, frame.echo].append(frame)
    shared, seen, stacks = Counter(key[0] for key in groups), Counter(), []
    for key in sorted(groups):
        number = key[0]
        seen[number] += 1
        label = f"{number}.{seen[number]}" if shared[number] > 1 else str(number)
        stacks.append(Stack(label, _by_place(groups[key])))
    return stacks


def _by_place(frames: list[Frame]) -> list[list[Frame]]:
    """Group images into slices, ordered along the first one's normal."""
    slices: list[list[Frame]] = []
    for frame in frames:
        for members in slices:
            if _same_place(frame, members[0]):
                members.append(frame)
                break
        else:
            slices.append([frame])
    directions = frames[0].directions

    def height(members: list[Frame]) -> float:
        if directions is None or members[0].position is None:
            return members[0].location or 0.0
        return float(np.cross(*directions) @ members[0].position)

    return sorted(slices, key=height)


def _same_place(one: Frame, other: Frame) -> bool:
    if one.position is None or other.position is None or one.directions is None or other.directions is None:
        return one.location == other.location
    near = np.abs(one.position - other.position).max() < SAME_PLACE_MM
    return bool(near and np.abs(one.directions - other.directions).max() < 0.01)


def _choose(path: Path, stacks: list[Stack], choices: list[str]) -> list[Stack]:
    def without_input_functions(candidates: list[Stack]) -> list[Stack]:
        return [one for one in candidates if not any(_is_input_function(one, other) for other in candidates)]

    menu = f"write {path.name or path}:NUMBER with one of: {'; '.join(map(str, stacks[:30]))}"
    if not choices:
        dynamic = without_input_functions([stack for stack in stacks if stack.length > 1] or stacks)
        if len(dynamic) > 1:
            raise InputError(f"{path}: holds {len(stacks)} series; {menu}")
        return dynamic
    chosen = []
    for label in dict.fromkeys(choices[0].split(",")):
        found = without_input_functions([s for s in stacks if label in (s.label, str(s.first.number))])
        if len(found) != 1:
            raise InputError(f"{path}: has {len(found) or 'no'} series numbered {label}; {menu}")
        chosen += found
    if len({stack.first.shape for stack in chosen}) > 1:
        raise InputError(f"{path}: series {choices[0]} differ in image size")
    return chosen


def _is_input_function(stack: Stack, main: Stack) -> bool:
    """Whether `stack` is one coarse slice that was acquired during `main`, as in a dual sequence."""
    coarse = max(stack.first.shape) * 1.3 <= max(main.first.shape)
    if not coarse or len(stack.slices) > 1 or not 0.8 <= stack.length / main.length <= 1.25:
        return False
    for clock in ("AcquisitionDateTime", "AcquisitionTime"):
        stamps = [[f.clocks[clock] for f in s.slices[0] if clock in f.clocks] for s in (stack, main)]
        if all(stamps):
            gaps = np.abs(np.subtract.outer(*stamps))
            return bool(np.minimum(gaps, DAY - gaps).min() < 5)
    return stack.first.series == main.first.series or "aif" in stack.first.words


def _stamps(frames: list[Frame], clock: str) -> np.ndarray | None:
    """A clock's readings, unless some are missing or repeat."""
    stamps = np.array([frame.clocks.get(clock, np.nan) for frame in frames])
    return stamps if np.isfinite(stamps).all() and len(np.unique(stamps)) == len(stamps) else None


def _times(slices: list[list[Frame]], cine: bool) -> list[np.ndarray] | None:
    """Each image's time, from the first clock that tells all frames of every slice apart."""
    for clock in CLOCKS:
        found = [stamps for frames in slices if (stamps := _stamps(frames, clock)) is not None]
        if len(found) < len(slices):
            continue
        if np.ptp(np.concatenate(found)) > DAY / 2:  # the scan passed midnight
            found = [np.where(stamps < DAY / 2, stamps + DAY, stamps) for stamps in found]
        # A perfusion scan's trigger delay can jitter from beat to beat, and is then no clock.
        if cine or max(map(np.ptp, found)) > HEARTBEAT_S:
            start = min(stamps.min() for stamps in found)
            return [np.round(stamps - (stamps.min() if cine else start), 6) for stamps in found]
    return None


def _order_without_clock(source: str, frames: list[Frame]) -> np.ndarray:
    ranks = [frame.rank for frame in frames]
    if None not in ranks and len(set(ranks)) == len(ranks):
        return np.argsort(np.array(ranks))
    if len({frame.path for frame in frames}) == 1:
        return np.arange(len(frames))
    raise InputError(
        f"{source}: the frames of a slice cannot be put in order, because neither TriggerTime nor "
        "AcquisitionTime increases from each to the next"
    )


def _load(source: str, slices: list[list[Frame]], cine: bool) -> list[Scan]:
    times = _times(slices, cine)
    orders = [np.argsort(t) for t in times] if times else [_order_without_clock(source, s) for s in slices]
    slices = [[frames[k] for k in order] for frames, order in zip(slices, orders, strict=True)]
    images = [np.empty((*frames[0].shape, len(frames)), np.float32, order="F") for frames in slices]
    by_file: dict[Path, dict[int, tuple[Frame, np.ndarray]]] = defaultdict(dict)
    for frames, stack in zip(slices, images, strict=True):
        for position, frame in enumerate(frames):
            by_file[frame.path][frame.index] = frame, stack[:, :, position]
    for path, wanted in by_file.items():
        with reading(path, "DICOM"):
            indices = sorted(wanted)
            for index, pixels in zip(indices, iter_pixels(path, indices=indices), strict=True):
                frame, target = wanted[index]
                target[...] = pixels.T * frame.slope + frame.intercept
    return [
        _scan(source, frames, stack, np.sort(times[k]) if times else None)
        for k, (frames, stack) in enumerate(zip(slices, images, strict=True))
    ]


def _scan(source: str, frames: list[Frame], images: np.ndarray, times: np.ndarray | None) -> Scan:
    last = frames[-1]
    affine = None
    if last.position is not None and last.directions is not None and last.pixel_size is not None:
        affine = np.eye(4)
        affine[:3, :2] = last.directions.T * last.pixel_size
        affine[:3, 2] = np.cross(*last.directions) * last.thickness
        affine[:3, 3] = last.position
        affine = LPS_TO_RAS @ affine
    leading = next(k for k, frame in enumerate(frames) if frame.preparation == last.preparation)
    uniform_after = all(frame.preparation == last.preparation for frame in frames[leading:])
    recovery_ms = last.preparation[1]
    return Scan(
        frames=images,
        source=source,
        times=times,
        clocked=times is not None and any(_stamps(frames, clock) is not None for clock in CLOCKS[:-1]),
        geometry=Geometry(affine, last.pixel_size, thickness=last.thickness),
        unprepared_frames=leading if uniform_after and leading < len(frames) / 4 else 0,
        recovery_time=recovery_ms / 1000 if recovery_ms else None,
    )
