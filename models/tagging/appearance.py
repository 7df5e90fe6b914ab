"""What the tissue should look like in a frame that the motion has pulled back to frame 0.

The scanner lays a regular grid, so a pulled-back frame holds known waves on top of the anatomy. Each of
these gets a smooth local gain, which absorbs fading, shading and blur. It is mainly the waves that say where
the tissue is. Other tissue passes through the slice, so the anatomy's edges may slip past the tags.

Values at the compared pixels are (pixel, frame) arrays in single precision.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse, special
from scipy.spatial import KDTree

from ...imaging.tagging.separable import blur
from ...imaging.tagging.warp import flatten
from .patches import Patches

WINDOW = 0.8  # tag spacings: the sd over which a gain is smooth; a window must hold a whole wave
POOLING = 0.001  # weight of the whole frame in each window's regression, which keeps that well posed
ANATOMY_FLATNESS = 0.035  # prior's parameter: total-variation weight, as a share of the mean signal
TAG_AMPLITUDE = 0.1  # prior's parameter: sd of a wave that is still there, as a share of the mean signal
FALSE_WAVES = 0.15  # the share of windows in which edges alone can pass for a wave, in a frame without tags
SHARE_BLUR = 0.25  # tag spacings: the least sd that bridges the zeros of a wave
SLIP_RIDGE = 0.003  # prior's parameter: the squared slope of an edge whose slip the data half determine
WAVES = 5  # bands: the two families, their product and their second harmonics
ANATOMY = WAVES + 1  # its band, which follows the constant


class Windows:
    """Overlapping neighbourhoods of the (pixel, 2) `pixels`, one for each cell of a grid of `spacing`."""

    def __init__(self, pixels: np.ndarray, spacing: float) -> None:
        corners = (pixels // spacing).astype(int)[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
        tents = (1 - np.abs(pixels[:, None] / spacing - corners)).prod(axis=2).astype(np.float32)
        used, cell = np.unique(corners @ [1 << 16, 1], return_inverse=True)
        self.count = len(used)
        #: Interpolates from the cells to the pixels.
        self.spread = sparse.csr_array((tents.ravel(), cell.ravel(), 4 * np.arange(len(pixels) + 1)))
        self.patches = Patches(cell.reshape(-1, 4), tents, self.count)
        tree = KDTree(np.column_stack(np.divmod(used, 1 << 16)))
        near = tree.sparse_distance_matrix(tree, 3 * WINDOW, output_type="ndarray")
        weights = np.exp(-0.5 * (near["v"] / WINDOW) ** 2).astype(np.float32)
        self._blend = sparse.csr_array((weights, (near["i"], near["j"])))
        self.sizes = self.sums(np.ones((len(pixels), 1), np.float32)) + 1e-9

    def at_pixels(self, values: np.ndarray) -> np.ndarray:
        """(window, ...) values, interpolated to the pixels."""
        return self.patches.spread(values.reshape(self.count, -1)).reshape(-1, *values.shape[1:])

    def sums(self, values: np.ndarray, patches: Patches | None = None) -> np.ndarray:
        """Each window's weighted sum of (pixel, frame) values; for each band, if `patches` has some."""
        sums = self._blend @ (patches or self.patches).collect(values)
        return sums.reshape(self.count, -1, values.shape[1]) if patches else sums


class Fit(NamedTuple):
    """Pulled-back frames, explained."""

    residuals: np.ndarray  # (pixel, frame)
    gains: np.ndarray  # (window, band, frame); the first bands are the two families


class Appearance:
    """Local regressions on the tags, whose (pixel, 2) phases are `cycles`, and on (pixel, band) `anatomy`.

    The anatomy's last two bands are its slopes along x and y, so their gains are its slip; `edges` is what is
    left of those slopes. `share` is how much of each pixel holds tags, and `weights` are the pixels' relative
    precisions. `slopes` holds each family's change per radian of motion, less what the gains would absorb of it.
    """

    def __init__(
        self,
        windows: Windows,
        cycles: np.ndarray,
        anatomy: np.ndarray,
        share: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.windows, self.share = windows, share.astype(np.float32)[:, None]
        self.weights = weights.astype(np.float32)[:, None]
        turns = (2 * np.pi * (cycles % 1)).astype(np.float32)
        waves = np.cos(turns)
        tags = self.share * np.column_stack([waves, waves.prod(axis=1), 2 * waves**2 - 1])
        bands = np.hstack([tags, np.ones_like(self.share), anatomy], dtype=np.float32)
        self._bands = windows.patches.times(bands)
        moments = self._pooled(bands).astype(float)
        moments += 1e-5 * moments[:, WAVES, WAVES].max() * np.eye(moments.shape[1])
        if anatomy.shape[1] > 1:
            moments[:, [-2, -1], [-2, -1]] += SLIP_RIDGE * moments[:, WAVES, WAVES, None]
        self._inverse = np.linalg.inv(moments).astype(np.float32)
        left = self.explain(np.hstack([-np.sin(turns) * self.share, bands[:, -2:]])).residuals
        self.slopes, self.edges = left[:, :2], left[:, 2:] if anatomy.shape[1] else None
        self._slopes = windows.patches.times(self.weights * self.slopes)
        #: Each pixel's relative information about the motion.
        self.worth = self.weights * self.share**2
        self.totals = windows.sums(self.worth) + 1e-9
        self.slope_squares = windows.sums(self.weights * self.slopes**2) + 1e-9

    def _pooled(self, values: np.ndarray) -> np.ndarray:
        sums = self.windows.sums(self.weights * values, self._bands)
        return sums + POOLING * sums.mean(axis=0)

    def explain(self, images: np.ndarray) -> Fit:
        """Fit the gains to (pixel, frame) images."""
        gains = self._inverse @ self._pooled(images)
        return Fit(images - self._bands.spread(gains), gains)

    def tags(self, fit: Fit) -> np.ndarray:
        """The fitted tags, (pixel, frame)."""
        return self._bands.spread(fit.gains * (np.arange(fit.gains.shape[1]) < WAVES)[:, None])

    def misalignment(self, residuals: np.ndarray) -> np.ndarray:
        """The (window, family, frame) amplitude of the waves that are a quarter of a cycle out of place."""
        return self.windows.sums(residuals, self._slopes) / self.slope_squares[:, :, None]

    def waves(self, fit: Fit, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each family's (window, family, frame) amplitude, and the probability that it is there at all.

        A field that is fitted to noise would look sure of itself. So a wave is, with even odds, gone or
        Gaussian, given the (window, frame) noise `variance` of a pixel of weight 1.
        """
        squares = fit.gains[:, :2] ** 2 + self.misalignment(fit.residuals) ** 2
        # The squares of a Gaussian window's weights add up to half of their sum.
        error = variance[:, None] / (2 * self.slope_squares[:, :, None])
        ratio = TAG_AMPLITUDE**2 / error
        present = special.expit(squares / (2 * error) * ratio / (1 + ratio) - np.log1p(ratio))
        share = np.average(present.mean(axis=1), axis=0, weights=self.totals[:, 0])
        return np.sqrt(squares), present * np.clip(share / FALSE_WAVES - 1, 0, 1)


def anatomy_bands(untagged: np.ndarray, nearest: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The anatomy and its two slopes, (pixel, 3), from the (pixel,) mean of the untagged frames.

    It is held piecewise flat, or it could take up a shifted copy of the tags. `nearest` gives each (x, y)
    pixel's nearest one in `region`.
    """
    flat = flatten(untagged[nearest].astype(float), ANATOMY_FLATNESS)[region]
    slopes = [ndimage.correlate1d(flat[nearest], [-0.5, 0, 0.5], axis)[region] for axis in (0, 1)]
    return np.column_stack([flat - flat.mean(), *slopes])


def tagged_share(tags: np.ndarray, residuals: np.ndarray, region: np.ndarray, spacing: float) -> np.ndarray:
    """How much of its fitted (pixel, frame) `tags` each pixel of `region` shows: less where blood or lung is."""
    images = np.zeros((2, *region.shape), np.float32)
    images[:, region] = np.vecdot(tags, tags + residuals), np.vecdot(tags, tags)
    shown, fitted = blur(images, SHARE_BLUR * spacing)[:, region]
    return shown / (fitted + 1e-12)
