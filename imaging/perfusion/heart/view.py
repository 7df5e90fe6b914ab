"""What the network sees: seven phases of the bolus, in a square around a possible left ventricle.

A view depends on neither the frame times, the pixel size nor the signal's unit.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

SIZE = 64  # the view's side, in its own pixels
RADIUS = 18.0  # of the wall's outer border, in a well-framed view
#: The phases' borders, in rise times after the bolus reaches the cavity: baseline, right ventricle, upslope,
#: peak, and three of the wall's enhancement.
PHASE_BORDERS = np.array([-5, -1.5, 0, 1, 2, 3.5, 6, 12])

_MIDDLE = (SIZE - 1) / 2
_CENTRAL = np.hypot(*(np.indices((SIZE, SIZE)) - _MIDDLE)) < RADIUS


@dataclass(frozen=True, eq=False)
class View:
    """A square of the image. `centre` and `radius` are the heart's supposed ones, as (x, y) in pixels."""

    centre: np.ndarray
    radius: np.ndarray

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """The image's coordinates of the view's (..., 2) points."""
        return self.centre + (points - _MIDDLE) * self.radius / RADIUS

    def from_image(self, points: np.ndarray) -> np.ndarray:
        return _MIDDLE + (points - self.centre) * RADIUS / self.radius

    def cut(self, frames: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The (phase, SIZE, SIZE) means of (x, y, frame) images. Beyond the image, its border repeats."""
        step = self.radius / RADIUS
        first, last = self.to_image(np.array([[0, 0], [SIZE - 1, SIZE - 1]]))
        low = np.maximum(first - 3 * step, 0).astype(int)
        high = np.ceil(last + 3 * step).astype(int) + 1
        phases = np.moveaxis(frames[low[0] : high[0], low[1] : high[1]] @ weights.T, 2, 0)
        phases = ndimage.gaussian_filter(
            phases, (0, *0.4 * np.sqrt(np.maximum(step**2 - 1, 0)))
        )  # no aliasing
        return np.stack(
            [ndimage.affine_transform(p, step, first - low, (SIZE, SIZE), mode="nearest") for p in phases]
        )


def phase_weights(blood: np.ndarray) -> np.ndarray:
    """The (phase, frame) weights that average a series into phases, from the cavity's curve."""
    rise = blood - np.minimum.accumulate(blood)
    steep = max(int(np.argmax(rise >= 0.5 * rise.max())), 1)
    foot = np.flatnonzero(rise[:steep] <= 0.15 * rise.max())[-1]
    # A saturated curve can climb higher on recirculation than on the first pass.
    levelled = (rise >= 0.85 * rise.max()) | (np.diff(rise, append=0) <= 0)
    crest = steep + np.argmax(levelled[steep:])
    borders = foot + 0.5 + PHASE_BORDERS * max(crest - foot, 2)
    starts, ends = borders[:-1, None].clip(0, len(blood) - 1), borders[1:, None].clip(1, len(blood))
    frames = np.arange(len(blood))
    weights = (np.minimum(ends, frames + 1) - np.maximum(starts, frames)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def channels_of(phases: np.ndarray) -> np.ndarray:
    """The network's input: each phase, and each one's rise, compressed so that blood does not drown the wall."""
    signal, rise = phases - np.percentile(phases[0], 2), phases[1:] - phases[0]
    least = 0.01 * np.abs(rise[:, _CENTRAL]).max() + np.finfo(np.float32).tiny
    scaled = [part / max(np.median(np.abs(part[-3:, _CENTRAL])), least) for part in (signal, rise)]
    return (np.arcsinh(2 * np.concatenate(scaled)) - 1).astype(np.float32)
