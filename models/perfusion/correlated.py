"""Noise that is correlated in space and time, measured from what no smooth field explains.

Its covariance rests on tens of thousands of residuals, so it is measured once and not sampled. The density is a
product of normalised conditionals: each value given its pixel's earlier frames, and given a few neighbours.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.sparse
import pytensor.tensor as pt
from scipy import fft, linalg, sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from ...imaging import PerfusionStudy
from .fields import WallFields
from .signatures import Signatures

#: Which of a pixel's earlier neighbours predict it, nearest first: all that touch it, and ever fewer beyond.
PICKS = np.unique(np.geomspace(1, 100, 22).round().astype(int)) - 1
REACH_MM = 8.0  # of blur and interpolation; what is measured beyond that is chance
# Motion and the model's own errors are shared over a patch of the wall, where they look like the smooth fields.
PATCH_VARIANCE, PATCH_MM = 0.05, 10.0
RINGING = 1.5  # on the measured spread of shares, which ringing aligns along the edges
GAIN_SCATTER = 0.02  # of one pixel's enhancement, by ringing and by detail finer than the field
NUGGET = 0.15  # of the variance; an interpolated image would otherwise be trusted where it holds nothing
MEMORY_FRAMES = (0.8, 2.0, 5.0)  # the correlation times of which noise in time is mixed
BASELINE_SD = 20.0  # in noise levels: so wide that each pixel's baseline is free
PRIOR_PIXELS, PRIOR_FRAMES = 10, 30  # the weight of "white, and alike everywhere" in the estimates


@dataclass(frozen=True, eq=False)
class CorrelatedNoise:
    """Filters that turn (pixel, frame) residuals into independent innovations.

    Attributes
    ----------
    in_space : (pixel, pixel) sparse matrix
        Takes from each pixel what its neighbours predict. Mid-wall pixels come first, so edges cannot leak in.
    in_time : (layer, frame, frame) array
        Takes from each frame what the earlier ones predict.
    members : (layer, pixel) array
    frame_sd, pixel_sd
        An innovation's standard deviation is the product of its layer's and frame's, and its pixel's.
    """

    in_space: Any
    in_time: np.ndarray
    members: np.ndarray
    frame_sd: np.ndarray
    pixel_sd: np.ndarray

    @classmethod
    def measure(
        cls, study: PerfusionStudy, scale: float, fields: WallFields, signatures: Signatures, shared: bool
    ) -> "CorrelatedNoise":
        """Each pixel also holds a share of its own of each signature. Those shares are integrated out."""
        signal, wall = study.signal / scale, signatures.wall
        count, frames = signal.shape
        smooth = np.vstack([np.ones(count), fields.layered(4, (1, 1, 1))[: count // 4]]).T
        rough = signal - smooth @ np.linalg.lstsq(smooth, signal)[0]
        rough *= np.sqrt(count / (count - smooth.shape[1]))
        spills = [spill - wall for spill in signatures.spills.values()]  # what spills in displaces muscle
        curves = np.array([np.ones(frames), wall, signatures.later, signatures.lingering, *spills])
        plain = rough - np.linalg.lstsq(curves.T, rough.T)[0].T @ curves
        in_space, spread = _filter_in_space(study, plain, fields.depth)
        rough = in_space @ rough / spread[:, None]

        members = np.unique(fields.layer)[:, None] == fields.layer
        ratio = np.ones(frames) if study.noise_ratio is None else study.noise_ratio
        factors = np.linalg.cholesky([_covariance_in_time(rough[each], curves, ratio) for each in members])
        frame_sd = np.diagonal(factors, axis1=1, axis2=2)
        in_time = np.linalg.inv(factors / frame_sd[:, None])
        if not shared:
            plain = in_space @ plain / spread[:, None]
            for each in members:
                own = np.mean(plain[each] ** 2, axis=1) / max(np.mean(plain[each] ** 2), 1e-12)
                spread[each] *= np.sqrt((frames * own + PRIOR_FRAMES) / (frames + PRIOR_FRAMES))
        return cls(in_space, in_time, members * 1.0, frame_sd, spread)

    @property
    def sd(self) -> np.ndarray:
        return self.members.T @ self.frame_sd * self.pixel_sd[:, None]

    def innovations(self, weights: Any, curves: Any) -> Any:
        """The filters applied to ``weights @ curves``, without forming that (pixel, frame) product first."""
        spaced: Any = pytensor.sparse.structured_dot(
            pytensor.sparse.as_sparse_variable(self.in_space), weights
        )
        by_layer = pt.concatenate([spaced.T * each for each in self.members])
        timed: Any = pt.concatenate([pt.dot(curves, each.T) for each in self.in_time])
        return pt.transpose(pt.dot(timed.T, by_layer))  # pixels last, which is the axis that vectorises

    def colour(self, innovations: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The residuals that have each of these (pixel, frame) innovations."""
        in_space, in_time = splu(sparse.csc_array(self.in_space)), np.linalg.inv(self.in_time)
        for each in innovations:
            yield in_space.solve(np.sum(self.members[..., None] * (each @ in_time.mT), axis=0))


def _filter_in_space(study: PerfusionStudy, noise: np.ndarray, depth: np.ndarray) -> tuple[Any, np.ndarray]:
    """Vecchia's (1988) regression of each pixel on earlier neighbours, and the share of its spread that is left."""
    pixels = study.pixels
    count, at = len(pixels), tuple((pixels - pixels.min(axis=0)).T)
    shape = [fft.next_fast_len(2 * int(size) + 2, real=True) for size in np.ptp(pixels, axis=0)]
    images = np.zeros((1 + noise.shape[1], *shape), np.float32)
    images[0][at], images[1:, *at] = 1, noise.T / np.maximum(noise.std(axis=1), 1e-12)
    power = abs(np.fft.rfft2(images)) ** 2
    pairs, products = np.fft.irfft2([power[0], power[1:].mean(axis=0)], shape)
    correlation = (1 - NUGGET) * products / (pairs + PRIOR_PIXELS)
    correlation[0, 0] = 1
    gap = np.hypot(
        *np.ix_(*(fft.fftfreq(n, 1 / n) * mm for n, mm in zip(shape, study.spacing_mm, strict=True)))
    )
    correlation = correlation * np.exp(-((gap / REACH_MM) ** 2)) + PATCH_VARIANCE * np.exp(-gap / PATCH_MM)

    rank = np.argsort(np.argsort(-depth, kind="stable"))
    near = np.reshape(KDTree(pixels).query(pixels, min(3 * PICKS[-1], count))[1], (count, -1))
    first = np.argsort(rank[near] >= rank[:, None], axis=1, kind="stable")
    first = first[:, PICKS[first.shape[1] > PICKS]]
    near = np.take_along_axis(near, first, 1)
    is_earlier = rank[near] < rank[:, None]
    among = correlation[*np.moveaxis(pixels[near][:, None] - pixels[near][:, :, None], -1, 0)]
    among = np.where(is_earlier[:, None] & is_earlier[:, :, None], among, np.eye(near.shape[1]))
    toward = correlation[*np.moveaxis(pixels[near] - pixels[:, None], -1, 0)] * is_earlier
    weights = np.linalg.solve(among, toward[..., None])[..., 0]
    rows = np.repeat(np.arange(count), near.shape[1])
    predicted = sparse.csr_matrix((weights.ravel(), (rows, near.ravel())), (count, count))
    left = np.maximum(correlation[0, 0] - (weights * toward).sum(axis=1), NUGGET)
    return sparse.csr_matrix(sparse.identity(count) - predicted), np.sqrt(left)


def _covariance_in_time(rough: np.ndarray, curves: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Each frame's own variance, plus noise with a memory, plus shares of the `curves` after the first two.

    The variances are fitted by maximum likelihood, with the updates of Zhou et al. (2019). The first two curves,
    a baseline and the wall's enhancement, vary between pixels too, but not as noise. A frame's noise is at least
    its `ratio` times the usual.
    """
    count, frames = rough.shape
    scatter = (rough.T @ rough + PRIOR_PIXELS * np.eye(frames)) / (count + PRIOR_PIXELS)
    lags = linalg.toeplitz(np.arange(frames))
    shapes = np.array(
        [np.outer(curve, curve) / max(np.mean(curve**2), 1e-12) for curve in curves]
        + [np.exp(-((lags / memory) ** 2) / 2) for memory in MEMORY_FRAMES]
    ).reshape(-1, frames**2)
    own, sizes = np.ones(frames), np.full(len(shapes), 0.3)
    for _ in range(40):
        precision = np.linalg.inv(np.diag(own) + (sizes @ shapes).reshape(frames, frames))
        seen = precision @ scatter @ precision
        own = own * np.sqrt(np.diag(seen) / np.diag(precision))
        sizes = sizes * np.sqrt(shapes @ seen.ravel() / np.maximum(shapes @ precision.ravel(), 1e-300))
    sizes[:2] = BASELINE_SD**2, GAIN_SCATTER**2 * np.mean(curves[1] ** 2)
    sizes[2 : len(curves)] *= RINGING**2
    own = np.maximum(own, (ratio > 1) * ratio**2 * np.median(own))
    return np.diag(own) + (sizes @ shapes).reshape(frames, frames)
