"""Which stored axis is x, y, slice (z) and time (t)."""

from collections.abc import Iterable

import numpy as np

from ..errors import InputError
from ..limits import describe_shape
from .arrays import Stored

# "P" stands for the image's two axes, which are always next to each other.
SERIES_LAYOUTS = ("Pt", "tP", "Pzt", "Ptz", "tzP", "ztP", "zPt", "tPz")
MASK_LAYOUTS = ("P", "Pz", "zP", *SERIES_LAYOUTS)


def readings(stored: Stored, layouts: Iterable[str]) -> dict[str, np.ndarray]:
    """Every (x, y, slice, frame) view of the array that its format allows, by the name of its axes."""
    if stored.axes is not None:
        allowed = {layout.replace("P", stored.plane) for layout in layouts}
        orders = [
            axes for axes in dict.fromkeys(stored.axes.replace("?", c) for c in "zt") if axes in allowed
        ]
        return {axes: arrange(stored.values, axes) for axes in orders}
    values = stored.values.squeeze() if stored.values.ndim > 2 else stored.values
    orders = [layout.replace("P", stored.plane) for layout in layouts]
    return {axes: arrange(values, axes) for axes in orders if len(axes) == values.ndim}


def arrange(values: np.ndarray, axes: str) -> np.ndarray:
    missing = "".join(axis for axis in "xyzt" if axis not in axes)
    values = values.reshape(values.shape + (1,) * len(missing))
    return values.transpose([(axes + missing).index(axis) for axis in "xyzt"])


def arrange_series(stored: Stored, axes: str | None, mask: Stored | None) -> np.ndarray:
    """The series as (x, y, slice, frame). Time is the axis that `axes` names or the mask leaves over."""
    size = describe_shape(stored.values.shape)
    if axes is not None:
        if sorted(axes) not in (sorted("xyt"), sorted("xyzt")):
            raise InputError(f"--axes {axes}: give x, y, t and, for several slices, z, in the stored order")
        values = stored.values if stored.values.ndim == len(axes) else stored.values.squeeze()
        if values.ndim != len(axes):
            raise InputError(f"{stored.name}: is {size}, which does not have the axes {axes}")
        return arrange(values, axes)
    views = readings(stored, SERIES_LAYOUTS)
    if not views:
        raise InputError(f"{stored.name}: is {size}, but a series needs two image axes and a time axis")
    if stored.axes == "xyzt" and mask is not None:
        grids, (x, y, z, t) = (
            {view.shape[:3] for view in readings(mask, MASK_LAYOUTS).values()},
            stored.values.shape,
        )
        if (x, y, t) in grids and (x, y, z) not in grids and t < z:
            raise InputError(
                f"{stored.name}: is {size}, so time seems to be its third axis; give --axes xytz"
            )
    if len(views) > 1 and mask is not None:
        grids = {view.shape[:3] for view in readings(mask, MASK_LAYOUTS).values()}
        fitting = {order: view for order, view in views.items() if view.shape[:3] in grids}
        if not fitting:
            raise InputError(
                f"{stored.name}: is {size}, and {mask.name} is {describe_shape(mask.values.shape)}: the "
                "shapes differ, or x and y are stored the other way round (then give --axes, such as xyt)"
            )
        views = fitting
    if len(views) > 1:
        raise InputError(
            f"{stored.name}: is {size}, and which axis is time is ambiguous; give --axes {' or '.join(views)}"
        )
    return next(iter(views.values()))
