"""`track`: from a tagged cine to a posterior over its motion."""

import json
import time
from dataclasses import asdict, dataclass

import numpy as np
import xarray as xr
from joblib import cpu_count
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from ...imaging.errors import InputError
from ...imaging.segments import Point
from ...imaging.tagging.grid import TagGrid, find_grid
from ...imaging.tagging.study import TaggedStudy
from ...imaging.tagging.threads import threads
from ...imaging.tagging.wall import View, distance_to, pixels_of, seen_from_apex
from ...models.tagging.motion import MotionModel
from ...models.tagging.prior import MotionPrior, QuiltPrior
from ...models.tagging.strain import QUANTITIES
from . import record, results
from .forward import ForwardPass
from .peaks import with_peaks_judged
from .smoother import smooth
from .survey import Target, checked_against_images, drawn_target, found_target

SURROUNDINGS = 2  # tag spacings that are tracked around points off the wall


def track(
    study: TaggedStudy,
    *,
    points: np.ndarray | None = None,
    view: View | None = None,
    centre: Point | None = None,
    prior: QuiltPrior | None = None,
    motion_prior: MotionPrior | None = None,
    sweeps: int = 64,
    burn_in: int | None = None,
    chains: int = 4,
    draws: int = 48,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Track a grid-tagged cine, and return the posterior of its motion and strain.

    In each frame a reversible-jump sampler settles which detected quad is which (Lee, Kent and Mardia).
    A smooth field through those quads is then refined against the images of all frames at once. Where
    several correspondences are plausible, each gets its share of the draws. The motion is that in the
    slice's plane, and intervals take the wall's outline as given.

    Parameters
    ----------
    study : TaggedStudy
        Without a myocardium mask, the wall is found from the image.
    points : (point, 2) array, optional
        Pixel positions x, y in frame 0 to follow. Any that lie off the mask take a second pass, and
        leave the wall's results as they are.
    view : "short-axis" or "long-axis", optional
        Decides whether the strain along the wall is circumferential or longitudinal. By default the wall's
        shape and the header tell.
    centre : (float, float), optional
        The cavity's centre in pixels, in place of the one that is found.
    prior : QuiltPrior, optional
    motion_prior : MotionPrior, optional
    sweeps, burn_in, chains : int
        Each chain runs `sweeps` sweeps of every frame's quilt, and drops the first `burn_in`, by default
        a quarter. Both are doubled, up to five times, while a frame's R-hat is above 1.05.
    draws : int
        Independent draws of the motion, per chain.
    cores : int, optional
        The most threads to use; by default one for each chain. The draws do not depend on it.

    Returns
    -------
    xarray.DataTree
        With ArviZ's dimensions. `posterior` holds the wall's strain and rotation, and `quilt` the
        reversible-jump chains and how sure each correspondence is. `points` holds the points' mean
        `position` and `sd`. docs/tagging.md lists the rest. See also `strain_table`, `regional_strain`,
        `strain_map` and `point_draws`. A `peak_*` that the cine does not show is NaN, and the attribute
        `withheld` says why.

    Raises
    ------
    InputError
        For a single frame, no grid, line tags only, points outside the image, or a mask that is empty,
        holds the blood pool or lies off the wall.
    """
    burn_in = sweeps // 4 if burn_in is None else burn_in
    _check(study, view, sweeps, burn_in, chains, draws)
    shape = study.frames.shape[1:]
    points = None if points is None else results.checked_points(points, shape)
    if centre is not None:
        centre = tuple(results.checked_points(np.array(centre), shape, "centre")[0])
    started, study = time.perf_counter(), study.without_spikes()
    sampling = {"sweeps": sweeps, "burn_in": burn_in, "chains": chains}
    priors, rng = (prior or QuiltPrior(), motion_prior or MotionPrior()), np.random.default_rng(random_seed)
    progress = Progress(console=Console(stderr=True), disable=not progressbar, transient=True)
    # The matrices are small, so BLAS threads would only wait for each other.
    with threadpool_limits(1, "blas"), threads(cores or min(chains, cpu_count())), progress:
        run = _Run(study, find_grid(study), *priors, sampling, draws, rng, progress)
        find = found_target if study.myocardium is None else drawn_target
        tracks = run.track(find(study, run.grid, view, centre))
        if points is not None:
            tracks["points"] = run.follow(tracks, points)
    tracks.attrs["sampling_s"] = time.perf_counter() - started
    return tracks


def _check(study: TaggedStudy, view: str | None, sweeps: int, burn_in: int, chains: int, draws: int) -> None:
    if view is not None and view not in QUANTITIES:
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
    prior: QuiltPrior
    motion_prior: MotionPrior
    sampling: dict[str, int]
    draws: int
    rng: np.random.Generator
    progress: Progress

    def follow(self, tracks: xr.DataTree, points: np.ndarray) -> xr.Dataset:
        """Summarise the points, tracking the tissue around any that `tracks` does not cover."""
        inside = results.is_tracked(tracks, points)
        parts = [(tracks, inside)] if inside.any() else []
        if not inside.all():
            marked = np.zeros(self.study.frames.shape[1:], dtype=bool)
            marked[pixels_of(points[~inside], marked.shape)] = True
            around = distance_to(marked) <= SURROUNDINGS * self.grid.spacing
            parts.append((self.track(Target(around, None, tracks.attrs["view"])), ~inside))
        summaries = [
            results.point_summary(source, points[chosen]).assign_coords(point=np.flatnonzero(chosen))
            for source, chosen in parts
        ]
        return xr.concat(summaries, "point").sortby("point")

    def track(self, target: Target) -> xr.DataTree:
        study, grid, sampling = self.study, self.grid, self.sampling
        model = MotionModel(study.frames, study.times, target.tissue, grid, self.motion_prior)
        forward = ForwardPass(model, self.prior, self.rng, **sampling)
        *_, histories = self.progress.track(
            forward.run(), len(model.frames), description="Sampling each frame's quilt"
        )
        if study.myocardium is not None:
            target = checked_against_images(target, study, model, histories[0].coefficients)
        task = self.progress.add_task("Refining against all frames", total=None)
        weights = np.exp([history.log_weight for history in histories])
        source = self.rng.choice(len(weights), (sampling["chains"], self.draws), p=weights / weights.sum())
        modes = {k: smooth(model, histories[k].coefficients, target.ventricle) for k in {0, *source.flat}}
        draws = np.empty((*source.shape, *modes[0].mean.shape), np.float32)
        for k in np.unique(source):
            modes[k].draw(self.rng, [draws[*place] for place in np.argwhere(source == k)])
        self.progress.remove_task(task)

        groups = {
            "motion": record.motion_group(model, draws, source, weights),
            "quilt": record.quilt_group(model, histories[0], modes[0]),
            "quads": record.quads_group(model, histories[0]),
            "fit": record.fit_group(
                modes[0], target.tissue if target.ventricle is None else target.ventricle.wall
            ),
            "score": record.score_group(modes[0]),
            "observed_data": xr.Dataset({"frames": (("frame", "x", "y"), study.frames.astype(np.float32))}),
            "constant_data": record.constants_group(model, target, study.geometry),
        }
        tracks = xr.DataTree.from_dict({name: _labelled(group, study) for name, group in groups.items()})
        sense = seen_from_apex(study.geometry)
        tracks.attrs = {
            "view": target.view,
            "slice": study.geometry.index,
            "wall_source": "image" if study.myocardium is None else "mask",
            "wall_support": target.support,
            "rotation_sign": sense or 1,
            "rotation_positive": "anticlockwise from the apex" if sense else "clockwise on screen",
            "tag_spacing": grid.spacing,
            "tag_angle": grid.angle,
            "priors": json.dumps(
                {"quilt": asdict(self.prior), "motion": asdict(self.motion_prior)}, default=float
            ),
            **sampling,
        } | ({} if study.pixel_size is None else {"pixel_size": np.array(study.pixel_size)})
        strain = xr.Dataset()
        if target.ventricle is not None:
            strain = with_peaks_judged(tracks, results.global_strain(tracks), modes[0].laid)
        kept = np.linspace(0, tracks["quilt"].sizes["draw"] - 1, self.draws).round().astype(int)
        strain["live_quads"] = results.SAMPLE, tracks["quilt"].dataset["live_quads"].values[:, kept]
        tracks["posterior"] = _labelled(strain, study)
        return tracks


def _labelled(group: xr.Dataset, study: TaggedStudy) -> xr.Dataset:
    coords: dict = {name: np.arange(group.sizes[name]) for name in results.SAMPLE if name in group.dims}
    if "axis" in group.dims:
        coords["axis"] = ["x", "y"]
    if "frame" in group.dims and study.times is not None:
        coords["time"] = "frame", study.times, {"units": "s"}
    return group.assign_coords(coords)
