"""Pareto-smoothed importance sampling for many observations at once.

The result is ArviZ's with ``r_eff=1``. ArviZ loops over observations, which takes 40 s for one slice.
"""

from collections.abc import Iterable
from itertools import batched

import numpy as np
from scipy.special import softmax

PART = 2048  # observations that are worked on at once, which the processor's cache holds


def psis_loo(log_likelihoods: Iterable[np.ndarray], draws: int, count: int) -> np.ndarray:
    """The leave-one-out log densities and Pareto k, (2, `count`), from each draw's log likelihoods in turn.

    Of each observation, only the largest log weights are kept, and the sum of the others over the least of those.
    """
    size = int(min(draws / 5, 3 * np.sqrt(draws)))
    if size < 5:
        raise ValueError(f"{draws} draws are too few for PSIS")
    parts = [slice(start, start + PART) for start in range(0, count, PART)]
    kept, others = np.full((count, size + 1), -np.inf, np.float32), np.zeros(count)
    for batch in batched(log_likelihoods, size + 1):
        for part in parts:
            merged = np.hstack([kept[part], -np.array([each[part] for each in batch], np.float32).T])
            merged.sort()
            dropped, least = merged[:, : len(batch)], merged[:, [len(batch)]]
            others[part] *= np.exp(kept[part, 0] - least[:, 0])
            others[part] += np.exp(dropped - least).sum(axis=1)
            kept[part] = merged[:, len(batch) :]
    return np.hstack([_smoothed(kept[part].astype(float), others[part], draws) for part in parts])


def _smoothed(kept: np.ndarray, others: np.ndarray, draws: int) -> np.ndarray:
    weights, size = np.exp(kept - kept[:, -1:]), kept.shape[1] - 1
    cutoff, tail = weights[:, :1], weights[:, 1:]
    with np.errstate(all="ignore"):  # a constant log-likelihood has no tail to fit
        shape, scale = _fit_pareto(tail - cutoff)
        quantiles = (
            scale[:, None]
            * np.expm1(-shape[:, None] * np.log1p(-(np.arange(size) + 0.5) / size))
            / shape[:, None]
        )
        smoothed = np.where(np.isfinite(shape)[:, None], np.minimum(cutoff + quantiles, 1), tail)
        # Weight times likelihood is the same for every draw whose weight is left as it was.
        predicted = draws - size + (smoothed / tail).sum(axis=1)
    total = (others + 1) * cutoff[:, 0] + smoothed.sum(axis=1)
    return np.array([np.log(predicted / total) - kept[:, -1], shape])


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens (2009), on sorted rows, with the shape shrunk a little toward a half."""
    size = excess.shape[1]
    points = 30 + int(np.sqrt(size))
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + offsets / (3 * excess[:, [int(size / 4 + 0.5) - 1]])
    single = excess.astype(np.float32)
    shapes = np.stack(
        [
            np.log(1 - theta[:, None] * single).mean(axis=1, dtype=float)
            for theta in grid.T.astype(np.float32)
        ],
        axis=1,
    )
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    theta = (grid * softmax(np.nan_to_num(profile, nan=-np.inf, posinf=-np.inf), axis=1)).sum(axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / theta
