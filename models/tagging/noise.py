"""The residuals' distribution, learnt from the cine: Student-t, with local variances and correlation.

A residual's variance is its pixel's own factor, which is large at edges, times a level that is smooth in each
frame. Only noise near the tags' frequency can move them, so the correlation in space enters as the power
there, and the correlation in time as the covariance between frames there.
"""

import numpy as np
from scipy import fft
from scipy.spatial.distance import cdist

from ...imaging.tagging.separable import blur
from .appearance import Appearance

DEGREES_OF_FREEDOM = 4.0  # prior's parameter
LEAST_VARIANCE = 1e-5  # of a signal whose mean is 1
NEAR_TAGS = 0.4  # half-width of the ring of frequencies around the tags', as a share of theirs
OBSERVATIONS_PER_QUAD = 4 * np.pi * NEAR_TAGS  # that ring's area
PROBES = 8
STATIC = 0.5  # prior's parameter: the lasting part of an error from blur, over its part at end-systole
BORDER_RANGE = 2.0  # prior's parameter: tag spacings over which a border's shift is alike


def pixel_weights(residuals: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Each pixel's relative precision, from its and its neighbours' (pixel, frame) residuals."""
    squares = residuals**2 + LEAST_VARIANCE
    images = np.array([region, region], np.float32)
    images[0, region] = (squares / squares.mean(axis=0)).mean(axis=1)
    total, count = blur(images, 0.7)[:, region]
    weights = 1 / (total / count + 0.1)
    return weights / weights.mean()


def local_variance(appearance: Appearance, residuals: np.ndarray) -> np.ndarray:
    """The (window, frame) variance of a pixel of weight 1."""
    sums = appearance.windows.sums(appearance.weights * residuals**2)
    return sums / appearance.windows.sizes + LEAST_VARIANCE


def precisions(appearance: Appearance, residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The (pixel, frame) precisions that the Student-t gives these residuals."""
    own = appearance.windows.spread @ variance / appearance.weights
    return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * own + residuals**2)


def log_density(appearance: Appearance, residuals: np.ndarray) -> np.ndarray:
    """Each residual's Gaussian log density under its local variance."""
    variance = appearance.windows.spread @ local_variance(appearance, residuals) / appearance.weights
    return -0.5 * (np.log(2 * np.pi * variance) + residuals**2 / variance)


class Correlation:
    """Measures the covariance between frames of standardised residuals in `region`, near the tags' frequency.

    It is the identity for white noise. Interpolated pixels, which add no information, raise its diagonal.
    """

    def __init__(self, region: np.ndarray, spacing: float) -> None:
        self._region, self._shape = region, [fft.next_fast_len(n, real=True) for n in region.shape]
        radius = np.hypot(fft.fftfreq(self._shape[0])[:, None], fft.rfftfreq(self._shape[1])) * spacing
        self._ring = np.abs(radius - 1) < NEAR_TAGS

    def _power(self, values: np.ndarray) -> np.ndarray:
        images = np.zeros((values.shape[1], *self._region.shape), np.float32)
        images[:, self._region] = values.T
        spectra = np.asarray(fft.rfft2(images, self._shape))[:, self._ring]
        return np.real(spectra @ spectra.conj().T).astype(float)

    def _white_power(self, appearance: Appearance) -> float:
        """What is left of white noise once gains and motion are fitted to it, which both take their share."""
        root = np.sqrt(appearance.weights)
        noise = np.random.default_rng(0).standard_normal((len(root), PROBES), np.float32) / root
        left = appearance.explain(noise).residuals
        for family, moved in enumerate(appearance.misalignment(left).swapaxes(0, 1)):
            left -= appearance.slopes[:, [family]] * (appearance.windows.spread @ moved)
        return float(np.trace(self._power(left * root)) / PROBES)

    def __call__(self, appearance: Appearance, residuals: np.ndarray) -> np.ndarray:
        """The (frame, frame) covariance: white noise plus the patterns that stand out from it."""
        roots = np.sqrt(precisions(appearance, residuals, local_variance(appearance, residuals)))
        values, vectors = np.linalg.eigh(self._power(roots * residuals) / self._white_power(appearance))
        return vectors * np.maximum(values, max(np.median(values), 1e-2)) @ vectors.T


def persistence(deformation: np.ndarray) -> np.ndarray:
    """The (frame, 2) time courses of an error that comes from blur.

    One arrives when the blood has lost its tags, and stays. The other follows the (frame,) `deformation`.
    """
    return np.column_stack(
        [STATIC * (np.arange(len(deformation)) > 0), deformation / (deformation.max() + 1e-9)]
    )


def border_shifts(
    patterns: np.ndarray, knots: np.ndarray, spacing: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, knot, 2) draws of a shift of sd 1 at each border, shared by all of it, and of another that varies.

    `patterns` are the model's `wall_patterns`. A shift falls off with the square of the depth from its border.
    """
    borders = np.tensordot([[0.25, -1, 1], [0.25, 1, 1]], patterns, 1)
    squares = cdist(knots, knots, "sqeuclidean") / (BORDER_RANGE * spacing) ** 2
    near = (np.exp(-squares.clip(max=9)) * (squares < 9)).astype(np.float32)  # subnormal tails are slow
    near /= np.linalg.norm(near, axis=0)
    local = rng.standard_normal((2 * count, len(knots)), np.float32) @ near
    sizes = (rng.standard_normal((2 * count, 1), np.float32) + local).reshape(count, 2, -1, 1)
    return (sizes * borders.astype(np.float32)).sum(axis=1)
