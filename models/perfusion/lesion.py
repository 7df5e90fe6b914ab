"""The default model: a continuous field of flow, seen through a scanner. Lesions are read off the field."""

# PyTensor's annotations say that its elementwise functions return None.
# pyright: reportOperatorIssue=false, reportAttributeAccessIssue=false, reportIndexIssue=false

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...imaging import PerfusionStudy
from .correlated import CorrelatedNoise
from .covariates import Covariates, declare_trend
from .excursion import declare_lesions
from .fields import WallFields
from .kinetics import Kinetics
from .parts import Likelihood, PerfusionParts, perfusion_model
from .priors import Prior
from .response import declare_response
from .scatter import declare_scatter
from .signatures import Signatures

#: The prior standard deviation of each neighbour's share of a pixel: mid-wall, on the inner edge and on the outer.
SHARE_SD = {"blood": (0.01, 0.08, 0.01), "right_ventricle": (0.01, 0, 0.04), "lung": (0, 0, 0.1)}
LINGERING_SLOPE = -0.5  # of tissue that keeps its volume when its flow falls


def fermi_lesion(
    study: PerfusionStudy,
    *,
    priors: Mapping[str, Prior] | None = None,
    kinetics: str | Kinetics = "fermi-mixture",
    likelihood: Likelihood = "normal",
    shared_noise: bool = False,
    covariates: Covariates | None = None,
    lesion_probability: float = 0.5,
    lesion_deficit: float = 0.25,
) -> pm.Model:
    """Map flow and find lesions, or none, with intervals that allow for what a scanner does.

    Flow is a level times a pattern. The level comes from the wall's mean curve, through a response whose shape is
    sampled. The pattern is a Gaussian field. It is seen through an uncertain gain, with spill-over from both
    ventricles and the lung, in noise that is correlated in space and time. In each draw, a lesion is a connected
    75 mm² whose flow is `lesion_deficit` or more below the wall's 70th percentile. A uniformly low heart has low
    flow and no lesion. docs/default-model.md has the equations.

    Parameters
    ----------
    study : PerfusionStudy
    priors : mapping of name to distribution, optional
        Replaces priors, as in ``{"mbf_mu": pm.StudentT.dist(4, mu=1, sigma=0.5)}``. `describe_priors` lists them.
    kinetics, likelihood, shared_noise, covariates
        As in `fermi_hbm`.
    lesion_probability : float
        The probability, before the data, that the slice has a lesion.
    lesion_deficit : float
        The least share of flow that a lesion has lost.
    """
    with perfusion_model(study, kinetics, priors) as parts:
        wall, curves, declare = WallFields(study), Signatures.of(study, parts.scale), parts.priors.declare
        name = parts.kinetics.flow
        parts.model.add_coord("broad_mode", np.arange(len(wall.broad)))

        # Where flow is low, contrast tends to arrive later and to stay longer.
        delay_slope = declare("delay_slope", pm.Normal.dist(-1, 0.7))
        lingering_slope = declare("lingering_slope", pm.Normal.dist(LINGERING_SLOPE, 0.35))
        level, elasticity, wall_curve = declare_response(parts, curves, lingering_slope / LINGERING_SLOPE)
        sd = declare(f"{name}_field_sd", pm.LogNormal.dist(np.log(0.1), 0.45))
        # The data fix the broad modes and the prior the fine ones, so only the first are centred.
        broad = declare(
            f"{name}_field", pm.Normal.dist(0, sd * wall.broad_sd), "broad_mode", sigma=sd * wall.broad_sd
        )
        detail = sd * _field(parts, f"{name}_detail", wall.detail, 1)
        contrast = (
            pt.dot(broad, shapes := _rounded(wall.broad)) + detail + declare_scatter(parts.priors, name)
        )
        if covariates is not None:
            contrast += elasticity * declare_trend(parts, covariates)
        flow = pm.Deterministic(name, level * pt.exp(contrast / elasticity), dims="pixel")
        declare_lesions(flow, study, lesion_deficit, lesion_probability)

        def shape_field(stem: str, slope: Any, spread: float) -> Any:
            mu, sigma = slope * broad, spread * wall.broad_sd
            modes = declare(f"{stem}_field", pm.Normal.dist(mu, sigma), "broad_mode", mu=mu, sigma=sigma)
            return pt.dot(modes, shapes) + slope * detail

        delay, lingering = (
            shape_field("delay", delay_slope, 0.4),
            shape_field("lingering", lingering_slope, 0.15),
        )

        gain = _field(parts, "shading", wall.waves(3), wall.shading_sd)
        gain += _field(parts, "edge_gain", wall.layered(6, (0, *wall.edge_sd(curves))), 1)
        gain += declare("depth_gain", pm.Normal.dist(0, 0.02)) * wall.outwards
        shares = [
            _field(parts, f"{each}_share", wall.layered(3, SHARE_SD[each]), 1) for each in curves.spills
        ]
        tissue = pt.exp(contrast + gain) * (1 - sum(shares))

        parts.observe_correlated(
            pt.stack([tissue, tissue * delay, tissue * lingering, *shares], axis=1),
            pt.stack([wall_curve, curves.later, curves.lingering, *curves.spills.values()]),
            CorrelatedNoise.measure(study, parts.scale, wall, curves, shared_noise),
            likelihood,
        )
    return parts.model


def _field(parts: PerfusionParts, name: str, basis: np.ndarray, sd: float) -> Any:
    parts.model.add_coord(dim := f"{name}_mode", np.arange(len(basis)))
    return pt.dot(parts.priors.declare(name, pm.Normal.dist(0, sd), dim), _rounded(basis))


def _rounded(basis: np.ndarray) -> Any:
    """To single precision, so that the sampler can hold it in half the memory. Reading it is a third of its time."""
    return pt.constant(basis.astype(np.float32).astype(float))
