"""Factors of a density in Gaussian form, with their data held as inputs.

With the real data, the form is the factor's own log density. With the data that a state expects in their place,
its curvature at that state is the Fisher information, which unlike the Hessian is never negative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Join

from ...models.perfusion.parts import find_tensor, origin_of
from .density import Density
from .low_rank import LowRankSquares
from .parameters import location_and_scale, read_parameters

LOG_ROOT_TAU = np.log(2 * np.pi) / 2


@dataclass(frozen=True, eq=False)
class GaussianTerm:
    """`logp` stands for a `factor`, and takes the inputs that are the keys of `data`.

    ``expect(*fit)`` gives their expected values, from those of the tensors in `fit`. Unless `is_exact`, the factor
    is not Gaussian, and only its information is like this one's.
    """

    factor: Variable
    logp: Any
    data: dict[Variable, np.ndarray]
    fit: Sequence[Any]
    expect: Callable[..., Sequence[Any]]
    is_exact: bool


def gaussian_terms(density: Density) -> list[GaussianTerm]:
    """For each distribution that has a location and a scale, except a fixed normal prior, whose Hessian will do."""
    model, parameters, terms = density.model, read_parameters(density), []
    for rv in (rv for rv in model.basic_RVs if rv in density.logps and not model.rvs_to_transforms[rv]):
        is_normal = isinstance(rv.owner.op, pm.Normal)
        pair = location_and_scale(parameters, rv)
        if pair and (not is_normal or any(map(density.locality.parents, pair))):
            low_rank = _low_rank(density, rv) if is_normal and rv in model.observed_RVs else None
            terms.append(low_rank or _plain(density, rv, pair[0] - parameters[rv][0], pair[1], is_normal))
    return terms


def _plain(density: Density, rv: Variable, misfit: Any, scale: Any, is_exact: bool) -> GaussianTerm:
    reference = density.translator.reference
    shapes = np.shape(reference[density.logps[rv]]), np.shape(reference[scale])
    centre, variance = (pt.tensor(shape=shape) for shape in shapes)
    loss = (variance + pt.sqr(misfit - centre)) / (2 * scale**2) + (pt.log(scale) + LOG_ROOT_TAU)
    return GaussianTerm(
        rv,
        -(loss * density.weight(rv)).sum(),
        {centre: np.zeros(shapes[0]), variance: np.zeros(shapes[1])},
        [misfit, scale],
        lambda misfit, scale: (np.broadcast_to(misfit, shapes[0]), scale**2),
        is_exact,
    )


def _low_rank(density: Density, rv: Variable) -> GaussianTerm | None:
    """The likelihood of `PerfusionParts.observe_correlated`, if the graph shows it and its value confirms it."""
    model, reference = density.model, density.translator.reference
    if not ((origin := origin_of(model)) and origin.noise and density.translator.backend == "tape"):
        return None
    mean, sd, *named = (find_tensor(model, name) for name in ("expected", "sd", "weights", "terms", "size"))
    if not all(a is b for a, b in zip(rv.owner.op.dist_params(rv.owner), (mean, sd), strict=True)):
        return None
    weights, curves, size, signal, baseline = density.valued([*named, rv, model["baseline_level"]])
    kept = np.broadcast_to(density.weight(rv), (len(origin.noise.pixel_sd), 1))[:, 0]
    squares: Any = LowRankSquares(origin.noise, kept, _fixed_rows(density, curves))
    count = kept.sum() * origin.noise.frame_sd.shape[1]
    pulls, total = squares.summarise(reference[signal] - reference[baseline][:, None])
    held: Any = pt.dvector(), pt.dscalar()
    constant = np.sum(kept[:, None] * (np.log(origin.noise.sd) + LOG_ROOT_TAU))
    logp = -(held[1] + squares(weights, curves, held[0])[0]) / (2 * size**2) - count * pt.log(size) - constant

    def expect(weights: np.ndarray, curves: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, Any]:
        pulls, total = squares.summarise(weights @ curves)
        return pulls, total + count * size**2

    data = {held[0]: pulls, held[1]: np.asarray(total)}
    if not np.isclose(reference.with_values(data)[logp], np.sum(reference[density.logps[rv]]), rtol=1e-10):
        return None
    return GaussianTerm(rv, logp, data, [weights, curves, size], expect, is_exact=True)


def _fixed_rows(density: Density, stack: Any) -> np.ndarray:
    """The last rows of a stack of curves, as far as they depend on no variable."""
    values, node = density.translator.reference[stack], stack.owner
    rows = node.inputs if node and isinstance(node.op, Join) and node.op.axis == 0 else []
    fixed = takewhile(lambda row: not density.locality.parents(row), reversed(rows))
    return values[len(values) - sum(len(density.translator.reference[row]) for row in fixed) :]
