"""The hierarchical models of Yang et al. (2022): with labels, without, and without any spatial prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from ...imaging import PerfusionStudy
from .covariates import Covariates, declare_trend
from .kinetics import Kinetics, resolve_kinetics
from .mrf import flow_mrf, label_mrf, potts_labels
from .parts import Likelihood, PerfusionParts, perfusion_model
from .priors import Prior

DEFAULT_T_FERMI = 10.0


def fermi_hbm(
    study: PerfusionStudy,
    *,
    priors: Mapping[str, Prior] | None = None,
    kinetics: str | Kinetics = "fermi",
    likelihood: Likelihood = "normal",
    shared_noise: bool = False,
    covariates: Covariates | None = None,
    T_k: float | Prior = 2.0,
    T_Fermi: float = DEFAULT_T_FERMI,
    order: int = 1,
) -> pm.Model:
    """The Fermi hierarchical Bayesian model: two classes of pixel, with MRFs on the labels and on flow.

    Label 1 means the class with the lower flow, and nothing more. The model splits every heart in two, so on
    a healthy one it gives that label to much of the wall. To find lesions, use `fermi_lesion`.

    Parameters
    ----------
    study : PerfusionStudy
    priors : mapping of name to distribution, optional
        Replaces priors, as in ``{"A_sd": pm.HalfNormal.dist(0.3)}``. Each kinetic parameter ``p`` has ``p``,
        ``p_mu`` and ``p_variance`` (or ``p_sd``); the rest are ``label``, ``delay``, ``baseline`` and
        ``noise_variance`` (or ``noise_sd``). `paper_priors` gives the paper's.
    kinetics : str or Kinetics
        A name in `KINETICS`, or your own.
    likelihood : "normal", "student-t", "rician" or a function of ``(mean, sd)`` that returns a distribution
    shared_noise : bool
        One noise variance for the slice instead of one per pixel.
    covariates : str or DataFrame, optional
        A regression of log flow, with the coefficients ``mbf_effect``: terms of `wall_coordinates`, such as
        ``"depth + segment"``, or a table of your own with a row for each pixel.
    T_k : float or distribution
        The label MRF's temperature; lower is smoother. The paper's 0.1 freezes the labels. Given a prior, such
        as ``pm.LogNormal.dist(0.7, 0.5)``, it is learnt, and ``label`` is a `Potts` variable.
    T_Fermi : float
        The flow MRF's temperature in mL/min/g; lower is smoother. The paper's 1 makes intervals too narrow.
    order : 1 or 2
        4 or 12 neighbours. The paper uses 2.

    Notes
    -----
    Yang et al., J R Stat Soc C 2022;71:1085, doi:10.1111/rssc.12568. Unlike the paper, this is one joint
    density, orders the classes by flow, and infers the bolus delay and each pixel's baseline.
    """
    with perfusion_model(study, kinetics, priors) as parts:
        parts.model.add_coord("tissue_class", ["healthy", "lesion"])
        if isinstance(T_k, TensorVariable) or callable(T_k):
            label = potts_labels(study.pixels, parts.priors.declare("T_k", T_k), order)
        else:
            label = parts.priors.declare("label", pm.Bernoulli.dist(0.5), "pixel")
            label_mrf(label, study.pixels, T_k, order)
        pm.Deterministic("lesion_burden", label.mean())

        parameters, class_medians = _hierarchy(parts, covariates, label)
        class_flow = parts.kinetics.flow_of(class_medians)
        pm.Potential("class_order", pt.switch(class_flow[1] <= class_flow[0], 0.0, -np.inf))

        flow_mrf(parts.report(parameters), study.pixels, T_Fermi, order, label)
        parts.observe(
            parts.enhancement(parameters, parts.slice_delay()), likelihood, shared_noise=shared_noise
        )
    return parts.model


def fermi_hbm_unlabeled(
    study: PerfusionStudy,
    *,
    priors: Mapping[str, Prior] | None = None,
    kinetics: str | Kinetics = "fermi",
    likelihood: Likelihood = "normal",
    shared_noise: bool = False,
    covariates: Covariates | None = None,
    T_Fermi: float = DEFAULT_T_FERMI,
    order: int = 1,
) -> pm.Model:
    """`fermi_hbm` with one class, so that the flow MRF smooths across every edge. It has no labels."""
    with perfusion_model(study, kinetics, priors) as parts:
        parameters, _ = _hierarchy(parts, covariates)
        flow_mrf(parts.report(parameters), study.pixels, T_Fermi, order)
        parts.observe(
            parts.enhancement(parameters, parts.slice_delay()), likelihood, shared_noise=shared_noise
        )
    return parts.model


def fermi_hbm_nonspatial(
    study: PerfusionStudy,
    *,
    priors: Mapping[str, Prior] | None = None,
    kinetics: str | Kinetics = "fermi",
    likelihood: Likelihood = "normal",
    shared_noise: bool = False,
    covariates: Covariates | None = None,
) -> pm.Model:
    """`fermi_hbm` with one class and no MRF: pixels share hyperparameters, wherever they lie."""
    with perfusion_model(study, kinetics, priors) as parts:
        parameters, _ = _hierarchy(parts, covariates)
        parts.report(parameters)
        parts.observe(
            parts.enhancement(parameters, parts.slice_delay()), likelihood, shared_noise=shared_noise
        )
    return parts.model


def paper_priors(kinetics: str | Kinetics = "fermi") -> dict[str, Prior]:
    """The paper's vague priors (equations 24 to 27), with the signal in units of its noise level."""
    priors: dict[str, Prior] = {"noise_variance": pm.InverseGamma.dist(0.1, 0.1)}
    for name in resolve_kinetics(kinetics).parameters:
        priors[f"{name}_mu"] = pm.Normal.dist(0, np.sqrt(10))
        priors[f"{name}_variance"] = pm.InverseGamma.dist(0.1, 0.1)
    return priors


def _hierarchy(
    parts: PerfusionParts, covariates: Covariates | None, label: Any = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each kinetic parameter around its class's mean (equations 22 to 27), and the classes' medians."""
    dims = None if label is None else "tissue_class"
    parameters, medians = {}, {}
    for name, parameter in parts.kinetics.parameters.items():
        mu = parts.priors.declare(f"{name}_mu", pm.Normal.dist(parameter.centre, parameter.spread), dims)
        sd = parts.priors.declare_scale(name, pm.InverseGamma.dist(1, (parameter.spread / 10) ** 2), dims)
        medians[name] = pt.exp(mu) if parameter.positive else mu
        if label is not None:
            mu, sd = mu[label], sd[label]
        if covariates is not None and name == parts.kinetics.amplitude:
            mu = mu + declare_trend(parts, covariates)
        parameters[name] = parts.pixel_parameter(name, parameter, mu, sd)
    return parameters, medians
