"""Maps as NIfTI files on the grid of the series that they came from."""

from pathlib import Path

import nibabel as nib
import numpy as np

from .geometry import Geometry, stack_affine


def write_map(folder: Path, name: str, images: list[np.ndarray], geometries: list[Geometry]) -> None:
    """Write `<name>.nii.gz` from one (x, y) image per analysed slice, with 0 in the series' other slices.

    NIfTI cannot place tilted or unevenly spaced slices. Their stack is then written without a position,
    and each slice also goes to `<name>_slice<N>.nii.gz`, which has its own.
    """
    volume = np.zeros(
        (*images[0].shape, geometries[0].count), np.uint8 if images[0].dtype == bool else np.float32
    )
    for image, geometry in zip(images, geometries, strict=True):
        volume[:, :, geometry.index] = image
    affine = stack_affine(geometries)
    _save(folder / f"{name}.nii.gz", volume, affine, geometries[0])
    for geometry in geometries:
        if affine is None and geometry.affine is not None:
            plane = volume[:, :, geometry.index, None]
            _save(folder / f"{name}_slice{geometry.index}.nii.gz", plane, geometry.affine, geometry)


def _save(path: Path, volume: np.ndarray, affine: np.ndarray | None, geometry: Geometry) -> None:
    # A fresh header, so that no text of the input's is carried over.
    image = nib.Nifti1Image(volume, affine)
    if affine is None:
        image.header.set_zooms((*(geometry.pixel_size or (1, 1)), geometry.thickness or 1))
    if geometry.pixel_size is not None:
        image.header.set_xyzt_units("mm")
    nib.save(image, path)
