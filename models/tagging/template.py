"""The template of a whole pulled-back cine: fixed anatomy, plus a fixed tag pattern that fades."""

import numpy as np
from scipy import fft

from ...imaging.tagging.grid import carriers, demodulate
from ...imaging.tagging.separable import blur
from ...imaging.tagging.warp import flatten
from .appearance import LEAST_VARIANCE, Appearance

ANATOMY_FLATNESS = 0.03  # total-variation weight, as a share of the mean signal
STRENGTH_WINDOW = 0.7  # sd, in tag spacings
BLOOD_FRAMES = 2
BLOOD_WINDOW = 0.2  # sd, in tag spacings
BLOOD_THRESHOLD = 0.35  # share of the tags' amplitude that the later frames lack


class AlignedCine:
    """The (frame, x, y) `frames` of a cine, pulled back to frame 0.

    `fading` is each frame's tag contrast, as a share of the strongest.
    """

    def __init__(self, frames: np.ndarray, appearance: Appearance) -> None:
        self.frames, self._appearance = frames, appearance
        self._grid, self._weights = grid, weights = appearance.grid, appearance.weights
        bend = np.angle(demodulate(frames[grid.first_clear_frame], grid, width=1.0))
        # Each family's unit wave, in phase with the first clear frame's tags.
        self._waves = np.real(carriers(grid, weights.shape) * np.exp(-1j * bend)).astype(np.float32)
        tags = (self._waves * weights).sum(axis=0)
        contrast = np.tensordot(frames, tags - blur(tags, grid.spacing / 2), 2)
        self.fading = contrast / np.abs(contrast).max()

    def _regress(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The anatomy and the tag pattern.

        The anatomy is held piecewise flat. Otherwise it could take up a shifted copy of the tags, and
        the late frames would drift.
        """
        weight, powers = precision + 1e-3 * precision.mean(), self.fading ** np.arange(3, dtype="f4")[:, None]
        total, *sums = np.tensordot(powers, weight, 1)
        fade, square, frame, product = (
            each / total for each in (*sums, *np.tensordot(powers[:2], weight * self.frames, 1))
        )
        # The small constant keeps the anatomy defined when the tags hardly fade.
        slope = (product - fade * frame) / (square - fade**2 + 1e-3)
        anatomy = flatten(frame - fade * slope, ANATOMY_FLATNESS)
        return anatomy, (product - fade * anatomy) / square

    def fits(self, precision: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Each frame's template under its local gains, fitted to the `usable` pixels of all frames."""
        return self._explained(*self._regress(precision * usable), usable)

    def _explained(self, anatomy: np.ndarray, pattern: np.ndarray, usable: np.ndarray) -> np.ndarray:
        appearance, fits = self._appearance, np.empty_like(self.frames)
        still, fading = appearance.bands(anatomy), appearance.bands(pattern)
        fading[0] = 0  # the constant band is counted once
        for t, frame in enumerate(self.frames):
            fits[t] = appearance.explain(frame, still + self.fading[t] * fading, usable[t])[0]
        return fits

    def free_of_blood_tags(self) -> np.ndarray:
        """Weights from 0 to 1 that leave out tags which the first frames have and the later ones lack.

        Blood keeps its tags for a frame or two. Counted in, they pull frame 0's inner edge out of place.
        """
        early, sd = min(BLOOD_FRAMES, len(self.frames) // 3), BLOOD_WINDOW * self._grid.spacing
        usable, compared = np.ones_like(self.frames), self._weights > 0
        usable[:early] = 0
        anatomy, pattern = self._regress(usable)
        design = np.array([anatomy[compared], pattern[compared]], dtype=float)
        for t, frame in enumerate(self.frames[:early]):
            usable[t] = 1
            for _ in range(3):
                weighted = design * (self._weights * usable[t])[compared] ** 2
                gains = np.linalg.lstsq(weighted @ design.T, weighted @ frame[compared])[0].tolist()
                tags = frame - gains[0] * anatomy
                whole = blur(tags**2, sd) + 1e-12
                share = blur((tags - gains[1] * pattern) ** 2, sd) / whole
                usual = _weighted_median(share[compared], (self._weights * whole)[compared])
                usable[t] = 1 / (1 + np.minimum(share / max(BLOOD_THRESHOLD**2, 3 * usual), 1e6) ** 2) + 1e-3
        return usable

    def tag_strength(self, precision: np.ndarray) -> np.ndarray:
        """The local amplitude of each family of tags, (frame, 2, x, y), in standard errors."""
        anatomy, pattern = self._regress(precision)
        residuals = self.frames - self._explained(anatomy, pattern, np.ones_like(self.frames))
        variances = self.redundancy(residuals) * self._appearance.local_mean(residuals**2) + LEAST_VARIANCE
        sd, strength = STRENGTH_WINDOW * self._grid.spacing, []
        for frame, variance in zip(self.frames, variances, strict=True):
            tags = frame - anatomy
            amplitude = blur((tags - blur(tags, self._grid.spacing / 2)) * self._waves, sd)
            # Where tags vanish early, the fitted anatomy holds their negative, which is not in the frame.
            amplitude = np.minimum(amplitude, np.abs(demodulate(frame, self._grid, STRENGTH_WINDOW)))
            strength.append(amplitude / np.sqrt(variance / (8 * np.pi * sd**2)))
        return np.array(strength)

    def redundancy(self, residuals: np.ndarray) -> float:
        """The residuals' power near the tag frequencies over that of white noise: pixels per observation.

        Scanners interpolate their images, which adds pixels but no information.
        """
        near_tags, ratios = self._appearance.filters[1:].sum(axis=0), []
        for residual in residuals:
            masked = residual * self._weights
            spectrum = np.asarray(fft.rfft2(masked))
            ratios.append(np.vdot(spectrum, near_tags * spectrum).real / (np.vdot(masked, masked) + 1e-12))
        return max(1.0, float(np.median(ratios) / near_tags.sum()))

    def roughness(self, residuals: np.ndarray) -> np.ndarray:
        """Each pixel's residual variance over all frames, relative to its neighbourhood's."""
        squares = residuals**2 + LEAST_VARIANCE
        scale = np.tensordot(squares, self._weights, 2) / self._weights.sum()
        own = blur(np.tensordot(1 / (len(scale) * scale), squares, 1), 0.7) + 0.3
        return own / (self._appearance.local_mean(own) + 1e-9)


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order], dtype=float)
    return float(values[order[np.searchsorted(below, below[-1] / 2)]])
