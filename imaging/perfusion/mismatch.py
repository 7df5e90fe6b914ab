"""Saturation that shows only in how the wall's curve follows the blood's.

The wall's mean curve is the true input convolved with a response that never rises. A saturated input has too
low and too broad a peak, so no such response fits as well as one does once the saturation is undone.
"""

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.optimize import nnls
from scipy.special import gammaincc

# Signal is 1 - exp(-strength * concentration), with a peak concentration of 1. These lose 21% to 68% of it.
STRENGTHS = np.array([0.5, 1.0, 1.5, 2.0, 3.0])
LEAST_EVIDENCE = 12.0  # docs/preparing.md has the rates that this gives
LEAST_MISFIT = 0.0015  # of the wall's peak: what the responses and the interpolation can miss without noise
MOST_MISFIT = 0.015  # likewise: past this, something other than saturation is wrong with the curves
LEAST_FRAMES = 24  # with fewer, the responses fit anything

STEP_S, BEFORE_PEAK_S, AFTER_PEAK_S = 0.2, 25.0, 60.0
TRANSIT_TIMES_S = np.geomspace(2, 80, 12)
TRANSIT_SHAPE = 7  # of the gamma distribution of transit times in each response
DELAYS_S = np.arange(-2, 6.1, 0.5)
DELAY_SPREADS_S = (0.01, 0.7)


def saturation_in_wall(
    times: np.ndarray, wall: np.ndarray, aif_times: np.ndarray, aif: np.ndarray
) -> str | None:
    """How the wall's mean curve shows that the blood's is saturated, or None. Both are baseline-free."""
    since_peak = times - aif_times[np.argmax(aif)]
    near = (since_peak > -BEFORE_PEAK_S) & (since_peak < AFTER_PEAK_S)
    if near.sum() < LEAST_FRAMES:
        return None
    # A bad frame dents the peak, and undoing a saturation would deepen the dent until it fits the wall's own.
    aif = np.where(aif > 0.5 * aif.max(), ndimage.grey_closing(aif, 3), aif)
    curves = times[near], wall[near] / aif.max(), aif_times, aif / aif.max()
    linear, *saturated = (_residual(*curves, k) * aif.max() / wall.max() for k in (1e-6, *STRENGTHS))
    best = np.argmin(np.std(saturated, axis=1))
    if saturated[best].std() > MOST_MISFIT or _evidence(linear, saturated[best]) < LEAST_EVIDENCE:
        return None
    loss = 1 + np.expm1(-STRENGTHS[best]) / STRENGTHS[best]
    return f"the wall's curve follows it only if its peak has lost about {loss:.0%}"


def _evidence(linear: np.ndarray, saturated: np.ndarray) -> float:
    """Twice the log-likelihood ratio of two residuals, without the frame that adds most, which may be a bad one."""
    kept = np.argsort(linear**2 - saturated**2)[:-1]
    before, after = (np.mean(residual[kept] ** 2) + LEAST_MISFIT**2 for residual in (linear, saturated))
    # Breathing and spill-over leave slow errors, so successive frames are not independent evidence.
    correlation = max(np.mean(saturated[1:] * saturated[:-1]) / (saturated.var() + LEAST_MISFIT**2), 0)
    return len(linear) * (1 - correlation) / (1 + correlation) * np.log(before / after)


def _residual(
    times: np.ndarray, wall: np.ndarray, aif_times: np.ndarray, aif: np.ndarray, strength: float
) -> np.ndarray:
    """What the best response and delay leave of the wall's curve, at one strength of saturation."""

    def concentration(signal: np.ndarray) -> np.ndarray:
        return -np.log1p(np.expm1(-strength) * np.minimum(signal, 1)) / strength

    fine = np.arange(times[0], times[-1] - DELAYS_S[0] + 1, STEP_S)
    blood = CubicSpline(aif_times, concentration(aif))(fine.clip(aif_times[0], aif_times[-1]))
    responses = gammaincc(TRANSIT_SHAPE, TRANSIT_SHAPE * (fine - fine[0]) / TRANSIT_TIMES_S[:, None])
    responses[:, 0] /= 2  # the trapezoid rule
    tissues = np.column_stack([np.convolve(blood, response)[: len(fine)] for response in responses])
    # Residuals go back to the signal's scale, where the noise is even and strengths can be compared.
    target = concentration(wall)
    slope = strength * np.exp(-strength * target) / -np.expm1(-strength)
    # The baseline can be off either way, and edge pixels hold some blood.
    others = np.column_stack([np.ones_like(times), -np.ones_like(times), np.interp(times, aif_times, aif)])

    def residual(spline: CubicSpline, delay: float) -> np.ndarray:
        columns = np.hstack([spline(np.maximum(times - delay, fine[0])) * slope[:, None], others])
        return target * slope - columns @ nnls(columns, target * slope, maxiter=1000)[0]

    candidates = []
    for spread in DELAY_SPREADS_S:
        spline = CubicSpline(fine, ndimage.gaussian_filter1d(tissues, spread / STEP_S, 0, mode="nearest"))
        rough = min(DELAYS_S, key=lambda delay: np.linalg.norm(residual(spline, delay)))
        candidates += [residual(spline, delay) for delay in rough + np.linspace(-0.3, 0.3, 9)]
    return min(candidates, key=np.linalg.norm)
