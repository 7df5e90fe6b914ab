"""How like the earlier frames a new one is under a field. Tags alone fit as well one tag further on.

What differs there is the tissue that they lie on. A sample of the pixels is enough to see that.
"""

import numpy as np
from scipy import ndimage

from ...imaging.tagging.separable import blur
from ...imaging.tagging.warp import Resampler
from ...models.tagging.appearance import Windows
from ...models.tagging.motion import MotionModel
from ...models.tagging.noise import LEAST_VARIANCE, OBSERVATIONS_PER_QUAD
from ...models.tagging.spline import side_by_side
from .refine import DISTINCT

PIXELS_PER_QUAD, MOST_PIXELS = 10, 1500  # in the sample
ANATOMY_BLUR = 0.45  # sd in tag spacings; leaves 2% of the tags
ANATOMY_ITERATIONS = 4
BLOOD_FRAMES = 2  # in which blood loses its tags


class Likeness:
    """Compares frames with a reference: a (pixel,) picture of the earlier ones, at the sampled pixels."""

    def __init__(self, model: MotionModel) -> None:
        self.model, quads = model, len(model.pixels) / model.grid.spacing**2
        count = min(len(model.pixels), round(PIXELS_PER_QUAD * quads), MOST_PIXELS)
        chosen = np.sort(np.random.default_rng(0).choice(len(model.pixels), count, replace=False))
        self._pixels, self._design = model.pixels[chosen], model.design[chosen]
        self._middle = model.pixels.mean(axis=0)
        self._windows = Windows(self._pixels, model.grid.spacing * np.sqrt(PIXELS_PER_QUAD * quads / count))
        self._quads = quads * self._windows.sizes[:, 0] / self._windows.sizes.sum()
        # Blood brightens as it loses its tags, so the first frames are compared with all tags filled in.
        filled = ndimage.grey_closing(model.frames[: BLOOD_FRAMES + 1], (1, *2 * [round(model.grid.spacing)]))
        self._filled, self._blurred = (
            Resampler(blur(np.asarray(each), ANATOMY_BLUR * model.grid.spacing), model.corner)
            for each in (filled, model.frames)
        )

    def pictures(self, frame: int, fields: np.ndarray) -> np.ndarray:
        """The frame under each of the (field, knot, 2) coefficients, less its mean: (pixel, field)."""
        moved = (self._design @ side_by_side(fields)).reshape(len(self._pixels), -1, 2)
        images = self.model.resample([frame] * len(fields), self._pixels[:, None] + moved)[0]
        return images - images.mean(axis=0)

    def log_bayes_factors(self, pictures: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The evidence that each of the `pictures` follows the reference, with a variance for each window."""
        left, whole = (
            self._windows.sums(each**2) / self._windows.sizes + LEAST_VARIANCE
            for each in (pictures - np.outer(reference, _gains(pictures, reference)), pictures)
        )
        return -OBSERVATIONS_PER_QUAD / 2 * self._quads @ np.log(left / whole)

    def follow_anatomy(self, frame: int, last: np.ndarray, start: np.ndarray) -> np.ndarray:
        """`start` plus the affine field that best matches the last frame with the tags blurred away."""
        model, spacing = self.model, self.model.grid.spacing
        anatomy = self._filled if frame <= BLOOD_FRAMES else self._blurred
        nudges = np.array([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])
        arms, at_knots = (
            np.column_stack([np.ones(len(each)), each - self._middle])
            for each in (self._pixels, model.field.knots)
        )
        before = anatomy([frame - 1], (self._pixels + self._design @ last)[:, None])[0]
        places, affine = self._pixels + self._design @ start, np.zeros((3, 2))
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


def _gains(pictures: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (reference @ pictures / (reference @ reference + 1e-9)).clip(0)


def blended(reference: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """The reference with a frame blended in, unless it is unlike it: then its tags have dropped out, and may return."""
    return reference + 0.6 * min(_gains(picture, reference) / 0.6, 1) ** 2 * (picture - reference)
