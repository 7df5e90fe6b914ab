"""The receive coil's gain across the heart, from frames without contrast."""

from dataclasses import dataclass

import numpy as np

# Below this ratio of mean to scatter an image is noise (1.9 if rectified), or has had its baseline removed.
LEAST_SIGNAL_TO_NOISE = 2.5
LEAST_SHADING = 1.02


@dataclass(frozen=True, eq=False)
class Shading:
    """A smooth gain whose logarithm is a harmonic polynomial, 1 on average over the wall.

    A ring says nothing about a bump inside it. A harmonic field has none, so the wall alone fixes the
    gain in the blood pool, whose own baseline differs in T1 and cannot be compared.
    """

    centre: np.ndarray
    radius: float
    coefficients: np.ndarray

    def at(self, points: np.ndarray) -> np.ndarray:
        """The gain at (..., 2) positions."""
        terms = _terms((points - self.centre) / self.radius)
        return np.exp(terms[..., : len(self.coefficients)] @ self.coefficients)


def fit_shading(pixels: np.ndarray, frames: np.ndarray, enhancement: float) -> Shading | None:
    """Fit the wall's (pixel, frame) signal before contrast. None where no shading can be seen.

    Before contrast all myocardium looks alike, whatever its flow, so a lesion is not mistaken for shade.
    `enhancement` is the wall's later rise in signal.
    """
    values = frames.mean(axis=1)
    level = float(np.median(values))
    if len(values) < 30 or level < 0.03 * enhancement or np.percentile(values, 2) <= 0:
        return None
    centre = pixels.mean(axis=0)
    radius = float(np.sqrt(((pixels - centre) ** 2).sum(axis=1).mean()))
    terms = _terms((pixels - centre) / radius)
    noise = frames.std(axis=1, ddof=1).mean() if frames.shape[1] > 1 else 0.0
    # A magnitude image's noise lifts its dark parts, which would hide some of the shading.
    values = np.sqrt(np.maximum(values**2 - noise**2, (0.1 * level) ** 2))
    fits = [_robust_fit(terms[:, :count], values) for count in (1, 3, 5)]
    # Neighbouring pixels share noise, so each term must earn several times the usual penalty.
    penalty = 2 * np.log(len(values))
    coefficients, scatter = min(
        fits, key=lambda fit: 2 * len(values) * np.log(fit[1]) + penalty * len(fit[0])
    )
    if level < LEAST_SIGNAL_TO_NOISE * max(noise, scatter):
        return None
    log_gain = terms[:, : len(coefficients)] @ coefficients
    if np.exp(np.ptp(log_gain)) < LEAST_SHADING:
        return None
    coefficients[0] -= log_gain.mean()
    return Shading(centre, radius, coefficients)


def _terms(points: np.ndarray) -> np.ndarray:
    x, y = points[..., 0], points[..., 1]
    return np.stack([np.ones_like(x), x, y, x * x - y * y, 2 * x * y], axis=-1)


def _robust_fit(terms: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Gauss-Newton on exp(terms @ coefficients) with Cauchy weights, against fat and blood in the mask."""
    coefficients = np.zeros(terms.shape[1])
    coefficients[0] = np.log(np.median(values))
    residual, floor = values, 1e-6 * np.median(values)
    for _ in range(12):
        fitted = np.exp(terms @ coefficients)
        residual = values - fitted
        weights = 1 / np.hypot(1, residual / (3.5 * np.median(np.abs(residual)) + floor))
        step = np.linalg.lstsq(terms * (fitted * weights)[:, None], residual * weights)[0]
        coefficients += step.clip(-0.5, 0.5)
    return coefficients, float(1.2533 * np.abs(residual).mean() + floor)
