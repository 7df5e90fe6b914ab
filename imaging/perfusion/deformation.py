"""How the heart turns and stretches in each frame, once its shift is roughly known.

Aligned frames are mixtures of a few images, whatever the bolus does: the baseline, the two ventricles, the wall
and so on. All frames' displacements are fitted together, by Gauss-Newton, to leave as little as possible outside
such a mixture (variable projection; Golub and Pereyra, 1973). A priori a displacement is a multiple of the frame's
shift, plus a part of its own whose covariance is learnt. So a frame with little contrast deforms as the others did
at the same depth of breath, and a heart that keeps its shape is given no deformation.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import linalg, ndimage

MIXED_IMAGES = 8  # baseline, two ventricles, lung, liver, wall, a lesion and a spread of delays
MOST_ROUNDS = 10
SETTLED = 0.0015  # a last step, in the heart's radii: about 0.05 mm
#: The prior's first covariance, from standard deviations in pixels at the wall: shift, linear terms and bends.
FIRST_SPREAD = np.diag(np.repeat([0.5, 0.3, 0.3, 0.15, 0.15, 0.15], 2) ** 2)
PER_PIXEL_OF_BREATH = FIRST_SPREAD / 4  # the covariance of the part that is proportional to the shift
WITH_BOLUS = (
    0.5  # the prior's scale for a deformation that keeps time with the bolus, over that for any other
)
INTERPOLATION_ERROR = 0.003  # of images with unit variance; it is all the noise that a noiseless one has
RIM = 0.2  # in the heart's radii; the chest beyond does not move with the heart, and is not compared
REACH = 1.5  # in the heart's radii; tissue beyond moves as the tissue at this distance does


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Quadratic displacements around a heart, with this centre and radius in pixels."""

    centre: np.ndarray
    radius: float

    @classmethod
    def around(cls, heart: np.ndarray) -> "Polynomial":
        return cls(np.argwhere(heart).mean(axis=0), float(np.sqrt(heart.sum() / np.pi)))

    def terms(self, points: np.ndarray) -> np.ndarray:
        """(point, 6) values at (point, 2) places. On the wall, all but the first average about 0."""
        x, y = (points - self.centre).T / self.radius
        x, y = np.array([x, y]) / np.maximum(1, np.hypot(x, y) / REACH)
        return np.column_stack([np.ones_like(x), x, y, x * x - y * y, 2 * x * y, x * x + y * y - 0.7])


def fit_deformation(
    images: np.ndarray, heart: np.ndarray, polynomial: Polynomial, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (frame, 6, 2) coefficients that align (frame, x, y) images, and each frame's standard error in pixels."""
    window = cast(np.ndarray, ndimage.distance_transform_edt(~heart)) <= RIM * polynomial.radius
    points = np.argwhere(ndimage.binary_dilation(window))
    grain = max(0.6, polynomial.radius / 30)  # about 1 mm, which also suits an interpolated scan
    compared = window & (np.indices(window.shape) % max(1, int(2 * grain)) == 0).all(axis=0)
    terms, compared_terms = polynomial.terms(points), polynomial.terms(np.argwhere(compared))
    area = 4 * np.pi * grain**2 * compared.sum() / window.sum()  # how many compared pixels share their noise
    smooth = ndimage.gaussian_filter(images, grain, axes=(1, 2), mode="nearest")
    splines = [ndimage.spline_filter(image, mode="nearest").astype(np.float32) for image in smooth]
    count, aligned = len(images), np.zeros(images.shape, np.float32)
    start, breath = np.pad(shifts, ((0, 0), (0, 10))), shifts - shifts.mean(axis=0)
    offsets, spread, doubt = np.zeros((count, 12)), FIRST_SPREAD, np.zeros((count, 12, count, 12))
    for _ in range(MOST_ROUNDS):
        places = (points + terms @ (start + offsets).reshape(count, 6, 2)).mT
        for image, spline, at in zip(aligned, splines, places, strict=True):
            image[*points.T] = ndimage.map_coordinates(spline, at, mode="nearest", prefilter=False)
        curves = _bolus_curves(aligned, window, polynomial.radius)
        apart = np.eye(count) - curves @ curves.T  # takes from a time course what the bolus could explain
        curvature, slope = _linearise(aligned, curves, compared, compared_terms, area)
        # Blood seeps between trabeculae as it brightens, which would pass for a swelling of the cavity.
        own = apart + WITH_BOLUS**2 * curves @ curves.T
        # The prior's covariance is own ⊗ spread + breath breathᵀ ⊗ PER_PIXEL_OF_BREATH, in which these modes part.
        depths, modes = linalg.eigh(breath @ breath.T, own)
        parts = np.linalg.inv(spread + depths[:, None, None] * PER_PIXEL_OF_BREATH)
        precision = np.tensordot(modes[:, None] * modes, parts, 1).swapaxes(1, 2).reshape(12 * count, -1)
        information = (curvature * apart[:, None, :, None]).reshape(precision.shape)
        covariance = linalg.inv(information + precision, assume_a="pos", overwrite_a=True)
        step = (covariance @ (slope.ravel() + precision @ offsets.ravel())).reshape(count, 12)
        step -= step.mean(axis=0)  # a deformation that all frames share changes nothing
        offsets, doubt = offsets - step, covariance.reshape(doubt.shape)
        if np.sqrt((step**2).sum(axis=1).mean()) < SETTLED * polynomial.radius:
            break
        explained = np.column_stack([curves, breath])
        rest = np.eye(count) - explained @ np.linalg.pinv(explained)
        spread = (offsets.T @ rest @ offsets + np.einsum("ts,tisj->ij", rest, doubt)) / np.trace(rest)
    errors = np.sqrt(np.diag(doubt[:, 0, :, 0] + doubt[:, 1, :, 1]))
    return (start + offsets).reshape(count, 6, 2), errors


def _bolus_curves(aligned: np.ndarray, window: np.ndarray, radius: float) -> np.ndarray:
    """Orthonormal (frame, curve) columns that span the tissues' curves, the first of them constant.

    They come from blurred images, in which the thin traces of leftover motion have faded.
    """
    step = max(1, int(radius / 8))
    along_x, along_y = (
        ndimage.gaussian_filter1d(np.eye(size), radius / 8)[:, ::step] for size in window.shape
    )
    blurred = (along_x.T @ (aligned * window) @ along_y)[:, window[::step, ::step]]
    blurred -= blurred.mean(axis=0)
    leading = np.linalg.eigh(blurred @ blurred.T)[1][:, 1 - min(MIXED_IMAGES, len(aligned) // 3) :]
    return np.linalg.qr(np.column_stack([np.ones(len(aligned)), leading]))[0]


def _linearise(
    aligned: np.ndarray, curves: np.ndarray, window: np.ndarray, terms: np.ndarray, area: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (frame, 12, frame, 12) products of the Jacobians, and the misfit's (frame, 12) slope, in log probability.

    A frame's Jacobian is a mixture of those of the few mixed images.
    """
    mixed = np.tensordot(curves.astype(np.float32), aligned, (0, 0))
    gradients = np.array(np.gradient(mixed, axis=(1, 2))).swapaxes(0, 1)[..., window]
    residual = aligned[:, window] - curves @ mixed[:, window]
    # Swirling blood and the chest that slides past fit badly in every frame, and weigh little.
    variance = (residual**2).mean(axis=0)
    scale = np.sqrt(2 / float(area) / (variance + np.median(variance) + INTERPOLATION_ERROR**2))
    flat = ((terms.T * scale)[:, None] * gradients[:, None]).reshape(-1, len(scale))
    products = (flat @ flat.T).reshape(len(mixed), 12, len(mixed), 12)
    slopes = (residual * scale @ flat.T).reshape(len(aligned), -1, 12)
    curvature = np.tensordot(curves, curves @ products, 1)
    return curvature, np.einsum("tc,tci->ti", curves, slopes)
