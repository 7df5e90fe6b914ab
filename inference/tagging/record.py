"""The tracker's arrays as the groups of an ArviZ DataTree."""

import numpy as np
import xarray as xr

from ...imaging.geometry import Geometry
from ...imaging.tagging.wall import base_and_apex
from ...models.tagging import noise
from ...models.tagging.motion import MotionModel
from ...models.tagging.quilt import DEAD, as_complex
from ...models.tagging.spline import side_by_side
from .forward import History
from .moves import MOVES
from .results import SAMPLE
from .smoother import MotionPosterior
from .survey import Target

JUMP = 0.6  # tag spacings: more than half
BLOCK = 3  # tag spacings along the side of a block of pixels whose errors depend on one another


def motion_group(
    model: MotionModel, draws: np.ndarray, source: np.ndarray, weights: np.ndarray
) -> xr.Dataset:
    """The (chain, draw, frame, knot, 2) `draws`, the correspondence that is each one's `source`, and their weights."""
    field = model.field
    facts = {"origin": model.origin, "extent": field.region.shape, "knot_spacing": field.knot_spacing}
    variables = {
        "coefficients": ((*SAMPLE, "knot", "axis"), draws),
        "correspondence": (SAMPLE[:2], source),
        "correspondence_weight": ("alternative", weights),
    }
    return xr.Dataset(variables, attrs=facts)


def quilt_group(model: MotionModel, history: History, posterior: MotionPosterior) -> xr.Dataset:
    """Every kept sweep's summaries, and per node the mode, its probability and whether the chains agree."""
    quilts, design = [result.quilt for result in history.results], model.field.design(model.centres)
    matched = np.full((len(quilts), len(model.centres), 2), np.nan)
    for frame, result in enumerate(history.results):
        live = result.quilt.mode != DEAD
        matched[frame, live] = result.quads.centres[result.quilt.mode[live]] + model.origin
    by_node, summaries = ("frame", "node"), np.stack([q.summaries for q in quilts], axis=2)
    return xr.Dataset(
        {
            "live_quads": (SAMPLE, summaries[..., 0].astype(int)),
            "departure": ((*SAMPLE, "axis"), summaries[..., 1:]),
            "sweeps": ("frame", [q.sweeps for q in quilts]),
            "mode": (by_node, [q.mode for q in quilts]),
            "probability": (by_node, [q.probability for q in quilts]),
            "chains_agree": (by_node, [q.chains_agree for q in quilts]),
            "matched_centre": ((*by_node, "axis"), matched),
            "position": (
                (*by_node, "axis"),
                [model.origin + model.centres + design @ each for each in posterior.mean],
            ),
            "lattice_index": (("node", "family"), model.indices),
            "proposed": (("frame", "move"), [q.proposed for q in quilts]),
            "acceptance": (("frame", "move"), [q.accepted / np.maximum(q.proposed, 1) for q in quilts]),
        },
        {"move": list(MOVES)},
    )


def quads_group(model: MotionModel, history: History) -> xr.Dataset:
    """All frames' potential quads in one list. A quilt's `mode` counts from its frame's first."""
    quads = [result.quads.shifted(model.origin) for result in history.results]
    return xr.Dataset(
        {
            "in_frame": ("quad", np.repeat(np.arange(len(quads)), [len(q) for q in quads])),
            "vertices": (("quad", "corner", "axis"), np.concatenate([q.vertices for q in quads], dtype="f4")),
            "certainty": ("quad", np.concatenate([q.certainty for q in quads], dtype="f4")),
        }
    )


def fit_group(posterior: MotionPosterior, judged: np.ndarray) -> xr.Dataset:
    """Signs of lost tracking in each frame, as shares of the (x, y) `judged` pixels, and the learnt noise."""
    model, appearance, fit = posterior.model, posterior.appearance, posterior.fit
    inside = judged[model.box][model.region]
    areas = inside.astype(np.float32) @ model.windows.spread / inside.sum()
    variance = noise.local_variance(appearance, fit.residuals) * np.diag(posterior.residual_covariance)
    # A wave counts if it is more likely there than not, and lies within a sixth of a spacing of its place.
    size, present = appearance.waves(fit, variance)
    aligned = (fit.gains[:, :2] > size / 2) & (present > 0.5)
    pixels, by_knot = model.pixels[inside][:: 1 + inside.sum() // 1000], side_by_side(posterior.mean)
    moved, along_x, along_y = (
        (model.field.design(pixels, axis) @ by_knot).reshape(len(pixels), -1, 2) for axis in (None, 0, 1)
    )
    area = (1 + along_x[..., 0]) * (1 + along_y[..., 1]) - along_x[..., 1] * along_y[..., 0]
    # A tag that is jumped in diastole leaves tissue away from every place that it had in systole.
    peak = int(moved.var(axis=0).sum(axis=1).argmax())
    ones, places = np.ones((len(pixels), 1)), as_complex(moved)
    turns = np.hstack([ones, as_complex(pixels)[:, None] - as_complex(pixels).mean(), places[:, [peak]]])
    strays = np.abs(places - turns @ np.linalg.lstsq(turns, places)[0]) > JUMP * model.grid.spacing
    steps, contrast = np.diff(moved, axis=1, prepend=0), areas @ fit.gains[:, :2].mean(axis=1)
    return xr.Dataset(
        {
            "aligned_share": ("frame", areas @ aligned.mean(axis=1)),
            "folded_share": ("frame", (area < 0.2).mean(axis=0)),
            "stray_share": ("frame", strays.mean(axis=0)),
            "largest_step": ("frame", np.linalg.norm(steps, axis=2).max(axis=0) / model.grid.spacing),
            "tag_contrast": ("frame", contrast.astype(float) / (np.abs(contrast).max() + 1e-30)),
            "residual_covariance": (("frame", "other_frame"), posterior.residual_covariance),
        }
    )


def score_group(posterior: MotionPosterior) -> xr.Dataset:
    """Per block of the wall, the images' log likelihood at the mode, and how much of it is overfitting."""
    model, appearance, residuals = posterior.model, posterior.appearance, posterior.fit.residuals
    density = noise.log_density(appearance, residuals).sum(axis=1, dtype=float)
    by_knot = posterior.gaussian.optimism(posterior.residual_covariance, np.random.default_rng(0))
    # Each knot's part is shared among the pixels under its spline.
    optimism = model.design @ (by_knot / (model.design.sum(axis=0) + 1e-9))
    cells = (model.pixels + model.origin) // (BLOCK * model.grid.spacing)
    block = np.unique(cells @ [1 << 16, 1], return_inverse=True)[1]
    return xr.Dataset(
        {
            "log_likelihood": ("block", np.bincount(block, density)),
            "optimism": ("block", np.bincount(block, optimism)),
        }
    )


def constants_group(model: MotionModel, target: Target, geometry: Geometry) -> xr.Dataset:
    group = xr.Dataset({"tracked": (("x", "y"), model.on_image(model.field.region))})
    if (ventricle := target.ventricle) is None:
        return group
    group["wall"], group["cavity"] = (("x", "y"), ventricle.wall), (("x", "y"), ventricle.cavity)
    points = {"centre": ventricle.centre, "insertion": target.insertion}
    if target.view == "long-axis":
        points["base"], points["apex"] = base_and_apex(ventricle)
    elif geometry.affine is not None and geometry.long_axis is not None:
        group["height"] = (
            (),
            geometry.long_axis @ (geometry.affine @ [*ventricle.centre, 0, 1])[:3],
            {"units": "mm"},
        )
    return group.assign(
        {name: ("axis", np.array(point)) for name, point in points.items() if point is not None}
    )
