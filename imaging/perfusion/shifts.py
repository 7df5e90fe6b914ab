"""One in-plane shift of the heart per frame, however far it has moved.

Contrast changes every structure's brightness but moves no edge, so frames are matched by their edges'
directions (normalised gradient fields), each against the sum of all the others.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy import fft, ndimage

# An edge has half its weight where its squared slope is this mixture of the frame's median and largest.
EDGE_OVER_TYPICAL, EDGE_OVER_PEAK = 6.0, 0.02
PASSES = 5
NEAR_WEIGHT = 30.0  # of a frame's neighbours in its target, against 1 for distant frames
# Twice the log-likelihood ratio that a match or a move must reach. Noise alone gives about 20.
LEAST_EVIDENCE = 40.0
# Changes of contrast can mimic a shift of nearly this many pixels, so a series must move more.
LEAST_MOTION = 0.5
# Pixels. Resampling would cost more than so small a fraction does.
LEAST_FRACTION = 0.12


class Match(NamedTuple):
    """A frame's shift, and its standard error, which is infinite if the frame shows too little."""

    shift: np.ndarray
    error: float


def reach_of(heart: np.ndarray) -> int:
    """The largest shift that is searched, in pixels: three quarters of the heart's radius."""
    return max(4, round(0.75 * np.sqrt(heart.sum() / np.pi)))


def find_shifts(
    frames: np.ndarray, wall: np.ndarray, heart: np.ndarray, mask_frame: int | None
) -> np.ndarray:
    """How far the heart lies from its masks in each of the (x, y, frame) images, as (frame, 2) pixels.

    `heart` is the wall with its cavity. Without a `mask_frame`, or if that frame shows too little, the
    masks belong to whichever of the heart's positions they fit best. A still series gives zeros.
    """
    images = np.moveaxis(frames, 2, 0)
    images = ((images - images.mean()) / (images.std() or 1)).astype(np.float32, order="C")
    matcher = _Matcher(images, heart)
    contrast = ndimage.median_filter(images[:, matcher.window].std(axis=1), 3, mode="nearest")
    # Frames before the bolus can share no feature with the rest, so they cannot prove motion.
    enhanced = np.arange(len(images)) >= np.argmax(contrast >= 0.3 * contrast.max())
    shifts = matcher.follow(int(np.argmax(contrast)))
    errors = np.full(len(images), np.inf)
    for _ in range(PASSES):
        # From the middle of the breath, both of its ends are within reach.
        shifts, errors = matcher.improve(shifts - np.round(np.median(shifts, axis=0)))
        witnesses = enhanced & (errors < LEAST_MOTION / 3)
        if not witnesses.any():
            return np.zeros_like(shifts)
        wander = np.abs(shifts - np.median(shifts[witnesses], axis=0)).max(axis=1)
        if not (wander > LEAST_MOTION + 2 * errors)[witnesses].any():
            return np.zeros_like(shifts)
    sure = errors <= max(LEAST_FRACTION, errors.min())
    shifts = _drop_needless_fractions(shifts, sure)
    if mask_frame is not None and sure[mask_frame]:
        shifts = shifts - shifts[mask_frame]
    else:
        places = np.argwhere(wall) - shifts[sure, None]
        shifts = shifts - shifts[sure][best_position(_align(images[sure], shifts[sure]), places)]
    whole = np.abs(shifts - np.round(shifts)) < np.maximum(LEAST_FRACTION, 2 * errors)[:, None]
    shifts = np.where(whole, np.round(shifts), shifts)
    return np.where(np.isfinite(errors)[:, None], shifts, 0.0) + 0.0


def align(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Undo the `shifts` of (x, y, frame) images. Whole pixels are copied, and fractions sinc-interpolated.

    MR images are band-limited, so sinc interpolation neither blurs them nor colours their noise.
    """
    return np.moveaxis(_align(np.moveaxis(frames, 2, 0), shifts), 0, 2)


def _align(images: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return np.stack([_move(image, shift) for image, shift in zip(images, shifts, strict=True)])


def _move(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    for axis, step in enumerate(shift):
        if step == 0:
            continue
        size, whole = image.shape[axis], round(step)
        if step != whole:
            # The mirrored copy avoids a jump at the border.
            spectrum = cast(
                np.ndarray, fft.rfft(np.concatenate([image, np.flip(image, axis)], axis), axis=axis)
            )
            spectrum *= np.expand_dims(
                np.exp(1j * np.pi * (step - whole) * np.arange(size + 1) / size), 1 - axis
            )
            image = cast(np.ndarray, fft.irfft(spectrum, axis=axis))
        image = image.take((np.arange(size) + whole).clip(0, size - 1), axis)
    return image


def _edges(images: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Each pixel's edge as a complex number: its direction doubled, and a size that levels off near 1.

    Doubling makes an edge look the same whichever side is brighter. Levelling lets the wall's faint outer
    edge count beside the blood's strong one, which ties the phases of the bolus to each other.
    """
    smooth = ndimage.gaussian_filter(images, (0, 0.8, 0.8), mode="nearest", truncate=3)
    slope_x, slope_y = np.gradient(smooth, axis=(1, 2))
    slope = np.asarray(slope_x + 1j * slope_y, np.complex64)
    slope -= slope[:, window].mean(axis=1)[:, None, None]  # coil shading
    power = slope.real**2 + slope.imag**2
    typical = np.median(power[:, window], axis=1)[:, None, None]
    peak = power[:, window].max(axis=1)[:, None, None]
    edges = slope**2 / (power + EDGE_OVER_TYPICAL * typical + EDGE_OVER_PEAK * peak + 1e-12)
    return edges.astype(np.complex64)


class _Matcher:
    """Tries every whole-pixel shift of a frame at once, by correlation in Fourier space."""

    def __init__(self, images: np.ndarray, heart: np.ndarray) -> None:
        self.reach = reach = reach_of(heart)
        # The chest wall does not move with the heart, so only the heart and its rim are compared.
        self.window = cast(np.ndarray, ndimage.distance_transform_edt(~heart)) <= 0.4 * reach + 2
        self.edges = _edges(images, self.window)
        self.size = [cast(int, fft.next_fast_len(size + 2 * reach)) for size in heart.shape]
        padded = np.pad(self.edges, ((0, 0), (reach, reach), (reach, reach)))
        self.spectra = self._transform(padded)
        box = self._transform(self.window.astype(np.float32)).conj()
        self.energy = np.maximum(self._correlate(self._transform(np.abs(padded) ** 2) * box), 1e-6)

    def follow(self, anchor: int) -> np.ndarray:
        """First shifts, outwards from the anchor frame, each against the frames before it."""
        count = len(self.edges)
        shifts = np.zeros((count, 2))
        target = self.edges[anchor].copy()
        for index in sorted(range(count), key=lambda index: abs(index - anchor))[1:]:
            shifts[index] = self._match(index, target).shift
            target = 0.85 * target + self._moved(index, shifts[index])
        return shifts

    def improve(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match each frame to the sum of the others. Returns shifts and standard errors."""
        aligned = np.stack([self._moved(index, shift) for index, shift in enumerate(shifts)])
        apart = np.abs(np.subtract.outer(*[np.arange(len(shifts))] * 2))
        # Near frames have the same edges, and keep a thin wall's inner one from matching its outer one.
        weights = 1 + NEAR_WEIGHT * np.exp(-apart / (0.05 * len(shifts)))
        # A frame's own noise, which its neighbours can share, would hold it where it is.
        weights[apart <= 1] = 0
        targets = np.tensordot(weights.astype(np.complex64), aligned, 1)
        matches = [self._match(index, target) for index, target in enumerate(targets)]
        return np.array([match.shift for match in matches]), np.array([match.error for match in matches])

    def _moved(self, index: int, shift: np.ndarray) -> np.ndarray:
        """Linear interpolation is enough here, since a sum of many frames is blurred anyway."""
        edges = self.edges[index]
        for axis, step in zip(np.eye(2), shift.tolist(), strict=True):
            whole, part = divmod(step, 1)
            edges = (1 - part) * _move(edges, whole * axis) + part * _move(edges, (whole + 1) * axis)
        return edges

    def _match(self, index: int, target: np.ndarray) -> Match:
        target = target * self.window
        target = (target / (np.linalg.norm(target) + 1e-12)).astype(np.complex64)
        fit = self._correlate(self.spectra[index] * self._transform(target).conj()).astype(float)
        agreement = np.clip(fit / np.sqrt(self.energy[index]), 1e-6, 0.9999)
        x, y = np.unravel_index(np.argmax(agreement), agreement.shape)
        best = np.array([x, y]) - self.reach
        residual = _move(self.edges[index], best) * self.window - fit[x, y] * target
        samples = 2 * self.window.sum() / _correlation_area(residual)
        evidence = -samples * np.log(1 - agreement**2)
        if evidence[x, y] < LEAST_EVIDENCE or np.abs(best).max() == self.reach:
            return Match(np.zeros(2), np.inf)
        if np.abs(best).max() > 1 and evidence[x, y] - evidence[self.reach, self.reach] < LEAST_EVIDENCE / 2:
            return Match(np.zeros(2), np.inf)
        # The correlation's peak is close to a Gaussian, so its logarithm is a parabola.
        lines = np.log([agreement[x - 1 : x + 2, y], agreement[x, y - 1 : y + 2]])
        bend = np.maximum(2 * lines[:, 1] - lines[:, 0] - lines[:, 2], 1e-9)
        variance = (1 / agreement[x, y] ** 2 - 1) / (samples * bend.min())
        return Match(best + (lines[:, 2] - lines[:, 0]) / (2 * bend), float(np.sqrt(variance)))

    def _transform(self, images: np.ndarray) -> np.ndarray:
        return cast(np.ndarray, fft.fft2(images, self.size))

    def _correlate(self, product: np.ndarray) -> np.ndarray:
        span = 2 * self.reach + 1
        rows = cast(np.ndarray, fft.ifft(product, axis=-2))[..., :span, :]
        return np.real(cast(np.ndarray, fft.ifft(rows))[..., :span]).copy()


def _correlation_area(residual: np.ndarray) -> float:
    """How many pixels of the residual count as one independent value."""
    power = np.vdot(residual, residual).real + 1e-30
    neighbours = (np.vdot(residual[1:], residual[:-1]) + np.vdot(residual[:, 1:], residual[:, :-1])).real / 2
    return max(1.0, -np.pi / (2 * np.log(np.clip(neighbours / power, 0.01, 0.99))))


def _drop_needless_fractions(shifts: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """Round each axis on which no frame lies clearly between pixels, so that frames are only copied."""
    common = np.angle(np.exp(2j * np.pi * shifts[sure]).mean(axis=0)) / (2 * np.pi)
    whole = np.round(shifts - common)
    needless = np.percentile(np.abs(shifts - common - whole)[sure], 95, axis=0) < 2 * LEAST_FRACTION
    return np.where(needless, whole, shifts)


def best_position(aligned: np.ndarray, places: np.ndarray) -> int:
    """At which of its (position, pixel, 2) places the wall's mask holds the most uniform tissue."""
    targets = [part.mean(axis=0) for part in np.array_split(aligned, min(6, len(aligned)))]
    at = np.moveaxis(places, 2, 0)
    spreads = [
        np.var(ndimage.map_coordinates(image, at, order=1, mode="nearest"), axis=1) for image in targets
    ]
    return int(np.argmin(np.sum(spreads, axis=0)))
