"""The default model's response: it gives the level of flow, and how closely enhancement follows flow."""

# PyTensor's annotations say that its elementwise functions return None.
# pyright: reportOperatorIssue=false, reportAttributeAccessIssue=false, reportIndexIssue=false

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.optimize import least_squares

from .kinetics import Parameter
from .parts import PerfusionParts
from .signatures import Signatures

WALL_DELAY = Parameter(1.3, 1.0, "s", positive=False)  # from the cavity, through the coronary arteries
LEVEL_ERROR = 0.1  # tissues of different families give one curve at flows about this far apart
PATTERN_ERROR = 0.18  # the same for the size of a contrast in log flow
CURVE_ERROR = 0.015  # of the peak, in a frame of one second: what the response and the input function miss
LESION_FLOW = 0.6  # a typical lesion's share of the flow, at which the elasticity is taken


def declare_response(parts: PerfusionParts, curves: Signatures, volume_kept: Any) -> tuple[Any, Any, Any]:
    """The level of flow, the elasticity of early enhancement to flow, and the wall's true mean curve.

    `volume_kept` is 0 for tissue whose whole curve scales with its flow, and 1 for tissue that keeps its volume.
    """
    study, kinetics, declare = parts.study, parts.kinetics, parts.priors.declare
    unknowns = {**kinetics.parameters, **({"delay": WALL_DELAY} if study.delay is None else {})}
    usual, error = {}, pt.exp(declare("level_error", pm.Normal.dist(0, LEVEL_ERROR)))
    for name, parameter in unknowns.items():
        if parameter.is_share:  # the curve is linear in each part of the flow, but not in its share
            whole = error * usual[kinetics.amplitude]
            mu, sigma = whole * parameter.centre, whole * parameter.spread
            usual[name] = declare(f"{name}_flow", pm.Normal.dist(mu, sigma), mu=mu, sigma=sigma) / whole
        else:
            value = declare(f"{name}_mu", pm.Normal.dist(parameter.centre, parameter.spread))
            usual[name] = pt.exp(value) if parameter.positive else value
    delay = usual.pop("delay") if study.delay is None else parts.slice_delay()
    healthy, lesion = (
        usual
        | {kinetics.amplitude: factor * usual[kinetics.amplitude]}
        | kinetics.follow_flow(factor, **usual)
        for factor in (1.0, LESION_FLOW)
    )
    both = {name: pt.stack([healthy[name], lesion[name]]) for name in healthy}
    flows = kinetics.flow_of(both)

    both[kinetics.amplitude] *= error
    enhancement = parts.enhancement(both, delay + pt.zeros(2))
    early = pt.dot(enhancement, curves.upslope)
    elasticity = pt.log(early[1] / early[0]) / pt.log(flows[1] / flows[0])
    elasticity = pt.exp(
        volume_kept * pt.log(abs(elasticity)) + declare("pattern_error", pm.Normal.dist(0, PATTERN_ERROR))
    )

    mu, sigma = enhancement[0], CURVE_ERROR * curves.wall.max() / np.sqrt(np.median(np.diff(study.times)))
    wall_curve = declare("wall_curve", pm.Normal.dist(mu, sigma), "frame", mu=mu, sigma=sigma)
    parts.origin.start |= {"wall_curve": curves.wall} | _rough_fit(parts, unknowns, curves.wall, sigma)
    return flows[0], pm.Deterministic("elasticity", elasticity), wall_curve


def _rough_fit(
    parts: PerfusionParts, unknowns: dict[str, Parameter], curve: np.ndarray, sigma: float
) -> dict[str, float]:
    """Where a sampler had best begin, since Newton's method can lose its way from afar. It fixes nothing."""
    study, kinetics, quadrature = parts.study, parts.kinetics, parts.quadrature
    kernel = quadrature.kernel(study.aif / parts.scale)
    centres, spreads, positive = np.array([[p.centre, p.spread, p.positive] for p in unknowns.values()]).T

    def fitted(scores: np.ndarray) -> np.ndarray:
        values = centres + spreads * scores
        named = dict(zip(unknowns, np.where(positive, np.exp(values), values), strict=True))
        delay = named.pop("delay", study.delay)
        vascular = kinetics.vascular(**named) if kinetics.vascular else 0.0
        knots = np.append(kinetics.response(quadrature.lags, **named), vascular) @ kernel
        return quadrature.at_frames(knots[None], study.times, delay)[0]

    start = np.zeros(len(unknowns))
    start[0] = np.log(np.ptp(curve) / np.ptp(fitted(start))) / spreads[0]
    scores = least_squares(lambda z: np.append((fitted(z) - curve) / sigma, z), start, ftol=1e-3).x
    values = dict(zip(unknowns, centres + spreads * scores, strict=True))
    parts_of_flow = {
        f"{name}_flow": value * np.exp(values[kinetics.amplitude]) for name, value in values.items()
    }
    return {f"{name}_mu": value for name, value in values.items()} | parts_of_flow
