"""NRRD and MetaImage files, as 3D Slicer and ITK-SNAP save them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import LPS_TO_RAS
from ..limits import check_shape, describe_shape
from .segmentation import Segment, merge_segments
from .stored import Stored


def read_itk(path: Path, choices: list[str], most: int) -> Stored:
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_shape(path, (*reader.GetSize(), reader.GetNumberOfComponents()), most)
        values = SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError as fault:  # its text is about ITK's own source files
        raise ValueError("it is damaged or cut short") from fault
    axes, spacing = reader.GetDimension(), reader.GetSpacing()
    values = values.transpose(*reversed(range(axes)), *range(axes, values.ndim))
    if axes == 2 and values.ndim == 3:
        values = values[:, :, None]
    if segments := _slicer_segments(reader, values):
        values = merge_segments(path, segments, choices)
    if not 2 <= values.ndim <= 4:
        raise InputError(f"{path}: is {describe_shape(values.shape)}, but images have two to four axes")
    affine = np.eye(4)
    if axes > 2:
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (axes, axes)) * spacing)[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
    return Stored(
        values,
        "xy",
        axes={2: "xy", 3: "xy?", 4: "xyzt"}[values.ndim],
        affine=None if np.array_equal(affine, np.eye(4)) else LPS_TO_RAS @ affine,
        pixel_size=(spacing[0], spacing[1]),
        thickness=spacing[2] if axes > 2 else None,
        croppable=True,
    )


def _slicer_segments(reader: Any, values: np.ndarray) -> list[Segment]:
    """Those of a `.seg.nrrd`. Overlapping ones lie in layers that reuse labels, and then count from 1."""
    facts = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    layered, segments = values.ndim == 4, []
    for k in sorted(int(found[1]) for key in facts if (found := re.fullmatch(r"Segment(\d+)_ID", key))):
        label = int(facts.get(f"Segment{k}_LabelValue", 1))
        layer = values[..., int(facts.get(f"Segment{k}_Layer", k))] if layered else values
        segments.append(
            Segment(k + 1 if layered else label, facts.get(f"Segment{k}_Name", ""), layer == label)
        )
    return segments
