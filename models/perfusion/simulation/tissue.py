"""The bolus, and three families of tissue response. They are integrated by brute force, unlike the models'."""

from typing import Literal

import numpy as np
from scipy import signal, special

from ..kinetics import KINETICS, PER_SECOND

type Family = Literal["fermi", "two-compartment", "distributed"]
FAMILIES: tuple[Family, ...] = ("fermi", "two-compartment", "distributed")
FINE_STEP = 0.02  # s
PLASMA = 0.58  # of blood's volume


def bolus(seconds: np.ndarray, sharpness: float, second_pass: float = 0.0) -> np.ndarray:
    """A gamma variate with a peak of 1, a late level, and a second pass `second_pass` high."""
    scaled = np.maximum(seconds, 0) / (3 * sharpness)
    again = np.maximum(scaled - 2.5, 0) / 2
    first, second = ((each * np.exp(1 - each)) ** 3 for each in (scaled, again))
    return first + 0.17 * (1 - np.exp(-((scaled / 1.8) ** 3))) + second_pass * second


def responses(
    family: Family,
    lag: np.ndarray,
    mbf: np.ndarray,
    factor: np.ndarray,
    field: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(pixel, lag). `factor` is the share of flow that lesions leave, and `field` varies the response's shape."""
    if family == "fermi":
        # Blood lingers where it flows slowly.
        omega = (rng.uniform(2.5, 9) * np.exp(0.05 * field) * factor ** -rng.uniform(0, 0.5))[:, None]
        return KINETICS[family].response(lag, mbf[:, None], omega, rng.uniform(1.5, 7.5))
    if family not in FAMILIES:
        raise ValueError(f"The simulator knows the kinetics {', '.join(FAMILIES)}, not {family!r}")
    vp, ve, ps = rng.uniform(0.06, 0.1), rng.uniform(0.15, 0.25), rng.uniform(0.5, 1.2)
    if family == "two-compartment":
        return KINETICS[family].response(lag, mbf[:, None], vp, ve, ps)
    # Capillaries whose transit times are gamma-distributed, and which leak into the interstitium (Schabel, 2012).
    rate, spread = PER_SECOND * mbf[:, None], rng.uniform(2, 8)
    transit = vp * np.exp(0.05 * field[:, None]) / (PLASMA * rate)
    extraction = 1 - np.exp(-ps / 60 / (PLASMA * rate))
    washout = extraction * PLASMA * rate / ve
    passing = np.diff(special.gammainc(spread, spread * lag / transit), prepend=0.0)
    leaked = signal.fftconvolve(passing, np.exp(-washout * lag), axes=1)[:, : len(lag)]
    return rate * (1 - passing.cumsum(axis=1) + extraction * leaked)


def convolve(response: np.ndarray, blood: np.ndarray) -> np.ndarray:
    """By the trapezoid rule, for a bolus that starts at 0."""
    whole = signal.fftconvolve(response, blood[None], axes=1)[:, : len(blood)]
    return (whole - response[:, :1] * blood / 2) * FINE_STEP
