"""A DICOM Segmentation object as a label map whose slices each know their place."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..limits import check_shape
from .dicom_files import read_header, read_images
from .dicom_frames import frames_of
from .dicom_stacks import by_place
from .segmentation import Segment, merge_segments
from .stored import Stored


def read_segmentation(path: Path, choices: list[str], most: int) -> Stored:
    header = None if path.is_dir() else read_header(path)
    if header is None or "SegmentSequence" not in header:
        raise InputError(
            f"{path}: is not a NIfTI, Analyze, NRRD, MetaImage, MATLAB, NumPy, TIFF, PNG or DICOM-SEG file"
        )
    frames = frames_of(path, header)
    check_shape(path, (*frames[0].shape, len(frames), len(header.SegmentSequence)), most)
    for frame in frames:
        frame.require_sound()
    images, slices = list(read_images(path, list(range(len(frames))))), by_place(frames)
    half = header.get("MaximumFractionalValue", 1) / 2
    segments = []
    for item in (item for item in header.SegmentSequence if item.SegmentNumber > 0):
        number, pixels = int(item.SegmentNumber), np.zeros((*frames[0].shape, len(slices)), bool)
        for z, members in enumerate(slices):
            if header.SegmentationType == "LABELMAP":
                drawn = [images[frame.index] == number for frame in members]
            else:
                drawn = [images[frame.index] > half for frame in members if frame.segment == number]
            drawn = [image for image in drawn if image.any()]
            if any(not np.array_equal(image, drawn[0]) for image in drawn):
                raise InputError(f"{path}: segment {number} is drawn on several frames of a slice; keep one")
            pixels[:, :, z] = drawn[0] if drawn else False
        segments.append(Segment(number, str(item.get("SegmentLabel", "")), pixels))
    affines = tuple(affine for members in slices if (affine := members[0].affine) is not None)
    placed = len(affines) == len(slices)
    return Stored(
        merge_segments(path, segments, choices),
        "xy",
        axes="xyz",
        affine=affines[0] if placed else None,
        slice_affines=affines if placed else (),
        croppable=True,
    )
