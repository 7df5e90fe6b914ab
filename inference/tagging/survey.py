"""What to track: the wall that was drawn, once it is seen to be one, or the wall that the cine shows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ...imaging.errors import InputError
from ...imaging.segments import Point
from ...imaging.tagging.grid import TagGrid
from ...imaging.tagging.outline import find_outline, trace
from ...imaging.tagging.separable import blur
from ...imaging.tagging.study import TaggedStudy
from ...imaging.tagging.tissue import (
    EARLY_SYSTOLE,
    SYSTOLE,
    Tissue,
    best_shift,
    classify,
    classify_aligned,
    elapsed,
    frames_between,
)
from ...imaging.tagging.wall import (
    Ventricle,
    View,
    anterior_insertion,
    seen_from_apex,
    ventricle_from_mask,
    view_odds,
    view_of,
)
from ...models.tagging.motion import MotionModel
from ...models.tagging.prior import MotionPrior, QuiltPrior
from ...models.tagging.strain import WallStrain
from .forward import ForwardPass

SURVEY = {
    "sweeps": 24,
    "burn_in": 8,
    "chains": 1,
}  # of the quick pass that carries the outline back to frame 0
LEAST_QUADS = 4
LEAST_SUPPORT = 0.55  # of an outline that counts as a wall
LEAST_MOVING = 0.3
LEAST_STRAIN = 0.02  # of a wall that is found; a failing heart reaches twice that
HEART_REACH = 8  # tag spacings that are tracked around the liveliest place if no wall is found
MOST_BLOOD = 0.25  # share of a drawn wall; one that is a pixel too thick holds about a tenth
MOST_SHIFT = 0.6  # tag spacings by which a drawn wall may be off: half its thickness
CLEAR_GAIN = 0.15  # of `best_shift`


@dataclass(frozen=True, eq=False)
class Target:
    """The (x, y) `tissue` to track, and any ventricle in it. `support` is the evidence for a wall that was found."""

    tissue: np.ndarray
    ventricle: Ventricle | None
    view: View
    support: float = 1.0
    insertion: Point | None = None


def drawn_target(study: TaggedStudy, grid: TagGrid, view: View | None, centre: Point | None) -> Target:
    """The study's mask. One that surrounds nothing is tracked, but has no strain."""
    tissue = np.asarray(study.myocardium, dtype=bool)
    if tissue.sum() < LEAST_QUADS * grid.spacing**2:
        raise InputError(f"{study.source}: its myocardium mask is too small to hold four quads")
    ventricle = ventricle_from_mask(tissue, centre)
    if ventricle.cavity.sum() >= max(grid.spacing**2 / 2, 0.03 * ventricle.wall.sum()):
        return Target(tissue, ventricle, view or view_of(ventricle, study.geometry))
    if view == "long-axis" or classify(study.frames, study.times, grid).blood[tissue].mean() > 0.1:
        raise InputError(
            f"{study.source}: its myocardium mask is solid and surrounds no cavity; give the wall alone, "
            "without the blood pool, or give no mask"
        )
    return Target(tissue, None, "short-axis")


def checked_against_images(
    target: Target, study: TaggedStudy, model: MotionModel, motion: np.ndarray
) -> Target:
    """Refuse a drawn wall that does not lie on the tissue which keeps its tags under this `motion`."""
    if (ventricle := target.ventricle) is None:
        return target
    wall, cavity, spacing = ventricle.wall[model.seen], ventricle.cavity[model.seen], model.grid.spacing
    tissue = _aligned(study, model, motion, wall)
    shift, gain = best_shift(tissue, wall, cavity, round(3 * spacing))
    if np.hypot(*shift) > MOST_SHIFT * spacing and gain > CLEAR_GAIN:
        raise InputError(
            f"{study.source}: its myocardium mask lies off the wall, which is about {shift[0]:+d} pixels away in x "
            f"and {shift[1]:+d} in y; draw it on frame 0 of this series, or give no mask"
        )
    if (share := tissue.blood[wall].mean()) > MOST_BLOOD:
        raise InputError(
            f"{study.source}: {share:.0%} of its myocardium mask loses its tags at once, as blood does; "
            "give the wall alone, or give no mask"
        )
    return _with_insertion(target, study, model, tissue)


def found_target(study: TaggedStudy, grid: TagGrid, view: View | None, centre: Point | None) -> Target:
    """Outline the wall in early systole, follow it, and outline it again as it lay in frame 0.

    The quick pass has the default priors and a fixed seed, so every fit of one cine gets the same wall.
    """
    shape, odds = study.frames.shape[1:], view_odds(study.geometry)
    tissue = classify(study.frames, study.times, grid)
    outline = find_outline(tissue, grid.spacing, {view: 1.0} if view else odds, centre)
    rough = np.zeros(shape, dtype=bool) if outline is None else outline.ventricle(shape).wall
    if (
        outline is None
        or rough.sum() < LEAST_QUADS * grid.spacing**2
        or outline.support.mean() < LEAST_SUPPORT
        or outline.moving.mean() < LEAST_MOVING
    ):
        return Target(_liveliest(tissue, grid, centre), None, view or max(odds, key=odds.__getitem__))
    count = _systole(study)[-1] + 1
    times = elapsed(len(study.frames), study.times)[:count]
    model = MotionModel(study.frames[:count], times, rough, grid, MotionPrior())
    *_, histories = ForwardPass(model, QuiltPrior(), np.random.default_rng(0), **SURVEY).run()
    aligned = _aligned(study, model, histories[0].coefficients, rough[model.seen])
    corner, start = model.origin + model.corner, outline.ventricle(shape)
    strain = WallStrain(model.field, model.origin, start, outline.view, (1.0, 1.0))
    along = strain(histories[0].coefficients)[0]
    # The aorta is blood in moving tissue too, but its wall does not shorten. Nor does what lies past the base.
    deformation, shortening = np.ptp(along.mean(axis=0)), along[:, -1] / (np.median(along[:, -1]) + 1e-12)
    places = np.argwhere(np.ones_like(aligned.moving)) + corner
    nearby = shortening[KDTree(strain.points).query(places)[1]].reshape(aligned.moving.shape)
    aligned = aligned._replace(moving=np.clip(2 * nearby, 0, 1))
    final = trace(outline.shifted(-corner).middle, outline.view, aligned, grid.spacing).shifted(corner)
    ventricle = final.ventricle(shape)
    support = float(min(outline.support.mean(), final.support.mean()))
    if (
        support < LEAST_SUPPORT
        or deformation < LEAST_STRAIN
        or ventricle.wall.sum() < LEAST_QUADS * grid.spacing**2
        or not ventricle.cavity.any()
    ):
        return Target(rough, None, outline.view)
    ventricle = replace(ventricle, centre=centre or ventricle.centre)
    return _with_insertion(Target(ventricle.wall, ventricle, outline.view, support), study, model, aligned)


def _systole(study: TaggedStudy) -> np.ndarray:
    return frames_between(len(study.frames), study.times, EARLY_SYSTOLE[0], 0.75 * SYSTOLE)


def _aligned(study: TaggedStudy, model: MotionModel, motion: np.ndarray, wall: np.ndarray) -> Tissue:
    frames = _systole(study)
    return classify_aligned(model.aligned_mean(frames.tolist(), motion[frames]), wall, model.grid)


def _with_insertion(target: Target, study: TaggedStudy, model: MotionModel, aligned: Tissue) -> Target:
    sense, blood = seen_from_apex(study.geometry), np.zeros(model.shape)
    if target.view == "long-axis" or target.ventricle is None or sense is None:
        return target
    blood[model.seen] = aligned.blood
    return replace(target, insertion=anterior_insertion(target.ventricle, blood, model.grid.spacing, sense))


def _liveliest(tissue: Tissue, grid: TagGrid, centre: Point | None) -> np.ndarray:
    """The tagged tissue around `centre`, or else around where tags move most."""
    motion = blur(tissue.tagged * (tissue.moving + 0.01), 4 * grid.spacing)
    x, y = np.indices(motion.shape) - np.reshape(
        centre or np.unravel_index(motion.argmax(), motion.shape), (2, 1, 1)
    )
    near = np.hypot(x, y) <= HEART_REACH * grid.spacing
    tagged = near & (blur(tissue.tagged, grid.spacing / 2) > 0.3)
    return tagged if tagged.sum() >= LEAST_QUADS * grid.spacing**2 else near
