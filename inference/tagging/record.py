"""The tracker's arrays as the groups of an ArviZ DataTree."""

import numpy as np
import xarray as xr

from ...imaging.tagging.grid import demodulate
from ...imaging.tagging.wall import Ventricle
from ...models.tagging.motion import MotionModel
from ...models.tagging.quilt import DEAD
from ...models.tagging.template import AlignedCine
from .forward import ForwardPass, FrameResult
from .moves import MOVES
from .smoother import MotionPosterior

SAMPLE = ("chain", "draw", "frame")


def motion_group(model: MotionModel, posterior: MotionPosterior, chains: int) -> xr.Dataset:
    draws = posterior.draws.reshape(chains, -1, *posterior.mean.shape)
    field = model.field
    facts = {"origin": model.origin, "extent": field.region.shape, "knot_spacing": field.knot_spacing}
    factors = ("chain", "draw", "direction"), posterior.strain_factors.reshape(chains, -1, 2)
    variables = {"coefficients": ((*SAMPLE, "knot", "axis"), draws), "strain_factor": factors}
    return xr.Dataset(variables, attrs=facts)


def quilt_group(forward: ForwardPass, results: list[FrameResult], posterior: MotionPosterior) -> xr.Dataset:
    """Every kept sweep's live count, and per node the mode, its probability and each chain's own choice."""
    quilts, design = [result.quilt for result in results], forward.model.design(forward.centres)
    matched = np.full((len(results), len(forward.centres), 2), np.nan)
    for frame, result in enumerate(results):
        live = result.quilt.mode != DEAD
        matched[frame, live] = result.quads.centres[result.quilt.mode[live]]
    by_node = ("frame", "node")
    return xr.Dataset(
        {
            "live_quads": (SAMPLE, np.stack([(q.mappings != DEAD).sum(axis=2) for q in quilts], axis=-1)),
            "mode": (by_node, [q.mode for q in quilts]),
            "probability": (by_node, [q.probability for q in quilts]),
            "chains_agree": (by_node, [q.chains_agree for q in quilts]),
            "matched_centre": ((*by_node, "axis"), matched),
            "position": ((*by_node, "axis"), [forward.centres + design @ mean for mean in posterior.mean]),
            "lattice_index": (("node", "family"), forward.lattice.indices),
            "acceptance": (("frame", "move"), [q.accepted / np.maximum(q.proposed, 1) for q in quilts]),
        },
        {"move": list(MOVES)},
    )


def quads_group(results: list[FrameResult]) -> xr.Dataset:
    """All frames' potential quads in one list. A quilt's `mode` counts from its frame's first."""
    quads = [result.quads for result in results]
    return xr.Dataset(
        {
            "in_frame": ("quad", np.repeat(np.arange(len(quads)), [len(q) for q in quads])),
            "vertices": (("quad", "corner", "axis"), np.concatenate([q.vertices for q in quads], dtype="f4")),
            "certainty": ("quad", np.concatenate([q.certainty for q in quads], dtype="f4")),
        }
    )


def fit_group(model: MotionModel, posterior: MotionPosterior, judged: np.ndarray) -> xr.Dataset:
    """Signs of lost tracking in each frame, as shares of the (x, y) `judged` pixels."""
    inside, grid, images = judged[model.box], model.grid, model.pull_back_all(posterior.mean)[0]
    tags = demodulate(images, grid, width=0.6)[..., inside]
    turn = tags * tags[grid.first_clear_frame].conj()
    aligned = (turn.real > np.abs(turn) / 2).all(axis=1)  # within a sixth of a spacing, in both families
    steps = model.field.displacement(np.diff(posterior.mean, axis=0, prepend=0))[..., inside]
    return xr.Dataset(
        {
            "aligned_share": ("frame", aligned.mean(axis=1)),
            "folded_share": ("frame", (model.area_ratios(posterior.mean)[:, inside] < 0.2).mean(axis=1)),
            "largest_step": ("frame", np.linalg.norm(steps, axis=1).max(axis=1) / grid.spacing),
            "tag_contrast": ("frame", AlignedCine(images, model.appearance).fading.astype(float)),
        }
    )


def constants_group(model: MotionModel, ventricle: Ventricle | None) -> xr.Dataset:
    group = xr.Dataset({"tracked": (("x", "y"), model.on_image(model.field.region))})
    if ventricle is not None:
        group["wall"], group["cavity"] = (("x", "y"), ventricle.wall), (("x", "y"), ventricle.cavity)
        group["centre"] = "axis", np.array(ventricle.centre)
    return group
