"""Where in the image the left ventricle is: propose every blob that fills quickly, and let the network judge."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import ndimage

from .blood import pure_blood
from .network import label
from .outline import Outline
from .view import View, phase_weights

PROPOSALS = 12
STAGES = 12  # the series is averaged to this many images, among which one shows the cavity filling
SMALLEST_RADIUS = 2.0  # of a blob, in pixels
#: The wall's outer radius over the bright blood's, in diastole and in systole.
WALL_OVER_BLOOD = (1.4, 2.4)


def search(frames: np.ndarray, aspect: np.ndarray) -> Outline | None:
    """The likeliest left ventricle in (x, y, frame) images. `aspect` is the pixels per unit length on each axis."""
    outlines = []
    for centre, radius in islice(_filling_blobs(frames), PROPOSALS):
        low = np.round(centre - radius / 2).clip(0).astype(int)
        high = np.round(centre + radius / 2).astype(int) + 1
        blood = frames[low[0] : high[0], low[1] : high[1]].mean(axis=(0, 1))
        outlines += [look(frames, View(centre, ratio * radius * aspect), blood) for ratio in WALL_OVER_BLOOD]
    for kept in 4, 2:
        outlines = [look_again(frames, outline) for outline in _best_first(outlines)[:kept]]
    return next(iter(_best_first(outlines)), None)


def strongest_blob(frames: np.ndarray) -> np.ndarray:
    """The (x, y) mask of a disc around the patch that fills most clearly, which is usually a ventricle."""
    centre, radius = next(_filling_blobs(frames), (np.zeros(2), 0.0))
    x, y = np.indices(frames.shape[:2])
    return np.hypot(x - centre[0], y - centre[1]) <= max(WALL_OVER_BLOOD) * radius


def look(frames: np.ndarray, view: View, blood: np.ndarray, thorough: bool = False) -> Outline | None:
    return Outline.trace(view, label(view.cut(frames, phase_weights(blood)), thorough))


def look_again(frames: np.ndarray, outline: Outline, thorough: bool = False) -> Outline | None:
    """A better outline, from the view and the blood's curve that this one gives."""
    cavity = outline.masks(frames.shape)[1]
    if not cavity.any():
        return None
    return look(frames, outline.framed(), frames[pure_blood(frames, cavity)].mean(axis=0), thorough)


def _best_first(outlines: list[Outline | None]) -> list[Outline]:
    return sorted((outline for outline in outlines if outline), key=lambda outline: -outline.confidence)


def _filling_blobs(frames: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The centre and radius of each round patch that brightens, strongest first (differences of Gaussians)."""
    parts = np.array_split(frames, min(STAGES, frames.shape[2]), axis=2)
    stages = np.stack([part.mean(axis=2) for part in parts])
    # A rise above all that came before leaves out the edges that breathing moves to and fro.
    rises = (stages[1:] - np.maximum.accumulate(stages)[:-1]).clip(0)
    blobs = []
    for octave in range(int(np.log2(min(frames.shape[:2]) / (3 * SMALLEST_RADIUS))) + 1):
        widths = SMALLEST_RADIUS / np.sqrt(2) * 2 ** (np.arange(3) / 2 - 0.25)
        blurred = np.stack([ndimage.gaussian_filter(rises, (0, w, w), mode="constant") for w in widths])
        for half, response in enumerate(blurred[:-1] - blurred[1:]):
            peaks = (response == ndimage.maximum_filter(response, 3)) & (response > 0.15 * response.max())
            radius = SMALLEST_RADIUS * 2 ** (octave + half / 2)
            blobs += [
                (response[t, x, y], t, x * 2**octave, y * 2**octave, radius) for t, x, y in np.argwhere(peaks)
            ]
        rises = ndimage.gaussian_filter(rises, (0, 0.8, 0.8))[:, ::2, ::2]
    taken: list[tuple[np.ndarray, float]] = []
    for _, _, x, y, radius in sorted(blobs, reverse=True):
        centre = np.array([x, y], float)
        if all(np.hypot(*(centre - other)) > max(size, radius) or radius > 2 * size for other, size in taken):
            taken.append((centre, radius))
            yield centre, radius
