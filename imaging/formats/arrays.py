"""Image files other than a DICOM series, read as they are stored."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..errors import InputError, reading
from ..limits import MAX_SAMPLES, check_shape, describe_shape
from .itk import read_itk
from .sidecar import read_sidecar, sidecar_times
from .sources import Source, is_path, split_source
from .stored import Stored

SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


def read_array(source: Source, role: str, most: int = MAX_SAMPLES) -> Stored:
    """Read an image file, or wrap an array, which `role` then names in messages."""
    if not is_path(source):
        with reading(role, "an array"):
            stored = Stored(np.asarray(source), "xy", name=role)
        check_shape(role, stored.values.shape, most)
    else:
        path, choices = split_source(source)
        kind, reader = READERS.get(suffix_of(path), ("a DICOM segmentation", _read_segmentation))
        with reading(path, kind):
            stored = reader(path, choices, most)
        stored = replace(stored, name=str(source), choices=tuple(choices), from_file=True)
    if stored.values.dtype.kind == "c":
        return replace(stored, values=np.abs(stored.values))
    if stored.values.dtype.kind not in "biuf":
        raise InputError(f"{stored.name}: does not hold grey values")
    return stored


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_nifti(path: Path, choices: list[str], most: int) -> Stored:
    import nibabel as nib

    image = cast(Any, nib.load(path))
    check_shape(path, image.shape, most)
    values, header = np.asarray(image.dataobj), image.header
    zooms = [float(zoom) for zoom in header.get_zooms()]
    if values.ndim == 5 and values.shape[3] == 1:  # ITK stores a vector image's frames on the fifth axis
        values, zooms = values[:, :, :, 0], zooms[:3]
    if not 2 <= values.ndim <= 4:
        raise InputError(f"{path}: is {describe_shape(values.shape)}, but images have two to four axes")
    # Analyze has no units and no orientation, so only its pixel size can be trusted.
    is_nifti = isinstance(image, nib.Nifti1Pair)
    space, time = header.get_xyzt_units() if is_nifti else ("mm", "unknown")
    scale = MILLIMETRES.get(space, 1.0)
    affine = np.diag([scale, scale, scale, 1]) @ image.affine
    placed = is_nifti and (header["sform_code"] or header["qform_code"]) and np.linalg.det(affine) != 0
    timed = len(zooms) == 4 and time in SECONDS and zooms[3] > 0
    sidecar = read_sidecar(path)
    # dcm2niix also signs a header, with the echo time or the time of day.
    converted = sidecar.get("ConversionSoftware") == "dcm2niix" or re.match(
        rb"TE=|Time=", header["descrip"].item()
    )
    return Stored(
        values,
        "xy",
        frame_times=sidecar_times(path, sidecar, values.shape[-1]) if values.ndim > 2 else None,
        rows_reversed=bool(converted),
        axes={2: "xy", 3: "xy?", 4: "xyzt"}[values.ndim],
        affine=affine if placed else None,
        pixel_size=(zooms[0] * scale, zooms[1] * scale),
        thickness=zooms[2] * scale if len(zooms) > 2 else None,
        frame_interval=zooms[3] * SECONDS[time] if timed else None,
    )


def _read_segmentation(path: Path, choices: list[str], most: int) -> Stored:
    from .dicom_segmentation import read_segmentation

    return read_segmentation(path, choices, most)


def _choose_variable(path: Path, shapes: dict[str, tuple[int, ...]], choices: list[str], most: int) -> str:
    """Take the variable's name off `choices`, or find the file's only image."""
    images = [name for name, shape in shapes.items() if math.prod(shape) > max(shape, default=1)]
    if choices and not choices[0].isdigit():
        name = choices.pop(0)
        problem = f"has no variable {name!r}"
    else:
        name = images[0] if len(images) == 1 else None
        problem = f"holds {len(images)} images"
    if name not in shapes:
        listed = ", ".join(f"{key} ({describe_shape(shape)})" for key, shape in list(shapes.items())[:20])
        raise InputError(f"{path}: {problem}; write {path.name}:NAME with one of: {listed}")
    check_shape(f"{path}:{name}", shapes[name], most)
    return name


def _read_matlab(path: Path, choices: list[str], most: int) -> Stored:
    import h5py
    from scipy.io import loadmat, whosmat

    if h5py.is_hdf5(path):  # version 7.3, which stores the axes in reverse
        with h5py.File(path) as file:
            arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            shapes = {name: item.shape[::-1] for name, item in arrays.items()}
            return Stored(arrays[_choose_variable(path, shapes, choices, most)][()].T, "yx")
    shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in ("cell", "struct", "object")}
    if not shapes:
        raise InputError(f"{path}: holds no plain array; save the image outside its cell or struct")
    name = _choose_variable(path, shapes, choices, most)
    values = loadmat(path, variable_names=[name])[name]
    return Stored(values if isinstance(values, np.ndarray) else values.toarray(), "yx")


def _read_npy(path: Path, choices: list[str], most: int) -> Stored:
    with path.open("rb") as file:
        check_shape(path, _npy_shape(file), most)
    return Stored(np.load(path), "yx")


def _read_npz(path: Path, choices: list[str], most: int) -> Stored:
    with path.open("rb") as file, np.load(file) as archive:
        shapes = {name: _npy_shape(archive.zip.open(f"{name}.npy")) for name in archive.files}
        return Stored(archive[_choose_variable(path, shapes, choices, most)], "yx")


def _npy_shape(file: Any) -> tuple[int, ...]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read_header(file)[0]


def _read_tiff(path: Path, choices: list[str], most: int) -> Stored:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        if len(file.series) > 1:  # written a page at a time
            check_shape(path, (len(file.pages), *series.shape), most)
            return Stored(file.asarray(key=slice(None)), "yx", axes="?yx")
        check_shape(path, series.shape, most)
        values, axes = series.asarray(), series.axes.lower()
        interval = (file.imagej_metadata or {}).get("finterval")
        in_seconds = (file.imagej_metadata or {}).get("tunit", "sec") in ("s", "sec")
    if axes.endswith("s") and values.shape[-1] in (3, 4):
        values, axes = _merge_colours(values), axes[:-1]
    # An unlabelled stack may be a (row, column, frame) array that was saved as it stood.
    known = axes if set(axes) <= set("xyzt") and len(axes) != 3 else None
    if len(axes) == 3 and axes[0] != "q" and axes.endswith("yx"):
        known = "?yx"
    return Stored(values, "yx", axes=known, frame_interval=interval if in_seconds else None)


def _read_png(path: Path, choices: list[str], most: int) -> Stored:
    from PIL import Image

    with Image.open(path) as image:
        check_shape(path, image.size, most)
        values = np.asarray(image.convert("RGBA") if image.mode == "LA" else image)
    return Stored(_merge_colours(values) if values.ndim == 3 else values, "yx", axes="yx")


def _merge_colours(values: np.ndarray) -> np.ndarray:
    """Grey stays grey; otherwise each colour becomes one label. Transparent pixels are 0."""
    colour = values[..., :3].astype(np.int64)
    merged = colour[..., 0] if (colour == colour[..., :1]).all() else colour @ [65536, 256, 1]
    if values.shape[-1] == 3:
        return merged
    opaque = values[..., 3] > 0
    return merged * opaque if merged[opaque].any() or opaque.all() else opaque


READERS: dict[str, tuple[str, Callable[[Path, list[str], int], Stored]]] = {
    ".nii": ("NIfTI", _read_nifti),
    ".hdr": ("Analyze", _read_nifti),
    ".img": ("Analyze", _read_nifti),
    ".nrrd": ("NRRD", read_itk),
    ".nhdr": ("NRRD", read_itk),
    ".mha": ("MetaImage", read_itk),
    ".mhd": ("MetaImage", read_itk),
    ".mat": ("a MATLAB file", _read_matlab),
    ".npy": ("a NumPy file", _read_npy),
    ".npz": ("a NumPy file", _read_npz),
    ".tif": ("TIFF", _read_tiff),
    ".tiff": ("TIFF", _read_tiff),
    ".png": ("PNG", _read_png),
}
