"""The convolution with the input function, reduced to one matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage
from scipy.interpolate import CubicSpline

from ...imaging import PerfusionStudy
from .delay import read_delayed

LAG_SCALE = 4.0  # s; lags are evenly spaced below this and geometrically above
LAG_GROWTH = 0.115
LEAD_KNOTS = 5  # lets the B-spline's ringing die out before the curves are cut to 0
EARLIEST_DELAY = -4.0  # s
OVERSAMPLING = 16


@dataclass(frozen=True)
class Quadrature:
    """Convolution of a smooth response, known at a few lags, with an input function.

    A response is a cubic spline through its values at `lags`. Its convolution is then linear in those
    values, and is kept as B-spline coefficients on even `knots` so that it can be read at any delay.
    """

    lags: np.ndarray
    knots: np.ndarray
    aif_times: np.ndarray
    arrival: float

    @classmethod
    def of(cls, study: PerfusionStudy) -> "Quadrature":
        arrival = study.times[max(study.baseline_frames - 1, 0)]
        step = np.median(np.diff(study.times))
        end = study.times[-1] - EARLIEST_DELAY
        knots = np.arange(arrival - LEAD_KNOTS * step, end + 3 * step, step)
        reach = np.log1p((knots[-1] - arrival) / LAG_SCALE)
        lags = LAG_SCALE * np.expm1(np.linspace(0, reach, int(reach / LAG_GROWTH) + 2))
        return cls(lags, knots, study.aif_times, arrival)

    @property
    def step(self) -> float:
        return self.knots[1] - self.knots[0]

    def positions(self, times: np.ndarray) -> np.ndarray:
        return (times - self.knots[0]) / self.step

    def kernel(self, aif: np.ndarray) -> np.ndarray:
        """(lag + 1, knot): each lag's contribution to the curve, and last the input function itself."""
        fine = np.arange((len(self.knots) - 1) * OVERSAMPLING + 1) * (self.step / OVERSAMPLING)
        blood = self._blood(aif, self.knots[0] + fine)
        basis = CubicSpline(self.lags, np.eye(len(self.lags)))(np.minimum(fine, self.lags[-1])).T
        basis[:, 0] /= 2  # the trapezoid rule
        size = fft.next_fast_len(2 * len(fine), real=True)
        curves = (
            np.fft.irfft(np.fft.rfft(basis, size) * np.fft.rfft(blood, size), size)[:, : len(fine)] * fine[1]
        )
        rows = np.vstack([curves, blood])[:, ::OVERSAMPLING]
        return ndimage.spline_filter1d(rows, axis=1, mode="nearest")

    def at_frames(self, knots: np.ndarray, times: np.ndarray, delay: float) -> np.ndarray:
        """Rows of B-spline coefficients, such as the kernel's, as curves at `times`, `delay` seconds late."""
        return read_delayed(knots, self.positions(times), np.full(len(knots), delay / self.step))

    def _blood(self, aif: np.ndarray, times: np.ndarray) -> np.ndarray:
        # Before the arrival the true value is 0, so noise there must not be convolved.
        spline = CubicSpline(self.aif_times, np.where(self.aif_times > self.arrival, aif, 0))
        return np.where(times > self.arrival, spline(times.clip(*self.aif_times[[0, -1]])), 0)
