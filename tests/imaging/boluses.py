"""Blood and wall curves of many shapes, linear or saturated, with the faults that real ones have."""

import numpy as np
from scipy import signal
from scipy.optimize import brentq

from cardiobayes.imaging import load_perfusion
from cardiobayes.models import KINETICS

FINE = np.arange(0, 70, 0.05)
SECTORS = np.arange(6)[:, None]


def bolus(rng):
    """Frame times, and a gamma variate on `FINE` with one of two kinds of recirculation and a peak of 1."""
    scaled = np.maximum(FINE - 8, 0) / rng.uniform(3, 9)
    first = (scaled * np.exp(1 - scaled)) ** rng.uniform(1.5, 6)
    first = np.convolve(first, np.ones(rng.integers(1, 80)))[: len(FINE)]  # an injection of up to 4 s
    late = 1 - np.exp(-((scaled / 1.8) ** 3))
    if rng.random() < 0.5:
        late = np.convolve(first, (rng.uniform(0, 12) < FINE) * np.exp(-FINE / rng.uniform(20, 100)))
    curve = first / first.max() + rng.uniform(0.08, 0.35) * late[: len(FINE)] / late.max()
    return np.arange(0, rng.uniform(35, 65), rng.uniform(0.5, 1.2)), curve / curve.max()


def mean_curve_study(seed, kinetics, loss=0.0, *, baselines=True):
    """A study whose one pixel holds the mean of a wall of 200 to 1,200. One seed is one heart at any `loss`.

    `loss` is the share of the blood's peak that saturation recovery loses. Without `baselines`, the input
    function comes as a table, so only the curves' shapes can show it.
    """
    rng = np.random.default_rng(seed)
    times, blood = bolus(rng)
    walls = _sectors(rng, kinetics, times, blood)
    blood = np.interp(times, FINE, blood)
    recovery = np.exp(-rng.uniform(80, 150) / rng.uniform([1450, 950], [1900, 1250]))  # blood, wall
    if loss:
        strength = brentq(lambda k: 1 + np.expm1(-k) / k - loss, 1e-6, 50)
        blood, walls = (1 - r * np.exp(-strength * c) for r, c in zip(recovery, (blood, walls), strict=True))
    else:
        blood, walls = 0.17 + blood, 0.17 + walls
    sd, pixels = np.ptp(walls, axis=1).max() / rng.uniform(5, 20), rng.uniform(200, 1200)
    spill, correlation = rng.choice([0, rng.uniform(0, 0.05)]), rng.choice([0, 0, 0.5])

    def measured(curve, count):
        noise = rng.normal(0, sd * np.sqrt((1 - correlation**2) / count), len(times))
        return np.hypot(curve, sd) + signal.lfilter([1], [1, -correlation], noise)

    series, wall, pool = np.zeros((3, 3, len(times))), np.zeros((3, 3), bool), np.zeros((3, 3), bool)
    wall[0, 0] = pool[2, 2] = True
    series[wall] = measured((1 - spill) * walls.mean(axis=0) + spill * blood, pixels)
    series[pool] = measured(blood, pixels / 2)
    source = {"blood_pool": pool} if baselines else {"aif": series[2, 2]}
    options = {"times": times, "axes": "xyt", "correct_motion": False, "correct_shading": False}
    return load_perfusion(series, wall, **source, **options)


def _sectors(rng, kinetics, times, blood):
    """Six curves of a wall at rest or under stress, up to half of it lesion, with a delay that varies."""
    flow = rng.uniform(0.8, 4) * np.where(rng.integers(4) > SECTORS, 0.55, 1)
    ranges = {
        "fermi": {"omega": (2.5, 9), "lam": (1.5, 7.5)},
        "two-compartment": {"vp": (0.06, 0.1), "ve": (0.15, 0.25), "ps": (0.5, 1.2)},
    }
    shape = {name: rng.uniform(*ends) for name, ends in ranges[kinetics].items()}
    response = KINETICS[kinetics].response(FINE, flow, **shape)
    response[:, 0] /= 2
    tissue = signal.fftconvolve(response, blood[None], axes=1)[:, : len(FINE)] * FINE[1]
    delays = rng.uniform(0.5, 2.5) + rng.choice([0, 0.5, 1]) * np.sin(SECTORS + rng.uniform(0, 6))
    return np.array([np.interp(times - lag, FINE, curve) for lag, curve in zip(delays, tissue, strict=True)])
