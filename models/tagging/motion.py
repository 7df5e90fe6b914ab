"""The motion model of one cine: a spline field, its prior, and its link to the images."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.spatial import KDTree

from ...imaging.tagging.grid import TagGrid, lattice_nodes
from ...imaging.tagging.separable import blur
from ...imaging.tagging.tissue import elapsed
from ...imaging.tagging.wall import Ventricle, distance_to
from ...imaging.tagging.warp import Resampler
from . import noise
from .appearance import ANATOMY, Appearance, Fit, Windows, anatomy_bands, tagged_share
from .prior import MotionPrior
from .spline import SplineField, side_by_side

USUAL_STEP = 0.04  # seconds, for which the prior is stated
RIM = 1.0  # pixels around the tissue into which its tags are blurred, and which are compared too
MARGIN = 1.5  # pixels around the tissue that the field covers, so that it holds points on the border
TRAVEL = 5  # tag spacings around the tissue in which it is looked for
NODE_MARGIN = 0.35  # tag spacings around the tissue in which a quad's centre may lie
STRETCH_WEIGHT = 0.1  # prior's parameter: first differences against second
SHIFT_WEIGHT = 1e-4  # makes the prior proper


class Evidence(NamedTuple):
    """What frames say about their fields. `JointGaussian` shows how these make up the information."""

    score: np.ndarray  # (frame, knot, axis): the log likelihood's slope
    sensitivity: np.ndarray  # (frame, knot, 2, axis): the root of a pixel's information around each knot
    strength: np.ndarray  # (frame,): a pixel's mean information along an axis


def _box(mask: np.ndarray, margin: float) -> tuple[slice, ...]:
    pixels, reach = np.argwhere(mask), int(np.ceil(margin))
    ends = zip(pixels.min(axis=0) - reach, pixels.max(axis=0) + reach + 1, mask.shape, strict=True)
    return tuple(slice(int(max(low, 0)), int(min(high, length))) for low, high, length in ends)


class MotionModel:
    """Displacements from frame 0 of the pixels in `tissue`, an (x, y) mask on the (frame, x, y) `frames`.

    Only those pixels are compared with the images, so the tissue is free to slide along its surroundings.
    The field lives on a `box` around them, whose first pixel is `origin`, and positions are counted from
    there. The prior precision of one usual step in its coefficients is `stiffness`, the same for x and y.
    `clock` counts those steps. The tags were laid straight, and `laid` is the field that has bent them by
    frame 0, as first estimated.
    """

    def __init__(
        self,
        frames: np.ndarray,
        times: np.ndarray | None,
        tissue: np.ndarray,
        grid: TagGrid,
        prior: MotionPrior,
    ) -> None:
        self.grid, self.prior, self.shape = grid, prior, tissue.shape
        self.clock = elapsed(len(frames), times) / USUAL_STEP
        self.box, seen = _box(tissue, 2 * grid.spacing), _box(tissue, TRAVEL * grid.spacing)
        self.seen = seen
        self.origin = np.array([side.start for side in self.box])
        #: Where the first pixel of the cropped `frames` lies.
        self.corner = np.array([side.start for side in seen]) - self.origin
        self.frames = (frames[:, *seen] / np.abs(frames[:, tissue]).mean()).astype(np.float32)
        self.resample = Resampler(self.frames, self.corner)

        distance = distance_to(tissue[self.box])
        self.region = distance <= RIM
        self.pixels = np.argwhere(self.region).astype(np.float32)
        _, nearest = cast(tuple, ndimage.distance_transform_edt(~self.region, return_indices=True))
        self._nearest = (np.cumsum(self.region) - 1).reshape(self.region.shape)[tuple(nearest)]
        self.field = field = SplineField(distance <= MARGIN, prior.knot_spacing * grid.spacing)
        self.design = field.design(self.pixels).astype(np.float32)
        self.patches = field.patches(self.pixels)
        self.windows = Windows(self.pixels, grid.spacing)
        self._gather = self.design.T.tocsr()
        self._window_means = _row_means(self._gather @ self.windows.spread, self._stand_ins())
        self._knot_slopes = [
            _row_means(self._gather, self._stand_ins()) @ field.design(self.pixels, axis) for axis in (0, 1)
        ]

        stretch, bend, h = field.differences(1), field.differences(2), prior.knot_spacing
        energy = bend.T @ bend / h**2 + STRETCH_WEIGHT * stretch.T @ stretch
        energy += SHIFT_WEIGHT * h**2 * sparse.eye_array(field.size)
        self.stiffness = sparse.csr_array(energy / (prior.bending_sd * grid.spacing) ** 2)

        clear = self.frames[grid.first_clear_frame][
            *map(slice, -self.corner, self.region.shape - self.corner)
        ]
        self.indices, self.centres = lattice_nodes(clear, grid, distance <= NODE_MARGIN * grid.spacing)
        bent = self.centres - self.indices @ grid.edges
        self._offset = bent.mean(axis=0)
        self.laid = self.field_through(self.centres, bent - self._offset, 0.05 * grid.spacing)

    def _stand_ins(self) -> np.ndarray:
        """For each knot, the nearest one that touches the tissue."""
        knots, touches = self.field.knots, np.flatnonzero(self._gather.sum(axis=1) > 0)
        return touches[KDTree(knots[touches]).query(knots)[1]]

    def field_through(self, points: np.ndarray, values: np.ndarray, sd: float) -> np.ndarray:
        """The (knot, column) coefficients that the prior gives (point, column) values with errors of `sd`."""
        design = self.field.design(points)
        precision = self.field.banded(design.T @ design / sd**2 + self.stiffness)
        return linalg.solveh_banded(precision, design.T @ values / sd**2, lower=True)

    def wall_patterns(self, ventricle: Ventricle) -> np.ndarray:
        """(power, knot, 2) fields: the wall's normal times 1, d and d², for a depth d from -1/2 to 1/2.

        They hold contraction, thickening and its rise towards the cavity. Turned by a right angle they hold
        twist and its shear.
        """
        cavity, wall = ventricle.cavity[self.box], ventricle.wall[self.box]
        depth = blur(distance_to(cavity) - distance_to(~cavity), self.grid.spacing / 3)
        normal = np.array(np.gradient(depth))[:, wall].T
        normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-9
        # An even spread over a range of 1 has a variance of 1/12.
        across = (depth[wall] - depth[wall].mean()) / np.sqrt(12 * depth[wall].var() + 1e-9)
        patterns = (across[:, None, None] ** np.arange(3)[:, None] * normal[:, None]).reshape(len(normal), -1)
        fields = self.field_through(np.argwhere(wall), patterns, 0.02 * self.grid.spacing)
        return fields.reshape(-1, 3, 2).swapaxes(0, 1)

    def pull_back(self, frames: Sequence[int], coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (pixel, frame) values under (frame, knot, 2) fields, and where the tissue is still in view."""
        moved = self.patches.spread(side_by_side(coefficients))
        return self.resample(frames, self.pixels[:, None] + moved.reshape(len(moved), -1, 2))

    def appearance(self, laid: np.ndarray) -> Appearance:
        """The tags as `laid`, on an anatomy that is not yet known."""
        ones = np.ones(len(self.pixels))
        return Appearance(self.windows, self._cycles(laid), np.empty((len(ones), 0)), ones, ones)

    def relearnt(self, before: Appearance, laid: np.ndarray, images: np.ndarray) -> Appearance:
        """The tags as `laid`, with all else learnt from pulled-back `images` in which blood has lost its own."""
        fit = before.explain(images)
        tags = before.tags(fit)
        anatomy = anatomy_bands((images - tags).mean(axis=1), self._nearest, self.region)
        share = before.share[:, 0] * tagged_share(tags, fit.residuals, self.region, self.grid.spacing)
        share = (share / max(np.median(share), 1e-3)).clip(0.1, 1.5)
        weights = noise.pixel_weights(fit.residuals, self.region)
        # Where tags end, blur carries their phase on outwards, which looks like thickening.
        fall = np.array(np.gradient(share[self._nearest]))[:, self.region].T @ self.grid.waves.T
        fringe = np.vecdot(fall, np.sin(2 * np.pi * (cycles := self._cycles(laid)))) * 2 * np.pi
        return Appearance(self.windows, cycles, np.insert(anatomy, 1, fringe, axis=1), share, weights)

    def _cycles(self, laid: np.ndarray) -> np.ndarray:
        return (self.pixels - self.design @ laid - self._offset) @ self.grid.waves.T

    def gradients(self, coefficients: np.ndarray) -> np.ndarray:
        """The (frame, knot, 2, 2) deformation gradient of the tissue around each knot."""
        flat = side_by_side(coefficients)
        slopes = np.stack([slope @ flat for slope in self._knot_slopes], axis=-1)
        return np.eye(2) + slopes.reshape(len(flat), -1, 2, 2).swapaxes(0, 1)

    def evidence(
        self,
        appearance: Appearance,
        coefficients: np.ndarray,
        fit: Fit,
        visible: np.ndarray,
        redundancy: np.ndarray,
    ) -> Evidence:
        """Linearise the likelihood about (frame, knot, 2) coefficients, with its errors taken as independent.

        `redundancy` is each frame's number of pixels per independent observation.
        """
        variance = noise.local_variance(appearance, fit.residuals)
        roots = np.sqrt(noise.precisions(appearance, fit.residuals, variance)) * visible
        amplitudes, present = appearance.waves(fit, variance * redundancy.astype(np.float32))
        # The gradient is the template's. The frame's own would count noise as detail.
        families = (
            self.windows.at_pixels(amplitudes * present) * appearance.slopes[:, :, None] * roots[:, None]
        )
        x, y = (a * families[:, 0] + b * families[:, 1] for a, b in (2 * np.pi * self.grid.waves.T).tolist())
        if appearance.edges is not None:
            # Edges help only beside tags, which show how far they have slipped.
            gain = self.windows.at_pixels(fit.gains[:, ANATOMY] * present.max(axis=1)) * roots
            x, y = x + gain * appearance.edges[:, :1], y + gain * appearance.edges[:, 1:]
        xx, xy, yy = (self.windows.sums(each) / appearance.totals for each in (x * x, x * y, y * y))

        strength = np.average(xx + yy, axis=0, weights=appearance.totals[:, 0]) / 2
        whitened = roots * fit.residuals
        score = np.array([-self.patches.collect(each * whitened).T for each in (x, y)])

        xx, xy, yy = ((self._window_means @ each).T.astype(float) for each in (xx, xy, yy))
        shared = np.sqrt(np.maximum(xx * yy - xy**2, 0))
        root = np.array([[xx + shared, xy], [xy, yy + shared]]) / np.sqrt(xx + yy + 2 * shared + 1e-20)
        (xx, xy), (yx, yy) = np.moveaxis(self.gradients(coefficients), (2, 3), (0, 1))
        inverse = np.array([[yy, -xy], [-yx, xx]]) / np.maximum(xx * yy - xy * yx, 0.3)
        return Evidence(
            np.einsum("mtk,matk->tka", score, inverse), np.einsum("fmtk,matk->tkfa", root, inverse), strength
        )

    def aligned_mean(self, frames: Sequence[int], coefficients: np.ndarray) -> np.ndarray:
        """The mean of whole cropped `frames`, each pulled back by its field, which is carried on past the tissue."""
        places = np.indices(self.frames.shape[1:]).reshape(2, -1).T + self.corner
        nearest = self._nearest[tuple(places.clip(0, np.array(self.region.shape) - 1).T)]
        moved = np.array([(self.design @ each)[nearest].T for each in coefficients], np.float32)
        moved = blur(moved.reshape(-1, 2, *self.frames.shape[1:]), self.grid.spacing / 4)
        images = self.resample(frames, places[:, None] + moved.reshape(len(moved), 2, -1).transpose(2, 0, 1))[
            0
        ]
        return images.mean(axis=1).reshape(self.frames.shape[1:])

    def on_image(self, values: np.ndarray) -> np.ndarray:
        """(..., x, y) values on the box as whole images that are 0 elsewhere."""
        whole = np.zeros((*values.shape[:-2], *self.shape), values.dtype)
        whole[..., *self.box] = values
        return whole


def _row_means(weights: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    chosen = sparse.csr_array(weights)[rows]
    return sparse.csr_array(chosen / chosen.sum(axis=1)[:, None])
