"""The parts from which every perfusion model is declared."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from ...imaging import PerfusionStudy
from .correlated import BASELINE_SD, CorrelatedNoise
from .delay import ReadDelayed
from .kinetics import DELAY, Kinetics, Parameter, resolve_kinetics
from .noise import LIKELIHOODS, signal_scale
from .priors import Prior, Priors, require_distribution
from .quadrature import Quadrature

type Likelihood = str | Callable[[TensorVariable, TensorVariable], TensorVariable]


@dataclass
class Origin:
    """What a model was built from. It rides on the model's data, so it survives `pm.do`."""

    study: PerfusionStudy
    kinetics: Kinetics
    scale: float
    start: dict[str, Any] = field(
        default_factory=dict
    )  # where a sampler had best begin; initvals break pm.do
    noise: CorrelatedNoise | None = None


def origin_of(model: pm.Model) -> Origin | None:
    """The study and kinetics of a model that was built from these parts, else None."""
    return getattr(model["curves"].tag, "origin", None) if "curves" in model.named_vars else None


def find_tensor(model: pm.Model, name: str) -> Any:
    """An intermediate of the likelihood that has a name but is too large to be a Deterministic, or None."""
    found = (variable for variable in ancestors(model.observed_RVs) if variable.name == name)
    return next((variable for variable in found if variable is not model.named_vars.get(name)), None)


def fitted_signal(model: pm.Model) -> Any:
    """The (pixel, frame) signal without its noise, or None for a model that was not built from these parts."""
    if (weights := find_tensor(model, "weights")) is None or (terms := find_tensor(model, "terms")) is None:
        return find_tensor(model, "fitted")
    return model["baseline_level"][:, None] + pt.dot(weights, terms)


@contextmanager
def perfusion_model(
    study: PerfusionStudy, kinetics: str | Kinetics = "fermi", priors: Mapping[str, Prior] | None = None
) -> Iterator["PerfusionParts"]:
    """Open a `pm.Model` with the dims ``pixel`` and ``frame``, and yield the parts to fill it with.

    The study's signal is the data ``curves``, in units of its noise level, the same for every model.
    """
    origin = Origin(study, resolve_kinetics(kinetics), signal_scale(study))
    with pm.Model(
        coords={"pixel": np.arange(len(study.pixels)), "frame": np.arange(len(study.times))}
    ) as model:
        parts = PerfusionParts(model, origin, Priors(priors))
        yield parts
    parts.priors.check_all_used()


class PerfusionParts:
    """Declares the pieces of a perfusion model. `perfusion_model` makes one."""

    def __init__(self, model: pm.Model, origin: Origin, priors: Priors) -> None:
        study = origin.study
        self.model, self.study, self.kinetics, self.priors = model, study, origin.kinetics, priors
        self.origin, self.scale = origin, origin.scale
        self.quadrature = Quadrature.of(study)
        self.curves: Any = pm.Data("curves", study.signal / self.scale, dims=("pixel", "frame"))
        self.curves.tag.origin = origin

    def pixel_parameter(self, name: str, parameter: Parameter, mu: Any, sigma: Any) -> TensorVariable:
        """One value per pixel: log-normal around `mu` if the parameter is positive, else normal."""
        family = pm.LogNormal if parameter.positive else pm.Normal
        return self.priors.declare(name, family.dist(mu, sigma), "pixel", mu=mu, sigma=sigma)

    def slice_delay(self) -> Any:
        """One bolus delay for the slice: the study's if it has one, else unknown."""
        if self.study.delay is None:
            return self.priors.declare("delay", pm.Normal.dist(DELAY.centre, DELAY.spread))
        return pm.Data("delay", np.float64(self.study.delay))

    def report(self, parameters: Mapping[str, Any]) -> TensorVariable:
        """Record the kinetics' derived quantities, and return its flow."""
        for name, value in self.kinetics.quantities(**parameters).items():
            pm.Deterministic(name, value, dims="pixel" if value.ndim else None)
        return self.model[self.kinetics.flow]

    def enhancement(self, parameters: Mapping[str, Any], delay: Any) -> TensorVariable:
        """(pixel, frame): the response convolved with the input function, `delay` seconds late.

        `delay` is one number or one per pixel.
        """
        quadrature = self.quadrature
        lags = pm.Data("lags", quadrature.lags)
        positions = pm.Data("frame_position", quadrature.positions(self.study.times), dims=("frame",))
        shift = delay / pm.Data("knot_step", quadrature.step)
        kernel: Any = pm.Data("aif_kernel", quadrature.kernel(self.study.aif / self.scale))

        # Pixels are the last axis, which is the one that vectorises.
        response: Any = self.kinetics.response(lags[:, None], **parameters)
        rows = kernel[:-1]
        if self.kinetics.vascular is not None:
            vascular = self.kinetics.vascular(**parameters) * pt.ones_like(
                parameters[self.kinetics.amplitude]
            )
            response, rows = cast(Any, pt.concatenate([response, vascular[None]])), kernel
        if shift.ndim:
            return cast(Any, ReadDelayed()(pt.dot(response.T, rows), positions, shift))
        return cast(Any, pt.dot(response.T, ReadDelayed()(rows, positions, pt.full(rows.shape[:1], shift))))

    def observe(
        self, enhancement: TensorVariable, likelihood: Likelihood = "normal", *, shared_noise: bool = False
    ) -> TensorVariable:
        """Add each pixel's baseline and independent noise, and the observed variable ``signal``."""
        centre = pm.Data("baseline_level", self.study.baseline / self.scale, dims=("pixel",))
        baseline = self.priors.declare(
            "baseline", pm.Normal.dist(centre, BASELINE_SD), "pixel", mu=centre, sigma=BASELINE_SD
        )
        noise = self.priors.declare_scale(
            "noise", pm.InverseGamma.dist(1, 1), None if shared_noise else "pixel"
        )
        fitted = baseline[:, None] + enhancement
        fitted.name = "fitted"
        return self._observe(fitted, noise if shared_noise else noise[:, None], likelihood)

    def observe_correlated(
        self, weights: Any, curves: Any, noise: CorrelatedNoise, likelihood: Likelihood = "normal"
    ) -> TensorVariable:
        """Observe ``signal`` as (pixel, term) `weights` times (term, frame) `curves`, plus correlated noise.

        Each value's density is conditional on the values before it. Baselines are integrated out.
        """
        baseline = pm.Data("baseline_level", self.study.baseline / self.scale, dims=("pixel",))
        measured = noise.innovations(self.curves - baseline[:, None], np.eye(len(self.study.times)))
        expected = self.curves - measured + noise.innovations(weights, curves)
        size = self.priors.declare_scale("noise", pm.InverseGamma.dist(1, 1)).copy("size")
        sd, self.origin.noise = size * noise.sd, noise
        expected.name, sd.name, weights.name, curves.name = "expected", "sd", "weights", "terms"
        return self._observe(expected, sd, likelihood)

    def _observe(self, mean: Any, sd: Any, likelihood: Likelihood) -> TensorVariable:
        if isinstance(likelihood, str):
            if likelihood not in LIKELIHOODS:
                raise ValueError(f"Unknown likelihood {likelihood!r}; choose from {', '.join(LIKELIHOODS)}")
            if likelihood == "rician" and self.study.signal.min() <= 0:
                raise ValueError(
                    "A Rician likelihood needs magnitude images, but this signal is not all positive"
                )
            likelihood = LIKELIHOODS[likelihood]
        distribution = likelihood(mean, sd)
        require_distribution("signal", distribution)
        return self.model.register_rv(distribution, "signal", observed=self.curves, dims=("pixel", "frame"))
