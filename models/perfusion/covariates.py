"""Where each pixel lies in the heart, and a regression of log flow on that."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ...imaging import PerfusionStudy
from ...imaging.segments import (
    TERRITORIES,
    Segmentation,
    aha_number,
    cavity_centre,
    plan_segments,
    wall_depth,
)
from ..design import design_matrices, spans
from .parts import PerfusionParts

type Covariates = str | pd.DataFrame

EFFECT_SD = 0.2  # of log flow across a covariate's span; a healthy wall's layers differ by less


def territory_of(segment: str) -> str | None:
    return next((artery for artery, numbers in TERRITORIES.items() if aha_number(segment) in numbers), None)


def wall_coordinates(study: PerfusionStudy, segmentation: Segmentation | None = None) -> pd.DataFrame:
    """One row for each wall pixel, in the order of the dim ``pixel``.

    ``depth`` runs from 0 at the inner surface to 1 at the outer. ``angle`` is in radians from the first segment's
    start. ``segment`` is an AHA segment, with its coronary ``territory``, if `segmentation` (see `plan_segments`)
    has those or the study found its insertion point, and otherwise a plain sector. ``x_mm`` and ``y_mm`` are from
    the cavity's centre.
    """
    wall = study.wall
    segmentation = segmentation or _found_segments(study)
    offsets = (study.pixels - np.array(segmentation.centre)) * study.spacing_mm
    angle = segmentation.direction * (np.arctan2(*offsets.T[::-1]) - np.radians(segmentation.start))
    table = pd.DataFrame(
        {
            "depth": wall_depth(wall, study.spacing_mm)[tuple(study.pixels.T)],
            "angle": angle % (2 * np.pi),
            "segment": np.array(segmentation.names)[segmentation.assign(study.pixels)],
            "x_mm": offsets[:, 0],
            "y_mm": offsets[:, 1],
        }
    ).rename_axis("pixel")
    return (
        table.assign(territory=table["segment"].map(territory_of))
        if aha_number(segmentation.names[0])
        else table
    )


def _found_segments(study: PerfusionStudy) -> Segmentation:
    """One slice of several does not show its level, so it has plain sectors."""
    insertion = [study.insertion] if study.insertion and study.geometry.count == 1 else None
    centres, ventricles = [cavity_centre(study.wall)], [study.right_ventricle]
    return plan_segments(centres, [study.geometry], insertion=insertion, right_ventricle=ventricles)[0]


def declare_trend(parts: PerfusionParts, covariates: Covariates) -> Any:
    """Add ``{flow}_effect``, with the dim ``term``, and return each pixel's shift in log flow, whose mean is 0."""
    if isinstance(covariates, str):
        table, terms = wall_coordinates(parts.study), covariates
    else:
        table, terms = (
            covariates,
            " + ".join(name if name.isidentifier() else f"`{name}`" for name in covariates),
        )
    if len(table) != len(parts.study.pixels):
        raise ValueError(f"The covariates have {len(table)} rows for {len(parts.study.pixels)} pixels")
    common, groups = design_matrices(terms, table)
    if groups or "Intercept" not in common or common.shape[1] < 2:
        raise ValueError(
            f"Covariates within a heart are plain terms, such as 'depth + segment', not {terms!r}"
        )
    columns = common.drop(columns="Intercept")
    parts.model.add_coord("term", list(columns))
    prior = pm.Normal.dist(0, EFFECT_SD / spans(columns))
    effect = parts.priors.declare(f"{parts.kinetics.flow}_effect", prior, "term")
    return pt.dot((columns - columns.mean()).to_numpy(), effect)
