"""Cross-validation on held-out wedges of the wall."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import xarray as xr
from scipy.stats import multivariate_normal

from ...inference import sample
from ...inference.draws import DrawProgram
from ...models.perfusion.parts import fitted_signal, origin_of
from .criteria import Criterion, common_fields


@dataclass(kw_only=True, repr=False)
class BlockScore(Criterion):
    _kind: ClassVar[str | None] = "blocks"

    def cluster_totals(self) -> np.ndarray:
        return self.elpd_i.groupby("block").sum().values


def block_cross_validation(
    model: pm.Model,
    *,
    blocks: int = 36,
    folds: int = 3,
    draws: int = 200,
    random_seed: int | None = None,
    **kwargs: Any,
) -> BlockScore:
    """How well a model predicts wedges of the wall that it has not seen, which is what a spatial prior is for.

    The wall is cut into `blocks` wedges, and the model is refitted `folds` times, each without every
    `folds`-th wedge. A held-out pixel scores the log density of its curve under a Gaussian with the
    predictive mean and covariance, plus white noise at the study's level. Keywords go to `sample`.
    """
    origin, fitted = origin_of(model), fitted_signal(model)
    if origin is None or fitted is None:
        raise ValueError("Blocks need a model that was built with perfusion_model and its observe")
    if not 2 <= folds <= blocks:
        raise ValueError(f"folds must lie between 2 and blocks ({blocks}), not {folds}")
    x, y = (origin.study.pixels - origin.study.pixels.mean(axis=0)).T
    block = np.arctan2(y, x).argsort().argsort() * blocks // len(x)
    observed, rng = model["curves"].eval(mode="FAST_COMPILE"), np.random.default_rng(random_seed)
    kwargs.setdefault("progressbar", False)
    scores, halves, total = np.empty(len(block)), np.zeros(2), 0
    for fold in range(folds):
        held_out = block % folds == fold
        trace = sample(model, draws, held_out=held_out, random_seed=rng, **kwargs)
        program = DrawProgram(trace, model, [fitted[held_out]])
        (curves,) = program.collect(dtype=np.float32)
        scores[held_out], total = _gaussian_scores(curves, observed[held_out]), len(curves)
        halves += [_gaussian_scores(half, observed[held_out]).sum() for half in np.array_split(curves, 2)]
    pointwise = xr.DataArray(
        scores, dims="pixel", coords={"block": ("pixel", block), "fold": ("pixel", block % folds)}
    )
    fields = common_fields(observed, np.bincount(block, scores), total)
    return BlockScore(**fields, p=np.nan, warning=False, elpd_i=pointwise, mc_error=float(np.ptp(halves) / 2))


def _gaussian_scores(curves: np.ndarray, observed: np.ndarray) -> np.ndarray:
    noise = np.eye(observed.shape[1])
    pixels = zip(curves.transpose(1, 2, 0).astype(float), observed, strict=True)
    return np.array(
        [multivariate_normal.logpdf(y, drawn.mean(axis=1), np.cov(drawn) + noise) for drawn, y in pixels]
    )
