"""Rank-normalised R-hat and bulk ESS (Vehtari et al., 2021), for all pixels at once.

The numbers are ArviZ's. It loops over pixels, and takes seven times as long with or without Numba.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from scipy import fft
from scipy.special import ndtri


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of (chain, draw, ...) values. A constant has R-hat 1."""
    flat = draws.reshape(*draws.shape[:2], -1)
    if draws.shape[1] < 8:
        return np.full(flat.shape[2], np.nan), np.full(flat.shape[2], np.nan)
    pieces = np.array_split(flat, -(-flat.shape[2] // 64), axis=2)
    with ThreadPoolExecutor(min(cpu_count(), 4)) as pool:
        rhat, ess = np.concatenate(list(pool.map(_rhat_and_ess, pieces)), axis=1)
    return rhat, ess


def _rhat_and_ess(draws: np.ndarray) -> list[np.ndarray]:
    half = draws.shape[1] // 2
    split = np.ascontiguousarray(np.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1))
    scores = _normal_scores(split)
    folded = _normal_scores(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    return [np.maximum(_rhat(scores), _rhat(folded)), _ess(scores)]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    size, order = flat.shape[1], flat.argsort()
    is_new = np.diff(np.take_along_axis(flat, order, 1), prepend=-np.inf, append=np.inf) != 0
    places = np.arange(size, dtype=np.int32)
    # Tied values share the mean of their first and last places.
    first = np.maximum.accumulate(np.where(is_new[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(is_new[:, 1:], places, size)[:, ::-1], axis=1)[:, ::-1]
    table = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, table[first + last], 1)
    return scores.reshape(values.shape)


def _rhat(scores: np.ndarray) -> np.ndarray:
    within, between = scores.var(axis=2, ddof=1).mean(axis=1), scores.mean(axis=2).var(axis=1, ddof=1)
    return np.where(
        between + within < 1e-20, 1, np.sqrt(between / np.maximum(within, 1e-20) + 1 - 1 / scores.shape[2])
    )


def _ess(scores: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence."""
    _, chains, draws = scores.shape
    means, size = scores.mean(axis=2, keepdims=True), fft.next_fast_len(2 * draws, real=True)
    power = np.mean(abs(np.fft.rfft(scores - means, size)) ** 2, axis=1)
    covariance = np.fft.irfft(power, size)[:, :draws] / draws
    variance = covariance[:, :1] + means.var(axis=1, ddof=1)
    correlation = 1 - (covariance[:, :1] * draws / (draws - 1) - covariance) / np.maximum(variance, 1e-20)
    correlation[:, 0] = 1
    pairs = correlation[:, : (draws - 1) // 2 * 2].reshape(len(scores), -1, 2)
    counted = np.logical_and.accumulate(pairs.sum(axis=2) > 0, axis=1)
    counted[:, -1] = False
    stop = pairs[np.arange(len(pairs)), counted.sum(axis=1)]
    time = 2 * (np.minimum.accumulate(pairs.sum(axis=2), axis=1) * counted).sum(axis=1) - 1
    time += np.where((stop[:, 0] > 0) | (stop.sum(axis=1) >= 0), stop[:, 0], 0)
    total = chains * draws
    return np.where(variance[:, 0] < 1e-20, total, total / np.maximum(time, 1 / np.log10(total)))
