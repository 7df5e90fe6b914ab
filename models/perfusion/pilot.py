"""A quick fit of the wall's mean curve."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import exprel

from ...imaging import PerfusionStudy
from .kinetics import DELAY, Kinetics, Parameter, fermi_tail
from .noise import signal_scale
from .quadrature import Quadrature

SHAPE_ERROR, MOST_EXTRACTED = 0.1, 0.9
TAIL_TIME = Parameter(50.0, 0.35, "s")


def fit_fermi_tail(study: PerfusionStudy) -> tuple[Kinetics, dict[str, float]]:
    """`fermi_tail` with the slice's own constants, and the fitted centre of each parameter and the delay.

    Sampling the tail time would open a funnel, since it has no effect when there is no uptake. It then stays
    near the usual one.
    """
    quadrature = Quadrature.of(study)
    kernel, curve = quadrature.kernel(study.aif)[:-1], study.signal.mean(axis=0)
    unknowns = {"tail_time": TAIL_TIME, "delay": DELAY, **fermi_tail().parameters}
    centres, spreads, positive = np.array([[p.centre, p.spread, p.positive] for p in unknowns.values()]).T

    def misfit(scores: np.ndarray) -> np.ndarray:
        values = centres + spreads * scores
        tail_time, delay, *parameters = np.where(positive, np.exp(values), values)
        knots = fermi_tail(tail_time).response(quadrature.lags, *parameters) @ kernel
        error = (
            curve
            - quadrature.at_frames(knots[None], study.times, delay if study.delay is None else study.delay)[0]
        )
        return error - error.mean()

    def fit(start: Any, noise: float) -> Any:
        return least_squares(lambda z: np.append(misfit(z) / noise, z), start, bounds=(-8, 8), ftol=1e-4)

    noise = signal_scale(study) / np.sqrt(len(study.signal))
    best = min(
        (fit(start, noise) for start in ([0] * 6, [-2, 0, 0, -1.5, 0, 1])), key=lambda result: result.cost
    ).x
    # A real curve misfits by more than its noise, so the last pass weighs it by what was left over.
    best = fit(best, max(noise, misfit(best).std())).x
    fitted = dict(zip(unknowns, centres + spreads * best, strict=True))
    # The first tenth of a tail could as well be error in the Fermi shape, which does scale with flow.
    uptake_share = float(np.clip(fitted["tail"] - SHAPE_ERROR, 0.0, MOST_EXTRACTED))
    fitted["tail"] -= uptake_share
    over_flow = -np.log1p(-uptake_share)
    tail_time = np.exp(fitted.pop("tail_time")) * exprel(-over_flow)
    kinetics = fermi_tail(float(tail_time), float(over_flow * np.exp(fitted["mbf"])))
    if uptake_share and fitted["plateau"] < 0:
        # The first pass is all but exponential. The plateau's posterior would trail off toward minus infinity,
        # where nothing changes and chains mix slowly, so its prior is held near the fit.
        plateau = replace(kinetics.parameters["plateau"], typical=float(fitted["plateau"]), spread=0.15)
        kinetics = replace(kinetics, parameters={**kinetics.parameters, "plateau": plateau})
    return kinetics, fitted
