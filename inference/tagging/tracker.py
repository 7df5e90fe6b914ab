"""`track`: from a tagged cine to a posterior over its motion."""

import json
import time
from dataclasses import asdict, dataclass, replace

import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from ...imaging.errors import InputError
from ...imaging.segments import Point
from ...imaging.tagging.grid import TagGrid, find_grid
from ...imaging.tagging.study import TaggedStudy
from ...imaging.tagging.wall import (
    Ventricle,
    View,
    distance_to,
    moving_region,
    tagged_tissue,
    ventricle_from_cine,
    ventricle_from_mask,
)
from ...models.tagging.motion import MotionModel
from ...models.tagging.prior import MotionPrior, QuiltPrior
from ...models.tagging.strain import QUANTITIES
from . import record, results
from .forward import ForwardPass, FrameResult
from .smoother import smooth

SURVEY = {"sweeps": 60, "burn_in": 20, "chains": 2}  # the quick pass that looks for the heart
SURROUNDINGS = 3  # tag spacings that are tracked around a cavity or around points off the mask


def track(
    study: TaggedStudy,
    *,
    points: np.ndarray | None = None,
    view: View = "short-axis",
    centre: Point | None = None,
    prior: QuiltPrior | None = None,
    motion_prior: MotionPrior | None = None,
    sweeps: int = 300,
    burn_in: int = 100,
    chains: int = 4,
    draws: int = 48,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Track a grid-tagged cine, and return the posterior of its motion and strain.

    In each frame a reversible-jump sampler settles which detected quad is which (Lee, Kent and Mardia).
    A smooth field through those quads is then refined against the images of all frames at once. Intervals
    are conditional on the chosen correspondence, and take no account of motion through the plane.

    Parameters
    ----------
    study : TaggedStudy
        Without a myocardium mask, the wall is found from the image and tracked with its surroundings.
    points : (point, 2) array, optional
        Pixel positions x, y in frame 0 to follow. Any that lie off the mask take a second pass, and
        leave the wall's results as they are.
    view : "short-axis" or "long-axis"
        Decides whether the strain along the wall is circumferential or longitudinal.
    centre : (float, float), optional
        The cavity's centre in pixels, in place of the one that is found.
    prior : QuiltPrior, optional
    motion_prior : MotionPrior, optional
    sweeps, burn_in, chains : int
        Each chain runs `sweeps` sweeps of every frame's quilt, and drops the first `burn_in`.
    draws : int
        Independent draws of the motion, per chain.

    Returns
    -------
    xarray.DataTree
        With ArviZ's dimensions. `posterior` holds the wall's strain and rotation, and `quilt` the
        reversible-jump chains and how sure each correspondence is. `points` holds the points' mean
        `position` and `sd`. docs/tagging.md lists the rest. See also `strain_table`, `strain_map` and
        `point_draws`.

    Raises
    ------
    InputError
        For a single frame, no grid, line tags only, an empty mask, or points outside the image.
    """
    _check(study, view, sweeps, burn_in, chains, draws)
    shape = study.frames.shape[1:]
    points = None if points is None else results.checked_points(points, shape)
    if centre is not None:
        centre = tuple(results.checked_points(np.array(centre), shape, "centre")[0])
    study = replace(study, frames=np.asarray(study.frames, dtype=float))
    started = time.perf_counter()
    sampling = {"sweeps": sweeps, "burn_in": burn_in, "chains": chains}
    priors, rng = (prior or QuiltPrior(), motion_prior or MotionPrior()), np.random.default_rng(random_seed)
    progress = Progress(console=Console(stderr=True), disable=not progressbar, transient=True)
    # The matrices are small, so BLAS threads would only wait for each other.
    with threadpool_limits(1, "blas"), progress:
        run = _Run(study, find_grid(study), view, *priors, sampling, draws, rng, progress)
        mask = study.myocardium
        tracks = run.track(*(run.find_heart(centre) if mask is None else run.masked_heart(mask, centre)))
        if points is not None:
            tracks["points"] = run.follow(tracks, points)
    tracks.attrs["sampling_s"] = time.perf_counter() - started
    return tracks


def _check(study: TaggedStudy, view: str, sweeps: int, burn_in: int, chains: int, draws: int) -> None:
    if view not in QUANTITIES:
        raise InputError(f"view: must be short-axis or long-axis, not {view!r}")
    if not 0 <= burn_in <= sweeps - 4:
        raise InputError(f"burn-in: must be at least 0 and leave 4 or more of the {sweeps} sweeps")
    if chains < 1 or draws < 1 or chains * draws < 20:
        raise InputError("draws: intervals need at least one chain and 20 draws in all")
    study.require_trackable()
    mask = study.myocardium
    if mask is not None and (mask.shape != study.frames.shape[1:] or not mask.any()):
        raise InputError(f"{study.source}: its myocardium mask is empty or has another shape than the frames")


@dataclass(frozen=True)
class _Run:
    """One call of `track`, which may pass over the cine more than once."""

    study: TaggedStudy
    grid: TagGrid
    view: View
    prior: QuiltPrior
    motion_prior: MotionPrior
    sampling: dict[str, int]
    draws: int
    rng: np.random.Generator
    progress: Progress

    def masked_heart(self, mask: np.ndarray, centre: Point | None) -> tuple[np.ndarray, Ventricle]:
        """The tissue to track, and the ventricle in it."""
        tissue, name = mask.astype(bool), self.study.source
        if tissue.sum() < 4 * self.grid.spacing**2:
            raise InputError(f"{name}: its myocardium mask is too small to hold four quads")
        ventricle = ventricle_from_mask(tissue, centre)
        if self.view == "long-axis" and not ventricle.cavity.any():
            raise InputError(f"{name}: its myocardium mask surrounds no cavity")
        return tissue, ventricle

    def find_heart(self, centre: Point | None) -> tuple[np.ndarray, Ventricle | None]:
        """As `masked_heart`, from a quick pass. Still tissue is left out, or it stiffens the prior."""
        frames, grid = self.study.frames, self.grid
        tagged = tagged_tissue(frames[grid.first_clear_frame], grid)
        searched = tagged & moving_region(frames, grid, centre)
        if searched.sum() < 4 * grid.spacing**2:
            return tagged, None
        forward, by_frame = self._forward(
            searched, SURVEY, "Looking for the heart", max(3, 2 * len(frames) // 3)
        )
        model, motion = forward.model, np.array([result.coefficients for result in by_frame])
        images, least_area = model.pull_back_all(motion)[0], model.area_ratios(motion).min(axis=0)
        ventricle = ventricle_from_cine(model.on_image(images), model.on_image(least_area), grid, centre)
        if ventricle is None:
            return tagged, None
        around = tagged & (distance_to(ventricle.cavity) <= SURROUNDINGS * grid.spacing)
        deep_in_blood = distance_to(~ventricle.cavity) > grid.spacing / 2
        return ventricle.wall | (around & ~deep_in_blood), ventricle

    def follow(self, tracks: xr.DataTree, points: np.ndarray) -> xr.Dataset:
        """Summarise the points, tracking the tissue around any that `tracks` does not cover."""
        inside = results.is_tracked(tracks, points)
        parts = [(tracks, inside)] if inside.any() else []
        if not inside.all():
            tissue = np.zeros(self.study.frames.shape[1:], dtype=bool)
            margin = SURROUNDINGS * self.grid.spacing
            low, high = points[~inside].min(axis=0) - margin, points[~inside].max(axis=0) + margin
            tissue[*map(slice, low.clip(0).astype(int), high.astype(int))] = True
            parts.append((self.track(tissue, None), ~inside))
        summaries = [
            results.point_summary(source, points[chosen]).assign_coords(point=np.flatnonzero(chosen))
            for source, chosen in parts
        ]
        return xr.concat(summaries, "point").sortby("point")

    def _forward(
        self, tissue: np.ndarray, sampling: dict[str, int], task: str, frames: int | None = None
    ) -> tuple[ForwardPass, list[FrameResult]]:
        model = MotionModel(self.study.frames[:frames], tissue, self.grid, self.motion_prior)
        forward = ForwardPass(model, tissue, self.prior)
        return forward, list(
            self.progress.track(forward.run(self.rng, **sampling), len(model.frames), description=task)
        )

    def track(self, tissue: np.ndarray, ventricle: Ventricle | None) -> xr.DataTree:
        study, grid, view, sampling, draws = self.study, self.grid, self.view, self.sampling, self.draws
        forward, by_frame = self._forward(tissue, sampling, "Sampling each frame's quilt")
        model, task = forward.model, self.progress.add_task("Refining against all frames", total=None)
        start = np.array([result.coefficients for result in by_frame])
        posterior = smooth(model, start, sampling["chains"] * draws, self.rng)
        self.progress.remove_task(task)

        groups = {
            "motion": record.motion_group(model, posterior, sampling["chains"]),
            "quilt": record.quilt_group(forward, by_frame, posterior),
            "quads": record.quads_group(by_frame),
            "fit": record.fit_group(model, posterior, tissue if ventricle is None else ventricle.wall),
            "observed_data": xr.Dataset({"frames": (("frame", "x", "y"), study.frames.astype(np.float32))}),
            "constant_data": record.constants_group(model, ventricle),
        }
        tracks = xr.DataTree.from_dict({name: _labelled(group, study) for name, group in groups.items()})
        tracks.attrs = {
            "view": view,
            "slice": study.geometry.index,
            "wall_source": "image" if study.myocardium is None else "mask",
            "tag_spacing": grid.spacing,
            "tag_angle": grid.angle,
            "priors": json.dumps(
                {"quilt": asdict(self.prior), "motion": asdict(self.motion_prior)}, default=float
            ),
            **sampling,
        } | ({} if study.pixel_size is None else {"pixel_size": np.array(study.pixel_size)})
        strain = xr.Dataset() if ventricle is None else results.global_strain(tracks)
        kept = np.linspace(0, tracks["quilt"].sizes["draw"] - 1, draws).round().astype(int)
        strain["live_quads"] = record.SAMPLE, tracks["quilt"].dataset["live_quads"].values[:, kept]
        tracks["posterior"] = _labelled(strain, study)
        return tracks


def _labelled(group: xr.Dataset, study: TaggedStudy) -> xr.Dataset:
    coords: dict = {name: np.arange(group.sizes[name]) for name in record.SAMPLE if name in group.dims}
    if "axis" in group.dims:
        coords["axis"] = ["x", "y"]
    if "frame" in group.dims and study.times is not None:
        coords["time"] = "frame", study.times, {"units": "s"}
    return group.assign_coords(coords)
