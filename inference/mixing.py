"""Rank-normalised R-hat and bulk ESS (Vehtari et al., 2021), for all pixels at once.

The numbers are ArviZ's, which would take longer to judge a fit than the fit itself takes.
"""

import numba
import numpy as np
from scipy.special import ndtri

PIECE = 256  # elements that are sorted together, which bounds the memory
_NO_VARIANCE = 1e-20
_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of (chain, draw, ...) values. A constant has R-hat 1."""
    flat, half = draws.reshape(*draws.shape[:2], -1), draws.shape[1] // 2
    results = np.full((2, flat.shape[2]), np.nan)
    if half < 4:
        return results[0], results[1]
    size = 2 * len(flat) * half
    table = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    for start in range(0, flat.shape[2], PIECE):
        piece = flat[:, :, start : start + PIECE]
        split = np.concatenate([piece[:, :half], piece[:, -half:]]).reshape(size, -1).T.astype(float, "C")
        results[:, start : start + PIECE] = _judge(split, split.argsort(), table, half)
    results[:, np.isnan(flat).any(axis=(0, 1))] = np.nan
    return results[0], results[1]


@_kernel
def _judge(values: np.ndarray, orders: np.ndarray, table: np.ndarray, half: int) -> np.ndarray:
    size = values.shape[1]
    results, scores = np.empty((2, len(values))), np.empty(size)
    distances, by_distance = np.empty(size), np.empty(size, np.int64)
    for row in range(len(values)):
        own, order = values[row], orders[row]
        _score(own, order, table, scores)
        between = _centre(scores, half)
        rhat, results[1, row] = _rhat(scores, half, between), _ess(scores, half, between)
        # Distances from the median grow both ways from the middle, so they need no second sort.
        low, high = size // 2 - 1, size // 2
        median = (own[order[low]] + own[order[high]]) / 2
        for at in range(size):
            distances[at] = abs(own[at] - median)
        for at in range(size):
            if high == size or (low >= 0 and distances[order[low]] < distances[order[high]]):
                by_distance[at], low = order[low], low - 1
            else:
                by_distance[at], high = order[high], high + 1
        _score(distances, by_distance, table, scores)
        results[0, row] = max(rhat, _rhat(scores, half, _centre(scores, half)))
    return results


@_kernel
def _score(values: np.ndarray, order: np.ndarray, table: np.ndarray, scores: np.ndarray) -> None:
    """Normal scores of ranks. Tied values share the mean of their first and last places."""
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for place in range(first, last + 1):
                scores[order[place]] = table[first + last]
            first = last + 1


@_kernel
def _centre(scores: np.ndarray, half: int) -> float:
    """Take each half-chain's mean from it, and return the variance of those means."""
    chains, total, squares = len(scores) // half, 0.0, 0.0
    for chain in range(chains):
        own, mean = scores[chain * half : (chain + 1) * half], 0.0
        for at in range(half):
            mean += own[at] / half
        for at in range(half):
            own[at] -= mean
        total, squares = total + mean, squares + mean * mean
    return (squares - total * total / chains) / (chains - 1)


@_kernel
def _covariance(centred: np.ndarray, half: int, lag: int) -> float:
    total = 0.0
    for start in range(0, len(centred), half):
        early, late = centred[start : start + half - lag], centred[start + lag : start + half]
        for at in range(len(early)):
            total += early[at] * late[at]
    return total / len(centred)


@_kernel
def _rhat(centred: np.ndarray, half: int, between: float) -> float:
    within = _covariance(centred, half, 0) * half / (half - 1)
    if between + within < _NO_VARIANCE:
        return 1.0
    return np.sqrt(between / max(within, _NO_VARIANCE) + 1 - 1 / half)


@_kernel
def _ess(centred: np.ndarray, half: int, between: float) -> float:
    """Geyer's initial monotone sequence."""
    spread = _covariance(centred, half, 0)
    within, variance = spread * half / (half - 1), spread + between
    if variance < _NO_VARIANCE:
        return len(centred)
    time, least = -1.0, np.inf
    for lag in range(0, half - 2, 2):
        even = 1 - (within - _covariance(centred, half, lag)) / variance if lag else 1.0
        pair = even + 1 - (within - _covariance(centred, half, lag + 1)) / variance
        if pair <= 0 or lag + 2 >= half - 2:
            time += even if even > 0 or pair >= 0 else 0.0
            break
        least = min(least, pair)
        time += 2 * least
    return len(centred) / max(time, 1 / np.log10(len(centred)))
