"""`cardiobayes masks`: find the heart, and write its masks with a picture, without sampling."""

import argparse
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from markupsafe import Markup

from ...imaging.errors import reading
from ...imaging.geometry import Geometry
from ...imaging.maps import write_map
from ...imaging.perfusion.heart.find import find_hearts
from ...imaging.perfusion.heart.landmarks import place_landmarks
from ...imaging.perfusion.study import PerfusionStudy
from ...imaging.series import read_series
from ..output import output_folder, read_summary, write_summary
from ..report import embed_figure, new_figure, write_report
from .inputs import checksum_of, require_unedited_masks

MASKS = {"myocardium": "gold", "blood_pool": "tab:red"}  # with their colours
#: The images to draw on, by their file's name: which phase of the bolus each is, and what it shows.
IMAGES = {"peak": (3, "the blood's peak"), "late": (5, "the wall enhanced")}


def run(options: argparse.Namespace) -> None:
    require_unedited_masks(options.out)
    with output_folder(options.out) as folder:
        scans = read_series(options.series, axes=options.axes)
        hearts, missing = find_hearts(
            scans, options.slices, options.mask_frame, not options.no_motion_correction
        )
        found, geometries = list(hearts.values()), [scans[index].geometry for index in hearts]
        walls = [heart.wall for heart in found]
        masks = {"myocardium": walls, "blood_pool": [heart.blood_pool for heart in found]}
        checksums = _write_masks(folder, masks, geometries)
        for name, (phase, _) in IMAGES.items():
            write_map(folder, name, [heart.phases[..., phase] for heart in found], geometries)
        landmarks = place_landmarks([heart.junctions for heart in found], walls, geometries[0]) or []
        insertions = {index: marks.insertion for index, marks in zip(hearts, landmarks, strict=False)}
        summary = write_summary(
            folder,
            options,
            finding=f"The left ventricle was found in {len(hearts)} of {len(hearts) + len(missing)} slice(s), "
            f"and the masks fit frame {found[0].frame}.",
            mask_frame=found[0].frame,
            insertion=[insertions.get(index) for index in range(len(scans))],
            confidence=[hearts[index].confidence if index in hearts else None for index in range(len(scans))],
            left_out=missing,
            mask_checksums=checksums,
        )
        _write_report(folder, summary)
    print(summary["finding"], f"Look at {options.out / 'report.html'}")


def redraw(folder: Path) -> None:
    """Draw the masks as they now are, with any corrections."""
    _write_report(folder, read_summary(folder))


def write_found_masks(folder: Path, studies: list[PerfusionStudy]) -> dict[str, Any]:
    """Write the masks that a perfusion run found, and return what its summary says of them."""
    masks = {
        "myocardium": [study.wall for study in studies],
        "blood_pool": [np.zeros(s.shape, bool) if s.blood_pool is None else s.blood_pool for s in studies],
    }
    found = {name: masks[name] for name in studies[0].found}
    return {"mask_checksums": _write_masks(folder, found, [study.geometry for study in studies])}


def _write_masks(
    folder: Path, masks: dict[str, list[np.ndarray]], geometries: list[Geometry]
) -> dict[str, str]:
    """Write each named stack of masks, and return the files' checksums for the summary's `mask_checksums`."""
    for name, images in masks.items():
        write_map(folder, name, images, geometries)
    return {path.name: checksum_of(path) for name in masks for path in sorted(folder.glob(f"{name}*.nii.gz"))}


def _write_report(folder: Path, summary: dict[str, Any]) -> None:
    volumes, aspect = {}, 1.0
    for name in (*IMAGES, *MASKS):
        with reading(folder / f"{name}.nii.gz", "NIfTI"):
            image = cast(Any, nib.load(folder / f"{name}.nii.gz"))
            volumes[name], (x, y, *_) = np.atleast_3d(image.get_fdata()), image.header.get_zooms()
            aspect = y / x
    slices = [
        {"index": index, "confidence": confidence, "picture": _picture(volumes, index, insertion, aspect)}
        for index, (confidence, insertion) in enumerate(
            zip(summary["confidence"], summary["insertion"], strict=True)
        )
        if confidence is not None
    ]
    trust = [(False, f"Slice {index}: {reason}.") for index, reason in summary["left_out"].items()]
    if any(summary["insertion"]):
        trust.append((True, "The anterior insertion point was found."))
    else:
        trust.append(
            (False, "The images do not show which insertion is anterior; AHA segments need --insertion.")
        )
    write_report(folder, "masks.html", summary, trust=trust, slices=slices)


def _picture(
    volumes: dict[str, np.ndarray], index: int, insertion: list[float] | None, aspect: float
) -> Markup:
    shown = np.argwhere(volumes["peak"][..., index])
    low, high = shown.min(axis=0) - 0.5, shown.max(axis=0) + 0.5
    figure = new_figure(9.6, 4.8)
    margins = {"left": 0.045, "right": 0.995, "bottom": 0.06, "top": 0.93, "wspace": 0.1}
    axes = figure.subplots(1, len(IMAGES), gridspec_kw=margins)
    for ax, (name, (_, title)) in zip(axes, IMAGES.items(), strict=True):
        # The square root lets the dim wall show beside the blood.
        ax.imshow(np.sqrt(volumes[name][..., index].clip(0)).T, cmap="gray", aspect=aspect)
        for mask, colour in MASKS.items():
            if (pixels := volumes[mask][..., index] > 0).any():
                ax.contour(pixels.T, [0.5], colors=colour, linewidths=1)
        if insertion:
            ax.plot(*insertion, "o", color="cyan", markeredgecolor="black")
        ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
        ax.set_title(title.capitalize(), y=1)
    return embed_figure(figure, f"The masks of slice {index}")
