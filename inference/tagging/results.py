"""Positions and strain from a result of `track`, fresh or reopened, without sampling again."""

import numpy as np
import pandas as pd
import xarray as xr

from ...imaging.errors import InputError
from ...imaging.segments import SECTOR_NAMES, WHOLE_WALL, Segmentation, wall_depth
from ...imaging.tagging.wall import LONG_AXIS_NAMES, Ventricle, long_axis_regions, pixels_of
from ...models.tagging.spline import SplineField
from ...models.tagging.strain import QUANTITIES, WallStrain, engineering, engineering_name, unit_of
from ..interval import INTERVAL

SAMPLE = ("chain", "draw", "frame")
LAYERS = ["whole", "inner", "outer"]
STATISTICS = ["mean", "lower", "upper"]
STRAIN_COLUMNS = ["slice", "segment", "layer", "frame", "time_s", "quantity", *STATISTICS, "unit"]


def checked_points(points: np.ndarray, shape: tuple[int, ...], name: str = "points") -> np.ndarray:
    """`points` as a (point, 2) array of pixels, all inside an image of this (x, y) shape."""
    points = np.atleast_2d(np.asarray(points, dtype=float))
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise InputError(f"{name}: must have the columns x and y, but have shape {points.shape}")
    for number in np.flatnonzero(~((points >= -0.5) & (points <= np.array(shape) - 0.5)).all(axis=1))[:1]:
        x, y = points[number]
        raise InputError(f"{name}: ({x:g}, {y:g}) is outside the {shape[0]} x {shape[1]} image")
    return points


def is_tracked(tracks: xr.DataTree, points: np.ndarray) -> np.ndarray:
    """Which of the (point, 2) pixel positions lie in the tissue that was tracked."""
    region = tracks["constant_data"].dataset["tracked"].values
    return region[pixels_of(points, region.shape)]


def _field(tracks: xr.DataTree) -> tuple[SplineField, np.ndarray]:
    facts = tracks["motion"].attrs
    (x, y), (width, height) = facts["origin"], facts["extent"]
    region = tracks["constant_data"].dataset["tracked"].values[x : x + width, y : y + height]
    return SplineField(region, facts["knot_spacing"]), np.array([x, y])


def _coefficients(tracks: xr.DataTree) -> np.ndarray:
    values = tracks["motion"].dataset["coefficients"].values
    return values.reshape(-1, *values.shape[2:])


def point_draws(tracks: xr.DataTree, points: np.ndarray) -> xr.DataArray:
    """Posterior draws of where the (point, 2) pixel positions of frame 0 are in every frame.

    The dimensions are (chain, draw, frame, point, axis). The points must lie in the tracked tissue; `track`
    itself takes points anywhere in the image.
    """
    points = checked_points(points, tracks["constant_data"].dataset["tracked"].shape)
    for x, y in points[~is_tracked(tracks, points)][:1]:
        raise InputError(
            f"points: ({x:g}, {y:g}) is outside the tracked tissue; pass it to track(points=...)"
        )
    coefficients = tracks["motion"].dataset["coefficients"]
    moved = _displacements(tracks, points).reshape(*coefficients.shape[:3], -1, 2)
    dims = ("chain", "draw", "frame", "point", "axis")
    return xr.DataArray(
        moved + points, {**coefficients.coords, "point": np.arange(len(points))}, dims, "position"
    )


def _displacements(tracks: xr.DataTree, points: np.ndarray) -> np.ndarray:
    """(draw, frame, point, axis) draws."""
    field, origin = _field(tracks)
    design = field.design(points - origin).astype(np.float32)
    used = np.unique(design.indices)
    by_knot = np.moveaxis(_coefficients(tracks), 2, 0)[used]
    moved = design[:, used] @ by_knot.reshape(len(used), -1)
    return np.moveaxis(moved.reshape(-1, *by_knot.shape[1:]), 0, 2)


def point_summary(tracks: xr.DataTree, points: np.ndarray) -> xr.Dataset:
    """The posterior mean `position` and its `sd` for `point_draws`, a few hundred points at a time."""
    parts = (_displacements(tracks, points[start : start + 256]) for start in range(0, len(points), 256))
    mean, sd = np.concatenate(
        [(part.mean(axis=0), part.std(axis=0, ddof=1)) for part in parts], 2, dtype=float
    )
    dims, coords = (
        ("frame", "point", "axis"),
        tracks["motion"].to_dataset().drop_dims(["chain", "draw"]).coords,
    )
    return xr.Dataset({"position": (dims, mean + points), "sd": (dims, sd)}, coords)


def point_table(tracks: xr.DataTree) -> pd.DataFrame:
    """The points given to `track`, one row per frame and point, with `x`, `y`, `x_sd` and `y_sd`."""
    points = tracks["points"].dataset
    columns = {
        axis + suffix: points[name].sel(axis=axis, drop=True)
        for name, suffix in (("position", ""), ("sd", "_sd"))
        for axis in "xy"
    }
    return xr.Dataset(columns).to_dataframe(["frame", "point"]).filter(list(columns)).reset_index()


def has_wall(tracks: xr.DataTree) -> bool:
    """Whether a left ventricle was given or found, so that there is strain."""
    return "wall" in tracks["constant_data"]


def has_peak(tracks: xr.DataTree) -> bool:
    """Whether there is a wall, and its peaks are not withheld."""
    return has_wall(tracks) and "withheld" not in tracks.attrs


def ventricle_of(tracks: xr.DataTree) -> Ventricle:
    """The wall, cavity and centre that strain is measured on."""
    data = tracks["constant_data"].dataset
    if not has_wall(tracks):
        raise InputError("No left ventricle was found, so strain needs a mask of its wall.")
    x, y = data["centre"].values
    return Ventricle(data["wall"].values, data["cavity"].values, (float(x), float(y)))


def _pixel_size(tracks: xr.DataTree) -> tuple[float, float]:
    x, y = tracks.attrs.get("pixel_size", (1.0, 1.0))
    return float(x), float(y)


def _wall_strain(tracks: xr.DataTree, every_pixel: bool = False) -> WallStrain:
    ventricle = ventricle_of(tracks)
    # A few hundred points sample a field this smooth as well as all pixels do.
    stride = 1 if every_pixel else max(1, int(np.sqrt(ventricle.wall.sum() / 200)))
    return WallStrain(*_field(tracks), ventricle, tracks.attrs["view"], _pixel_size(tracks), stride)


def _pointwise(tracks: xr.DataTree, strain: WallStrain, frame: int) -> dict[str, np.ndarray]:
    """Each quantity's (point, draw) values in one frame."""
    values, motion = strain(_coefficients(tracks)[:, frame]), tracks["motion"].dataset
    if "strain_factor" in motion:  # part of the draws that version 0.1 saved
        values[:2] *= motion["strain_factor"].values.reshape(-1, 1, 2).transpose(2, 1, 0)
    values[2:] *= tracks.attrs.get("rotation_sign", 1)
    names = QUANTITIES[strain.view]
    return dict(zip(names, values, strict=True)) | {
        engineering_name(name): engineering(green) for name, green in zip(names[:2], values, strict=False)
    }


def _averaged(tracks: xr.DataTree, strain: WallStrain, members: np.ndarray) -> xr.Dataset:
    """(chain, draw, frame, group) means over the points that the rows of `members` select; NaN if none."""
    counts, motion = members.sum(axis=1, keepdims=True), tracks["motion"].dataset
    weights = (members / np.where(counts, counts, np.nan)).astype(np.float32)
    by_frame = [
        {name: weights @ values for name, values in _pointwise(tracks, strain, frame).items()}
        for frame in range(motion.sizes["frame"])
    ]
    curves = {name: np.array([each[name] for each in by_frame]).transpose(2, 0, 1) for name in by_frame[0]}
    for name in QUANTITIES[strain.view][:2] if "time" in motion.coords else ():
        rate = np.gradient(curves[engineering_name(name)], motion["time"].values, axis=1)
        curves[f"{name}_rate"] = rate.astype(np.float32)
    dims, coords = (*SAMPLE, "group"), motion["coefficients"].isel(axis=0, drop=True).coords
    shape = (*motion["coefficients"].shape[:3], -1)
    return xr.Dataset(
        {name: (dims, each.reshape(shape), {"units": unit_of(name)}) for name, each in curves.items()}, coords
    )


def global_strain(tracks: xr.DataTree) -> xr.Dataset:
    """Draws of each quantity's mean over the wall in every frame, and of its peak.

    A peak is the value at end-systole, the frame in which the wall is shortest on average. Strain rate peaks
    twice: in the frame of fastest shortening before that, and in that of fastest lengthening after it.
    """
    strain = _wall_strain(tracks)
    draws = _averaged(tracks, strain, np.ones((1, len(strain.points)))).squeeze("group")
    along, peaks = QUANTITIES[strain.view][0], {}
    systole = 1 + int(draws[along].values.mean(axis=(0, 1))[1:].argmin())
    for name in map(str, draws):
        if not name.endswith("_rate"):
            peaks[f"peak_{name}"] = name, systole
    if (name := f"{along}_rate") in draws:
        rate = draws[name].values.mean(axis=(0, 1))
        peaks[f"peak_systolic_{name}"] = name, int(rate[: systole + 1].argmin())
        # A cine that ends while the wall still speeds up has not shown the diastolic peak.
        if (fastest := systole + int(rate[systole:].argmax())) < len(rate) - 1:
            peaks[f"peak_diastolic_{name}"] = name, fastest
    return draws.assign(
        {
            peak: (SAMPLE[:2], draws[name].values[..., frame], {"units": unit_of(name), "frame": frame})
            for peak, (name, frame) in peaks.items()
        }
    )


def strain_of_field(tracks: xr.DataTree, coefficients: np.ndarray) -> float:
    """The wall's mean Green strain along itself under one (knot, 2) field."""
    return float(_wall_strain(tracks)(coefficients[None])[0].mean())


def end_systole(tracks: xr.DataTree) -> int:
    """The frame in which the wall is shortest."""
    return int(tracks["posterior"].dataset["peak_radial_strain"].attrs["frame"])


def _statistics(draws: np.ndarray, axis: int) -> np.ndarray:
    """The `STATISTICS`, along a new first axis."""
    return np.array([draws.mean(axis), *np.quantile(np.sort(draws, axis), INTERVAL, axis)])


def strain_map(tracks: xr.DataTree, frame: int | None = None) -> xr.Dataset:
    """Each quantity's (statistic, x, y) `mean`, `lower` and `upper` on frame 0's grid; NaN off the wall.

    The default frame is end-systole.
    """
    strain = _wall_strain(tracks, every_pixel=True)
    values = _pointwise(tracks, strain, end_systole(tracks) if frame is None else frame)
    maps = np.full((3, len(values), *tracks["constant_data"].dataset["wall"].shape), np.nan)
    x, y = strain.points.astype(int).T
    maps[..., x, y] = _statistics(np.array(list(values.values())), axis=-1)
    variables = {name: (("statistic", "x", "y"), maps[:, k]) for k, name in enumerate(values)}
    return xr.Dataset(variables, {"statistic": STATISTICS})


def regional_strain(tracks: xr.DataTree, segments: Segmentation | None = None) -> xr.Dataset:
    """Posterior draws of each quantity's mean over each segment, as (chain, draw, frame, segment, layer).

    A contrast between segments is a difference of these draws, so it has an interval of its own.

    Short-axis segments are six plain sectors, unless `segments` (see `plan_segments`) lays out others.
    Long-axis segments are the basal, mid and apical thirds of each side. The first segment is the whole wall.
    The layers are the "whole" thickness and its "inner" and "outer" halves. An empty region holds NaN.
    """
    strain, ventricle = _wall_strain(tracks), ventricle_of(tracks)
    if strain.view == "long-axis":
        names, segment = LONG_AXIS_NAMES, long_axis_regions(ventricle, strain.points)
    else:
        segments = segments or Segmentation(SECTOR_NAMES, ventricle.centre, pixel_size=_pixel_size(tracks))
        names, segment = segments.names, segments.assign(strain.points)
    depth = wall_depth(ventricle.wall, _pixel_size(tracks))[tuple(strain.points.astype(int).T)]
    areas = np.array([segment >= 0, *(segment == k for k in range(len(names)))])
    members = areas[:, None] & np.array([segment >= 0, depth < 0.5, depth >= 0.5])
    draws = _averaged(tracks, strain, members.reshape(-1, len(segment)))
    dims, shape = (*SAMPLE, "segment", "layer"), members.shape[:2]
    return xr.Dataset(
        {
            name: (dims, each.values.reshape(each.shape[:3] + shape), each.attrs)
            for name, each in draws.items()
        },
        {**draws.coords, "segment": [WHOLE_WALL, *names], "layer": LAYERS},
    )


def strain_table(tracks: xr.DataTree, segments: Segmentation | None = None) -> pd.DataFrame:
    """`regional_strain` as means with 90% intervals: one row per segment, layer, frame and quantity."""
    return summarised(regional_strain(tracks, segments), tracks.attrs["slice"])


def summarised(regional: xr.Dataset, number: int) -> pd.DataFrame:
    """The rows of `strain_table` for the `regional` draws of slice `number`."""
    draws = regional.to_dataarray("quantity").transpose("segment", "layer", "frame", "quantity", ...)
    statistics = _statistics(draws.values.reshape(-1, draws.sizes["chain"] * draws.sizes["draw"]), axis=1)
    table = pd.MultiIndex.from_product([draws[name].values for name in draws.dims[:4]], names=draws.dims[:4])
    table = table.to_frame(index=False).assign(
        slice=number, **dict(zip(STATISTICS, statistics.astype(float), strict=True))
    )
    table["time_s"] = draws["time"].values[table["frame"]] if "time" in draws.coords else np.nan
    table["unit"] = table["quantity"].map(unit_of)
    return table.loc[table["mean"].notna(), STRAIN_COLUMNS].reset_index(drop=True)
