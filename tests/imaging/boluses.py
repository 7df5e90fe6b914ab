"""Blood curves of many shapes."""

import numpy as np

FINE = np.arange(0, 70, 0.05)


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
