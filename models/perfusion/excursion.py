"""Lesions as an excursion set of the flow field (Bolin and Lindgren, 2015), and the prior odds of having one."""

from collections.abc import Sequence
from typing import Any, cast

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from scipy.special import expit, logit

from ...imaging import PerfusionStudy
from .forward import draws

HEALTHY_QUANTILE = 0.7  # of the wall's flows: still healthy when two thirds of the wall is not
LEAST_AREA_MM2 = 75.0  # over half of the inner layer of one of the six segments


def healthy_flow(flow: np.ndarray) -> np.ndarray:
    """(..., 1): the reference that lesions are judged against, for (..., pixel) flows."""
    rank = round(HEALTHY_QUANTILE * (flow.shape[-1] - 1))
    return np.partition(flow, rank)[..., rank, None]


def find_lesions(flow: np.ndarray, study: PerfusionStudy, deficit: float = 0.25) -> np.ndarray:
    """Which of the (..., pixel) flows are lesion, by the definition of `fermi_lesion`.

    A lesion is a connected region of at least 75 mm² whose flow is `deficit` or more below the wall's 70th
    percentile.
    """
    return Excursion(study, deficit).find(flow)[0]


class Excursion(Op):
    """From flow to each pixel's label and the healthy reference. Neither passes on a gradient."""

    def __init__(self, study: PerfusionStudy, deficit: float) -> None:
        pixels = study.pixels - study.pixels.min(axis=0) + 1
        numbers = np.full(pixels.max(axis=0) + 2, -1)
        numbers[*pixels.T] = np.arange(len(pixels))
        self.neighbours = np.column_stack([numbers[*(pixels + step - 1).T] for step in np.ndindex(3, 3)])
        self.deficit, self.least_pixels = deficit, LEAST_AREA_MM2 / np.prod(study.spacing_mm)
        self.log_odds: dict[tuple[str, ...], float] = {}  # implied by the priors with these names

    def find(self, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        healthy = healthy_flow(flow)
        is_low = (flow <= (1 - self.deficit) * healthy).reshape(-1, len(self.neighbours))
        return _large_regions(is_low, self.neighbours, self.least_pixels).reshape(flow.shape), healthy[..., 0]

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(inputs[0])], [pt.bvector(), pt.dscalar()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        labels, healthy = self.find(inputs[0])
        output_storage[0][0], output_storage[1][0] = labels.astype("int8"), np.asarray(healthy, float)

    def infer_shape(self, *context: Any) -> list[Any]:
        return [context[-1][0], ()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False]]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        return [disconnected_type()]


@numba.njit(cache=True)
def _large_regions(is_low: np.ndarray, neighbours: np.ndarray, least: float) -> np.ndarray:
    """A flood fill of each row. It runs at every step of the sampler, where SciPy's would take a third of the time."""
    labels, queue = np.zeros(is_low.shape, np.bool_), np.empty(is_low.shape[1], np.int64)
    for row in range(len(is_low)):
        waiting = is_low[row].copy()
        for seed in range(len(waiting)):
            if not waiting[seed]:
                continue
            queue[0], waiting[seed], done, found = seed, False, 0, 1
            while done < found:
                for side in range(neighbours.shape[1]):
                    near = neighbours[queue[done], side]
                    if near >= 0 and waiting[near]:
                        queue[found], waiting[near], found = near, False, found + 1
                done += 1
            for at in range(found):
                labels[row, queue[at]] = found >= least
    return labels


def declare_lesions(flow: Any, study: PerfusionStudy, deficit: float, probability: float) -> None:
    """Add ``label`` and its summaries, and the constant that gives a lesion this prior `probability`."""
    for name, value in (("lesion_probability", probability), ("lesion_deficit", deficit)):
        if not 0 < value < 1:
            raise ValueError(f"{name} must lie between 0 and 1, not {value}")
    excursion = Excursion(study, deficit)
    label, healthy = cast(Any, excursion(flow))
    pm.Deterministic("label", label, dims="pixel")
    pm.Deterministic("lesion_burden", label.mean())
    pm.Deterministic("lesion_depth", ((1 - flow / healthy) * label).sum() / pt.maximum(label.sum(), 1))
    present = pm.Deterministic("lesion_present", (label.sum() > 0).astype("int8"))
    tilt = pm.Data("lesion_tilt", logit(probability) - _implied_log_odds(pm.modelcontext(None)))
    pm.Potential("lesion_prior", tilt * present)


def excursion_of(model: Any) -> Apply:
    return next(v.owner for v in ancestors([model["label"]]) if v.owner and isinstance(v.owner.op, Excursion))


def prior_probability(model: Any) -> float:
    """The probability of a lesion before the data, and before any Potential but ``lesion_prior``."""
    return round(float(expit(model["lesion_tilt"].get_value() + _implied_log_odds(model))), 12)


def _implied_log_odds(model: Any) -> float:
    """Of a lesion under the field's prior alone, by forward simulation. It is repeated only after `pm.do`."""
    node = excursion_of(model)
    needed = set(ancestors(node.inputs))
    parents = [rv for rv in model.free_RVs if rv in needed]
    if (names := tuple(rv.name for rv in parents)) not in node.op.log_odds:
        with np.errstate(all="ignore"):  # a wide prior can overflow
            found = np.hstack(
                [node.op.find(flows)[0].any(axis=-1) for flows in draws(node.inputs[0], parents)]
            )
        node.op.log_odds[names] = float(np.log((found.sum() + 0.5) / ((~found).sum() + 0.5)))
    return node.op.log_odds[names]
