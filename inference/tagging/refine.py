"""One frame's displacement field: guessing it, fitting it through quads, and refining it on the image."""

import numpy as np
from scipy import linalg, ndimage

from ...imaging.tagging.separable import blur
from ...imaging.tagging.warp import Resampler
from ...models.tagging.appearance import Appearance
from ...models.tagging.motion import MotionModel
from ...models.tagging.noise import LEAST_VARIANCE, OBSERVATIONS_PER_QUAD

ITERATIONS = 5
SETTLED = 0.02  # tag spacings
DISTINCT = 0.35  # tag spacings between two fields that could lead to different tags
ANATOMY_BLUR = 0.45  # sd in tag spacings; leaves 2% of the tags
ANATOMY_ITERATIONS = 4
BLOOD_FRAMES = 2  # in which blood loses its tags
QUAD_STIFFNESS = 4.0
REDUNDANCY = 3.0  # pixels per observation, until the smoother has measured it


class FrameFitter:
    """Gauss-Newton fits of (knot, 2) coefficients to single frames."""

    def __init__(self, model: MotionModel) -> None:
        self.model, field = model, model.field
        self.at_nodes = field.design(model.centres)
        self._stiffness, self._node_gram = field.banded(model.stiffness), field.products(model.centres)
        self._later = np.minimum(np.add.outer(np.arange(field.width), np.arange(field.size)), field.size - 1)
        # Blood brightens as it loses its tags, so the first frames are compared with all tags filled in.
        filled = ndimage.grey_closing(model.frames[: BLOOD_FRAMES + 1], (1, *2 * [round(model.grid.spacing)]))
        self._filled, self._blurred = (
            Resampler(blur(np.asarray(each), ANATOMY_BLUR * model.grid.spacing), model.corner)
            for each in (filled, model.frames)
        )
        # Blurred images need only a few pixels per quad.
        self._sparse = model.pixels[(model.pixels % max(1, model.grid.spacing // 2) == 0).all(axis=1)]
        self._at_sparse, self._middle = field.design(self._sparse), model.pixels.mean(axis=0)
        self.expect(model.appearance(model.laid))

    def expect(self, appearance: Appearance) -> None:
        """Compare frames with this `appearance` from now on."""
        self.appearance, self._gram = appearance, self.model.field.banded(self.model.gram(appearance.worth))

    def _solve(self, information: np.ndarray, stiffness: float, score: np.ndarray) -> np.ndarray:
        precision = information + stiffness * self._stiffness
        return linalg.solveh_banded(precision, score, overwrite_ab=True, lower=True, check_finite=False)

    def distance(self, change: np.ndarray) -> float:
        """How far a change in the field moves the fastest tenth of the tissue, in tag spacings."""
        x, y = (self.at_nodes @ change).T
        squares = np.partition(x * x + y * y, rank := 9 * len(x) // 10)
        return float(squares[rank]) ** 0.5 / self.model.grid.spacing

    def through(self, shifts: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The smooth field that best gives the nodes these (node, 2) shifts."""
        information = (self._node_gram @ precision).reshape(self._stiffness.shape)
        return self._solve(information, QUAD_STIFFNESS, self.at_nodes.T @ (shifts * precision[:, None]))

    def refine(self, frame: int, expected: np.ndarray, start: np.ndarray, elapsed: float) -> np.ndarray:
        """Climb the frame's posterior from `start`, under a prior that is `elapsed` steps wide around `expected`."""
        model, current, limit = self.model, start, self.model.grid.spacing / 4
        for _ in range(ITERATIONS):
            image, visible = model.pull_back([frame], current[None])
            fit = self.appearance.explain(image)
            evidence = model.evidence(self.appearance, current[None], fit, visible, np.array([REDUNDANCY]))
            score = evidence.score[0] / REDUNDANCY - model.stiffness @ (current - expected) / elapsed
            # One matrix serves x and y. It overstates the weaker direction, which only shortens the step.
            scale = np.sqrt(0.7 * (evidence.sensitivity[0] ** 2).sum(axis=(1, 2)) / REDUNDANCY)
            information = self._gram * scale * scale[self._later]
            step = self._solve(information, 1 / elapsed, score).clip(-limit, limit)
            current = current + step
            if self.distance(step) < SETTLED:
                break
        return current

    def log_predictive(self, frame: int, reference: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """For each of several fields, the log Bayes factor that the frame follows a (pixel,) picture of earlier ones.

        Tags alone fit as well one tag further on. What differs there is the tissue that they lie on.
        """
        windows, images = self.model.windows, self.model.pull_back([frame] * len(fields), fields)[0]
        images, reference = images - images.mean(axis=0), reference - reference.mean()
        gains = (reference @ images / (reference @ reference + 1e-9)).clip(0)
        left, whole = (
            windows.sums(each**2) / windows.sizes + LEAST_VARIANCE
            for each in (images - np.outer(reference, gains), images)
        )
        quads = windows.sizes[:, 0] * (len(images) / self.model.grid.spacing**2 / windows.sizes.sum())
        return -OBSERVATIONS_PER_QUAD / 2 * quads @ np.log(left / whole)

    def follow_anatomy(self, frame: int, last: np.ndarray, start: np.ndarray) -> np.ndarray:
        """`start` plus the affine field that best matches the last frame with the tags blurred away."""
        model, spacing = self.model, self.model.grid.spacing
        anatomy = self._filled if frame <= BLOOD_FRAMES else self._blurred
        nudges = np.array([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])
        arms, at_knots = (
            np.column_stack([np.ones(len(each)), each - self._middle])
            for each in (self._sparse, model.field.knots)
        )
        before = anatomy([frame - 1], (self._sparse + self._at_sparse @ last)[:, None])[0]
        places, affine = self._sparse + self._at_sparse @ start, np.zeros((3, 2))
        for _ in range(ANATOMY_ITERATIONS):
            values = anatomy([frame] * 5, (places + arms @ affine)[:, None] + nudges)[0]
            slopes = (arms[:, :, None] * (values[:, 1::2] - values[:, 2::2])[:, None]).reshape(-1, 6)
            design = np.column_stack([slopes, before, arms])
            step = -np.linalg.lstsq(design, values[:, 0])[0][:6].reshape(3, 2)
            length = np.abs(arms @ step).max() / spacing
            affine += step / max(1, 3 * length)
            if length < DISTINCT / 3:
                break
        return start + at_knots @ affine
