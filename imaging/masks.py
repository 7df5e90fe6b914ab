"""Masks, label maps and contours, placed on a series' pixels."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from scipy import ndimage

from .errors import InputError
from .formats.arrays import Stored, read_array
from .formats.axes import MASK_LAYOUTS, readings
from .formats.qmass import ENDOCARDIUM, EPICARDIUM, Contours, read_contours
from .formats.sources import Source, is_path, name_of, split_source
from .geometry import LPS_TO_RAS
from .limits import MAX_MASK_SAMPLES, describe_shape
from .scan import Scan

type Part = Literal["myocardium", "blood pool"]

MAX_LABELS = 32


@dataclass(frozen=True, eq=False)
class Mask:
    """One slice's (x, y) boolean image, and the frame that it was drawn on if the file says."""

    pixels: np.ndarray
    frame: int | None = None


def open_mask(source: Source, part: Part) -> Stored | Contours:
    """Read a mask's file, before the series is known."""
    if is_path(source) and (path := split_source(source)[0]).suffix.lower() == ".con":
        return read_contours(path)
    return read_array(source, f"the {part} mask", MAX_MASK_SAMPLES)


def place_mask(mask: Stored | Contours, part: Part, scans: list[Scan], frame: int | None) -> list[Mask]:
    """One mask per slice, empty where none was drawn. `frame` picks among masks of several frames."""
    if isinstance(mask, Contours):
        drawn = _fill_contours(mask, part, scans)
    else:
        planes = _place_by_geometry(mask, scans) or _place_by_shape(mask, scans)
        drawn = [_by_frame(pixels) for pixels in _select_label(mask, part, planes)]
    if not any(drawn):
        raise InputError(f"{mask.name}: the {part} mask is empty")
    return [_choose_frame(mask.name, scan, masks, frame) for scan, masks in zip(scans, drawn, strict=True)]


def has_position(mask: Stored | Contours) -> bool:
    # Scripts write the identity when they know no geometry, in NIfTI's patient axes or in ITK's.
    affine = mask.affine if isinstance(mask, Stored) else None
    return affine is not None and not any(np.array_equal(affine, blank) for blank in (np.eye(4), LPS_TO_RAS))


def choose_slices(name: str, masks: list[Mask] | None, count: int, slices: list[int] | None) -> list[int]:
    """The slices to analyse: those asked for, or else all that have a mask."""
    drawn = [index for index in range(count) if masks is None or masks[index].pixels.any()]
    for index in slices or []:
        if index not in drawn:
            problem = "has an empty myocardium mask" if 0 <= index < count else "does not exist"
            raise InputError(f"{name}: slice {index} {problem}; choose from {', '.join(map(str, drawn))}")
    return sorted(set(slices)) if slices else drawn


def only_slice[Study](studies: list[Study], series: Source, loader: str) -> Study:
    if len(studies) > 1:
        name = name_of(series, "the series")
        raise InputError(f"{name}: has {len(studies)} slices; choose one with slice=N, or use {loader}")
    return studies[0]


def _by_frame(pixels: np.ndarray) -> dict[int | None, np.ndarray]:
    if (pixels == pixels[..., :1]).all():
        return {None: pixels[..., 0]} if pixels.any() else {}
    return {int(frame): pixels[..., frame] for frame in np.flatnonzero(pixels.any(axis=(0, 1)))}


def _choose_frame(name: str, scan: Scan, masks: dict[int | None, np.ndarray], frame: int | None) -> Mask:
    if not masks:
        return Mask(np.zeros(scan.shape, bool))
    if frame in masks:
        return Mask(masks[frame], frame)
    if frame is not None and len(masks) > 1:
        raise InputError(f"{name}: has nothing on frame {frame}, only on frames {', '.join(map(str, masks))}")
    # Of many frames, the middle one is likeliest to show the wall well.
    drawn_on = list(masks)[len(masks) // 2]
    return Mask(masks[drawn_on], drawn_on)


def _fill_contours(contours: Contours, part: Part, scans: list[Scan]) -> list[dict[int | None, np.ndarray]]:
    from skimage.draw import polygon2mask

    drawn: list[dict[int | None, np.ndarray]] = [{} for _ in scans]
    for (index, frame, kind), polygon in sorted(contours.polygons.items()):
        if not (0 <= index < len(scans) and 0 <= frame < scans[index].frames.shape[2]):
            raise InputError(
                f"{contours.name}: has a contour on slice {index}, frame {frame}, which the series lacks"
            )
        shape = scans[index].shape
        if (polygon < -1).any() or (polygon > shape).any():
            raise InputError(f"{contours.name}: a contour leaves the {describe_shape(shape)} image")
        outer = contours.polygons.get((index, frame, EPICARDIUM))
        if kind != ENDOCARDIUM or outer is None:
            continue
        cavity = polygon2mask(shape, polygon)
        pixels = polygon2mask(shape, outer) & ~cavity if part == "myocardium" else core_of(cavity)
        if pixels.any():
            drawn[index][frame] = pixels
    if not any(drawn):
        raise InputError(f"{contours.name}: no frame has an endocardial contour inside an epicardial one")
    return drawn


def core_of(cavity: np.ndarray) -> np.ndarray:
    """The cavity without its outer third, where trabeculae and the wall dilute the blood's signal."""
    depth = cast(np.ndarray, ndimage.distance_transform_edt(cavity))
    return depth > depth.max() / 3


def _place_by_shape(mask: Stored, scans: list[Scan]) -> list[np.ndarray]:
    grid, frames = (*scans[0].shape, len(scans)), scans[0].frames.shape[2]
    views = readings(mask, MASK_LAYOUTS).values()
    fitting = [view for view in views if view.shape[:3] == grid and view.shape[3] in (1, frames)]
    if not fitting:
        size = describe_shape(next(iter(views), mask.values).shape[:3])
        raise InputError(
            f"{mask.name}: the shapes differ: it is {size}, and {scans[0].source} is "
            f"{describe_shape(grid)} (x, y, slices)"
        )
    if not all(np.array_equal(view, fitting[0], equal_nan=True) for view in fitting[1:]):
        raise InputError(f"{mask.name}: which axis holds the slices is ambiguous; save it as NIfTI")
    return [fitting[0][:, :, index] for index in range(len(scans))]


def _place_by_geometry(mask: Stored, scans: list[Scan]) -> list[np.ndarray] | None:
    """Each slice's (x, y, frame) plane of a mask that lies on the series' pixels, however turned or cropped."""
    affines = [scan.geometry.affine for scan in scans if scan.geometry.affine is not None]
    if mask.affine is None or not has_position(mask) or len(affines) < len(scans):
        return None
    values: np.ndarray = mask.values.reshape(mask.values.shape + (1,) * (4 - mask.values.ndim))
    if len(scans) == 1 and values.shape == (*scans[0].frames.shape, 1):
        values = values.swapaxes(2, 3)
    if values.shape[-1] not in (1, scans[0].frames.shape[2]):
        return None
    stacks = [(values[:, :, [z]], own) for z, own in enumerate(mask.slice_affines)] or [(values, mask.affine)]

    def cut(affine: np.ndarray) -> np.ndarray | None:
        nearest, own = min(stacks, key=lambda stack: abs(np.linalg.solve(stack[1], affine[:, 3])[2]))
        return _cut_plane(nearest, np.linalg.solve(own, affine), scans[0].shape, mask.croppable)

    planes = [cut(affine) for affine in affines]
    if all(plane is None for plane in planes):
        if sorted(values.shape[:3]) != sorted((*scans[0].shape, len(scans))):
            return None  # the shapes say more than the affines would
        raise InputError(
            f"{mask.name}: its header puts it on other pixels than those of {scans[0].source}; resample it "
            "onto the series, or copy the series' header if it was drawn there"
        )
    blank = np.zeros((*scans[0].shape, 1), values.dtype)
    return [blank if plane is None else plane for plane in planes]


def _cut_plane(
    values: np.ndarray, to_mask: np.ndarray, shape: tuple[int, int], croppable: bool
) -> np.ndarray | None:
    steps = np.round(to_mask[:3, :2])
    if np.abs(to_mask[:3, :2] - steps).max() * max(shape) > 0.5 or (np.abs(steps).sum(axis=0) != 1).any():
        return None
    along = np.abs(steps).argmax(axis=0).tolist()
    across = 3 - sum(along)
    origin = np.round(to_mask[:3, 3]).astype(int)
    if not 0 <= origin[across] < values.shape[across]:
        return None
    plane = values.transpose(*along, across, 3)[:, :, origin[across]]
    # Each of the image's pixels as an index of the mask, which a cropped mask may not have.
    indices = [origin[k] + int(steps[k, axis]) * np.arange(shape[axis]) for axis, k in enumerate(along)]
    present = [(index >= 0) & (index < size) for index, size in zip(indices, plane.shape, strict=False)]
    whole = plane.shape[:2] == shape and all(inside.all() for inside in present)
    if not (whole or (croppable and np.abs(to_mask[along, 3] - origin[along]).max() < 0.1)):
        return None
    cut = np.zeros((*shape, plane.shape[2]), plane.dtype)
    cut[np.ix_(*present)] = plane[np.ix_(indices[0][present[0]], indices[1][present[1]])]
    return cut if np.count_nonzero(np.nan_to_num(cut)) == np.count_nonzero(np.nan_to_num(plane)) else None


def _select_label(mask: Stored, part: Part, planes: list[np.ndarray]) -> list[np.ndarray]:
    planes = [np.nan_to_num(plane) for plane in planes]
    labels = np.unique(np.concatenate([plane[plane != 0] for plane in planes]))
    listed = ", ".join(f"{label:g}" for label in labels[:MAX_LABELS].astype(float))
    if mask.choices:
        wanted = mask.choices[0].split(",")
        if not all(word.isdigit() and int(word) in labels for word in wanted):
            raise InputError(f"{mask.name}: has no label {mask.choices[0]}; its labels are {listed}")
        return [np.isin(plane, [int(word) for word in wanted]) for plane in planes]
    if len(labels) <= 1:
        return [plane != 0 for plane in planes]
    if labels[0] > 0 and labels[-1] <= 1.001:  # a network's probabilities
        return [plane > 0.5 for plane in planes]
    if len(labels) > MAX_LABELS:
        raise InputError(f"{mask.name}: has {len(labels)} different values, so it is not a mask or label map")
    pairs = {pair for plane in planes for pair in _rings(plane[..., (plane != 0).sum(axis=(0, 1)).argmax()])}
    if len(pairs) != 1:
        raise InputError(
            f"{mask.name}: has the labels {listed}; say which is the {part}, as FILE:LABEL or FILE:1,2"
        )
    label = pairs.pop()[part == "blood pool"]
    return [plane == label for plane in planes]


def _rings(image: np.ndarray) -> list[tuple[float, float]]:
    """Each label that forms a closed ring, with the label that fills most of its hole."""
    pairs = []
    for label in np.unique(image[image != 0]):
        ring = image == label
        inside, counts = np.unique(
            image[cast(np.ndarray, ndimage.binary_fill_holes(ring)) & ~ring], return_counts=True
        )
        if counts.sum() > 0.1 * ring.sum() and inside[counts.argmax()] != 0:
            pairs.append((label, inside[counts.argmax()]))
    return pairs
