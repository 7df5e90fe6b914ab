"""The default model: smooth fields, with a step down on lesions."""

# PyTensor's annotations say that its elementwise functions return None.
# pyright: reportOperatorIssue=false, reportAttributeAccessIssue=false

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import ndimage

from ...imaging import PerfusionStudy
from .kinetics import DELAY, Kinetics, Parameter
from .mrf import label_mrf, smooth_basis
from .parts import Likelihood, PerfusionParts, perfusion_model
from .priors import Prior

HEALTHY, LESION, BRIGHT = range(3)
LAYERS, OUTER = ("mid-wall", "inner edge", "outer edge"), 2
LEAST_STEP = 0.28  # in log flow: a lesion has lost at least a quarter
SCATTER_MARGIN, STEP_TOLERANCE = 3.0, 0.02
LEAST_LESION = 10  # pixels; fewer are a speck
SPECK_COST, LESION_COST = 35.0, 10.5  # in log probability, of a few lesion pixels and of many
BRIGHT_COST = 6.0  # of each of the first few bright pixels
REFERENCE_SHARE = 0.2  # of the wall; healthy tissue covers at least this, and bright tissue less
FLOW_MODES, SHAPE_MODES, BROAD_MODES, DEPTH_MODES = 96, 24, 10, 4


def fermi_lesion(
    study: PerfusionStudy,
    *,
    priors: Mapping[str, Prior] | None = None,
    kinetics: str | Kinetics = "fermi-tail",
    likelihood: Likelihood = "normal",
    shared_noise: bool = False,
    T_k: float = 1.5,
) -> pm.Model:
    """Find lesions, or none, and estimate flow with intervals that allow for what real scans do.

    Every kinetic parameter and the delay is a smooth field, plus a step on abnormal tissue, plus scatter
    between pixels; the strengths are learnt. Label 1 means a sharply bounded region whose flow is at least
    a quarter below the healthy tissue around it. A uniformly low heart has low flow and no lesion. A third class
    takes up small bright patches, so that they do not make the rest look low.

    Parameters
    ----------
    study : PerfusionStudy
    priors : mapping of name to distribution, optional
        Replaces priors, as in ``{"mbf_mu": pm.StudentT.dist(4, mu=1, sigma=0.5)}``. `describe_priors` lists
        them. A name that ends in ``_variance`` can be given with ``_sd`` instead.
    kinetics, likelihood, shared_noise
        As in `fermi_hbm`.
    T_k : float
        The temperature of the MRF on tissue classes; lower gives smoother borders.
    """
    with perfusion_model(study, kinetics, priors) as parts:
        basis = smooth_basis(study.pixels, FLOW_MODES)
        is_lesion, is_bright = _tissue_classes(parts, T_k)

        parameters = {}
        for name, parameter in parts.kinetics.parameters.items():
            if name == parts.kinetics.amplitude:
                parameters[name] = _flow(parts, name, parameter, basis, is_lesion, is_bright)
            else:
                parameters[name] = _shape(parts, name, parameter, basis, is_lesion)
        parts.report(parameters)

        delay = (
            _shape(parts, "delay", DELAY, basis, is_lesion) if study.delay is None else parts.slice_delay()
        )
        enhancement = parts.enhancement(parameters, delay, aif_error=True, **_partial_volume(parts))
        parts.observe(enhancement, likelihood, shared_noise=shared_noise, robust=True)
    return parts.model


def _tissue_classes(parts: PerfusionParts, T_k: float) -> tuple[Any, Any]:
    tissue = parts.priors.declare("tissue", pm.Categorical.dist([0.338, 0.337, 0.325]), "pixel")
    label_mrf(tissue, parts.study.pixels, T_k)
    is_lesion, is_bright = pt.eq(tissue, LESION), pt.eq(tissue, BRIGHT)
    pm.Deterministic("label", is_lesion.astype("int8"), dims="pixel")
    pm.Deterministic("lesion_burden", is_lesion.mean())
    # Without this, "all lesion" would mirror "no lesion".
    has_reference = (pt.eq(tissue, HEALTHY).mean() >= REFERENCE_SHARE) & (is_bright.mean() < REFERENCE_SHARE)
    pm.Potential("healthy_reference", pt.switch(has_reference, 0.0, -np.inf))
    # The MRF alone all but rules out a wall with no abnormal pixel, and lets chance dips become specks.
    # The cost fades for a larger lesion, or it would be cheaper to pass that off as a dip in the field.
    speck, size = max(LEAST_LESION, len(parts.study.pixels) // 100), is_lesion.sum()
    lesion_cost = (size > 0) * (SPECK_COST * (1 - (size - speck) / (4 * speck))).clip(LESION_COST, SPECK_COST)
    pm.Potential("no_specks", -lesion_cost - BRIGHT_COST * pt.minimum(is_bright.sum(), speck))
    return is_lesion, is_bright


def _flow(
    parts: PerfusionParts, name: str, parameter: Parameter, basis: np.ndarray, is_lesion: Any, is_bright: Any
) -> Any:
    level = parts.priors.declare(f"{name}_mu", pm.Normal.dist(parameter.centre, parameter.spread))
    # Healthy flow varies by about a tenth. A vaguer prior would let the field swallow lesions.
    field = _learnt_field(parts, name, basis, broad=_variance(0.1, 40), fine=_variance(0.07, 6))
    scatter = parts.priors.declare(f"{name}_sd", pm.LogNormal.dist(np.log(0.02), 0.6))

    depth = parts.priors.declare("lesion_step", pm.Normal.dist(0.6, 0.25))
    depth = depth + _field(parts, "lesion_step_field", basis[:DEPTH_MODES], 0.08)  # lesions can differ
    gain = parts.priors.declare("bright_step", pm.Normal.dist(0.5, 0.2))
    pm.Deterministic(
        "lesion_depth", ((1 - pt.exp(-depth)) * is_lesion).sum() / pt.maximum(is_lesion.sum(), 1)
    )
    # Two classes would split any scatter, so a step must stand clear of it.
    least = LEAST_STEP + SCATTER_MARGIN * scatter
    shortfall = pt.maximum(least - depth, 0) ** 2 * is_lesion + pt.maximum(least - gain, 0) ** 2 * is_bright
    pm.Potential("least_step", 1 - pt.sqrt(1 + shortfall.sum() / STEP_TOLERANCE**2))
    return parts.pixel_parameter(
        name, parameter, level + field + gain * is_bright - depth * is_lesion, scatter
    )


def _shape(parts: PerfusionParts, name: str, parameter: Parameter, basis: np.ndarray, is_lesion: Any) -> Any:
    spread = parameter.spread
    if parameter.scatter is None:
        broad, fine = (_variance(0.06 * spread, 2) for _ in range(2))
        field = _learnt_field(parts, name, basis[:SHAPE_MODES], broad, fine)
        scatter = parts.priors.declare(f"{name}_sd", pm.LogNormal.dist(np.log(0.025 * spread), 0.6))
    else:
        field, scatter = (
            _field(parts, f"{name}_field", basis[:SHAPE_MODES], parameter.scatter),
            parameter.scatter,
        )
    level = parts.priors.declare(f"{name}_mu", pm.Normal.dist(parameter.centre, spread))
    step = parts.priors.declare(f"{name}_step", pm.Normal.dist(0, 0.15 * spread)) * is_lesion
    return parts.pixel_parameter(name, parameter, level + field + step, scatter)


def _variance(typical_sd: float, firmness: float) -> Any:
    return pm.InverseGamma.dist(firmness, firmness * typical_sd**2)


def _learnt_field(parts: PerfusionParts, name: str, basis: np.ndarray, broad: Any, fine: Any) -> Any:
    """Broad and fine modes each learn a variance; under one, the many fine ones would shrink the broad."""
    bands = {f"{name}_field": (basis[:BROAD_MODES], broad), f"{name}_detail": (basis[BROAD_MODES:], fine)}
    return sum(
        _field(parts, band, modes, parts.priors.declare_scale(band, variance))
        for band, (modes, variance) in bands.items()
        if len(modes)
    )


def _field(parts: PerfusionParts, name: str, basis: np.ndarray, sd: Any) -> Any:
    stem = name.removesuffix("_field")
    dim = f"{stem}_mode"
    parts.model.add_coord(dim, np.arange(len(basis)))
    coefficients = parts.priors.declare(name, pm.Normal.dist(0, sd), dim, sigma=sd)
    return pt.dot(coefficients, pm.Data(f"{stem}_basis", basis, dims=(dim, "pixel")))


def _partial_volume(parts: PerfusionParts) -> dict[str, Any]:
    """Any pixel can hold some blood pool, and one on the outer edge some lung or fat, which do not enhance."""
    parts.model.add_coord("layer", LAYERS)
    layer = pm.Data("pixel_layer", _layers(parts.study), dims=("pixel",))
    sd = parts.priors.declare("blood_share_sd", pm.LogNormal.dist(np.log(0.003), 0.7), "layer")[layer]
    blood_share = parts.priors.declare("blood_share", pm.Normal.dist(0, sd), "pixel", mu=0.0, sigma=sd)

    usual = parts.priors.declare("edge_loss_sd", pm.LogNormal.dist(np.log(0.004), 0.7))
    loss = parts.priors.declare("edge_loss", pm.Normal.dist(usual, usual), "pixel", mu=usual, sigma=usual)
    return {"blood_share": blood_share, "signal_loss": loss * pt.eq(layer, OUTER)}


def _layers(study: PerfusionStudy) -> np.ndarray:
    wall = study.to_image(np.ones(len(study.pixels))) > 0
    on_edge = ~ndimage.binary_erosion(wall)[tuple(study.pixels.T)]
    radius = np.linalg.norm(study.pixels - study.pixels.mean(axis=0), axis=1)
    nearby_radius = ndimage.uniform_filter(study.to_image(radius), 5) / ndimage.uniform_filter(
        wall * 1.0, 5
    ).clip(1e-9)
    is_outer = radius > nearby_radius[tuple(study.pixels.T)]
    return on_edge * (1 + is_outer)
