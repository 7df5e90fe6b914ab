"""An image file's array, before its axes are understood."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in its stored order, with what its file says about it.

    `plane` is "xy" or "yx", the order of the image's two axes. `axes` names every axis where the format
    fixes them, with "?" for one that is slices in a mask and time in a series. `choices` are those after the
    file's name that the reader has not used. `slice_affines` place each slice of a stack that need not be
    regular, and `croppable` says that the format's programs may save only the marked part of a mask.
    """

    values: np.ndarray
    plane: str
    axes: str | None = None
    name: str = ""
    affine: np.ndarray | None = None
    pixel_size: tuple[float, float] | None = None
    thickness: float | None = None
    frame_interval: float | None = None
    choices: tuple[str, ...] = ()
    from_file: bool = False
    frame_times: np.ndarray | None = None
    rows_reversed: bool = False
    slice_affines: tuple[np.ndarray, ...] = ()
    croppable: bool = False
