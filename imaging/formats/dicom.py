"""A DICOM folder, file or archive as slices in time order."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError, reading
from ..geometry import Geometry, slice_affine, stack_affine
from ..limits import check_shape
from ..scan import Scan
from .dicom_files import File, open_files, read_images
from .dicom_frames import Frame, read_frames
from .dicom_stacks import by_place, choose_stacks, find_input_function, find_stacks
from .dicom_times import find_times, no_clock, order_without_clock


def read_dicom(path: Path, choices: list[str], cine: bool = False) -> list[Scan]:
    """Read the one dynamic series below `path`, or those that `choices` lists by series number."""
    with open_files(path) as files:
        damaged: dict[str, InputError] = {}
        stacks = find_stacks(read_frames(files, damaged))
        if damaged and not stacks:
            raise next(iter(damaged.values()))
        if not stacks:
            known = "" if path.is_dir() else ", nor a NIfTI, Analyze, NRRD, MATLAB, NumPy or TIFF file"
            raise InputError(f"{path}: holds no DICOM image{known}")
        chosen, named = choose_stacks(path, stacks, choices)
        if cine and named:
            raise InputError(f"{path}: series {choices[0]} differ in image size")
        slices = by_place([frame for stack in chosen for frames in stack.slices for frame in frames])
        check_shape(path, (*chosen[0].first.shape, len(slices), max(map(len, slices))))
        partner = named[0] if named else None if cine else find_input_function(path, stacks, chosen[0])
        for stack in (*chosen, partner):
            if stack and stack.first.series in damaged:
                raise damaged[stack.first.series]
        scans = _load(str(path), slices + (partner.slices if partner else []), cine)
    blood = scans.pop() if partner else None
    places = [replace(scan.geometry, index=index, count=len(scans)) for index, scan in enumerate(scans)]
    if (regular := stack_affine(places)) is not None:  # then the third axis spans the gap between slices
        places = [replace(place, affine=slice_affine(regular, place.index)) for place in places]
    return [
        replace(scan, input_function=blood, geometry=place) for scan, place in zip(scans, places, strict=True)
    ]


def _load(source: str, slices: list[list[Frame]], cine: bool) -> list[Scan]:
    for frame in (frame for frames in slices for frame in frames):
        frame.require_sound()
    times, measured = find_times(source, slices, cine)
    if times:
        slices = [[frames[k] for k in np.argsort(t)] for frames, t in zip(slices, times, strict=True)]
    scans = []
    for k, (frames, images) in enumerate(zip(slices, _read_pixels(slices), strict=True)):
        if times:
            scans.append(replace(_scan(source, frames, images), times=np.sort(times[k]), clocked=measured))
        else:
            order = order_without_clock(source, frames, images)
            scan = _scan(source, [frames[k] for k in order], images[..., order])
            scans.append(replace(scan, untimed_because=no_clock(frames)))
    return scans


def _read_pixels(slices: list[list[Frame]]) -> list[np.ndarray]:
    """Each slice's (x, y, frame) images. A file is opened once, however many slices it holds."""
    images = [np.empty((*frames[0].shape, len(frames)), np.float32, order="F") for frames in slices]
    by_file: dict[File, dict[int, tuple[Frame, np.ndarray]]] = defaultdict(dict)
    for frames, stack in zip(slices, images, strict=True):
        for position, frame in enumerate(frames):
            by_file[frame.file][frame.index] = frame, stack[:, :, position]
    for file, wanted in by_file.items():
        with reading(file, "DICOM"):
            indices = sorted(wanted)
            for index, pixels in zip(indices, read_images(file, indices), strict=True):
                frame, target = wanted[index]
                target[...] = pixels * frame.slope + frame.intercept
    return images


def _scan(source: str, frames: list[Frame], images: np.ndarray) -> Scan:
    last = frames[-1]
    leading = next(k for k, frame in enumerate(frames) if frame.preparation == last.preparation)
    uniform_after = all(frame.preparation == last.preparation for frame in frames[leading:])
    recovery_ms = last.preparation[1]
    return Scan(
        frames=images,
        source=source,
        geometry=Geometry(last.affine, last.pixel_size, thickness=last.thickness),
        unprepared_frames=leading if uniform_after and leading < len(frames) / 4 else 0,
        recovery_time=recovery_ms / 1000 if recovery_ms else None,
    )
