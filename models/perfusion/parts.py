"""The parts from which every perfusion model is declared."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from ...imaging import PerfusionStudy
from .delay import ReadDelayed
from .kinetics import DELAY, Kinetics, Parameter, resolve_kinetics
from .noise import LIKELIHOODS, aif_artefacts, aif_noise, frame_noise, signal_scale
from .pilot import fit_fermi_tail
from .priors import Prior, Priors, require_distribution
from .quadrature import Quadrature

AIF_ERROR_MODES = 6
# Even in a simulation, the input function's course between frames and the noise floor move all flows this much.
AIF_GAIN_ERROR = 0.0075

type Likelihood = str | Callable[[TensorVariable, TensorVariable], TensorVariable]


@dataclass(frozen=True)
class Origin:
    """What a model was built from. It rides on the model's data, so it survives `pm.do`."""

    study: PerfusionStudy
    kinetics: Kinetics
    scale: float
    start: Mapping[str, float]  # where a sampler had best begin; initvals would break pm.do


def origin_of(model: pm.Model) -> Origin | None:
    """The study and kinetics of a model that was built from these parts, else None."""
    return getattr(model["curves"].tag, "origin", None) if "curves" in model.named_vars else None


@contextmanager
def perfusion_model(
    study: PerfusionStudy, kinetics: str | Kinetics = "fermi", priors: Mapping[str, Prior] | None = None
) -> Iterator["PerfusionParts"]:
    """Open a `pm.Model` with the dims ``pixel`` and ``frame``, and yield the parts to fill it with.

    The study's signal is the data ``curves``, in units of its noise level, the same for every model.
    """
    kinetics, centres = (
        fit_fermi_tail(study) if kinetics == "fermi-tail" else (resolve_kinetics(kinetics), {})
    )
    origin = Origin(
        study, kinetics, signal_scale(study), {f"{name}_mu": value for name, value in centres.items()}
    )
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
        self._scale = origin.scale
        self._quadrature = Quadrature.of(study)
        self._kernel = self._quadrature.kernel(study.aif / self._scale)
        self.curves: Any = pm.Data("curves", study.signal / self._scale, dims=("pixel", "frame"))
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

    def enhancement(
        self,
        parameters: Mapping[str, Any],
        delay: Any,
        *,
        aif_error: bool = False,
        blood_share: Any = None,
        signal_loss: Any = None,
    ) -> TensorVariable:
        """(pixel, frame): the response convolved with the input function, `delay` seconds late.

        `delay` is one number or one per pixel. With `aif_error`, the input function's error is a parameter.
        `blood_share` is the part of each pixel that is blood pool, and `signal_loss` is how much the log of the
        wall's part falls for anything else in it.
        """
        quadrature = self._quadrature
        lags = pm.Data("lags", quadrature.lags)
        positions = pm.Data("frame_position", quadrature.positions(self.study.times), dims=("frame",))
        shift = delay / pm.Data("knot_step", quadrature.step)
        kernel: Any = pm.Data("aif_kernel", self._kernel)
        if aif_error:
            kernel = kernel + self._kernel_error().reshape(kernel.shape)

        # Pixels are the last axis, which is the one that vectorises.
        tissue = 1 if blood_share is None else 1 - blood_share
        if signal_loss is not None:
            tissue = tissue * cast(Any, pt.exp(-signal_loss))
        amplitude = parameters[self.kinetics.amplitude]
        response: Any = self.kinetics.response(lags[:, None], **parameters) * tissue
        rows = kernel[:-1]
        if self.kinetics.vascular is not None:
            vascular = self.kinetics.vascular(**parameters) * tissue * pt.ones_like(amplitude)
            response, rows = cast(Any, pt.concatenate([response, vascular[None]])), kernel
        if shift.ndim:
            curves = ReadDelayed()(pt.dot(response.T, rows), positions, shift)
        else:
            curves = pt.dot(response.T, ReadDelayed()(rows, positions, pt.full(rows.shape[:1], shift)))
        if blood_share is not None:
            blood = pm.Data("blood_curve", self._at_frames(self._kernel[-1:], 0.0)[0], dims=("frame",))
            curves = curves + blood_share[:, None] * blood  # pyright: ignore[reportOperatorIssue]
        return curves  # pyright: ignore[reportReturnType]

    def observe(
        self,
        enhancement: TensorVariable,
        likelihood: Likelihood = "normal",
        *,
        shared_noise: bool = False,
        robust: bool = False,
    ) -> TensorVariable:
        """Add each pixel's baseline and noise, and the observed variable ``signal``.

        With `robust`, the noise is autoregressive in time and frames with artefacts weigh less. Each
        frame's density is then conditional on the frame before it.
        """
        level = self.study.signal[:, : max(self.study.baseline_frames, 1)].mean(axis=1) / self._scale
        centre = pm.Data("baseline_level", level, dims=("pixel",))
        baseline = self.priors.declare("baseline", pm.Normal.dist(centre, 20), "pixel", mu=centre, sigma=20.0)
        noise = self.priors.declare_scale(
            "noise", pm.InverseGamma.dist(1, 1), None if shared_noise else "pixel"
        )
        fitted = baseline[:, None] + enhancement
        fitted.name = "fitted"
        mean, sd = fitted, noise if shared_noise else noise[:, None]
        if robust:
            mean, sd = self._autoregress(fitted, sd)
        mean.name = mean.name or "expected"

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

    def _autoregress(self, fitted: Any, sd: Any) -> tuple[Any, Any]:
        ratio = self._frame_noise
        correlation = self.priors.declare("noise_correlation", pm.Uniform.dist(-0.5, 0.98))
        # A bad frame's residual is its artefact, and predicts nothing about the next frame.
        linked = pm.Data("frame_is_linked", np.append(0.0, ratio[:-1] == 1), dims=("frame",))
        spread = pm.Data("frame_noise", ratio, dims=("frame",)) / pt.sqrt(1 - (1 - linked) * correlation**2)
        residual = self.curves - fitted
        previous = pt.concatenate([residual[:, :1], residual[:, :-1]], axis=1)
        carry = correlation * linked
        carry.name = "carry"
        return fitted + carry * previous, sd * spread

    def _kernel_error(self) -> Any:
        quadrature = self._quadrature
        white = quadrature.error_modes(AIF_ERROR_MODES) * aif_noise(self.study)
        gain = AIF_GAIN_ERROR * self.study.aif
        errors = np.vstack([white, gain, aif_artefacts(self.study, self._frame_noise)]) / self._scale
        self.model.add_coord("aif_mode", np.arange(len(errors)))
        kernels = pm.Data(
            "aif_error_kernel", np.array([quadrature.kernel(error).ravel() for error in errors])
        )
        return pt.dot(self.priors.declare("aif_error", pm.Normal.dist(0, 1), "aif_mode"), kernels)

    @cached_property
    def _frame_noise(self) -> np.ndarray:
        responses = np.exp(-self._quadrature.lags / np.array([[2.0], [5], [10], [20], [1e3]]))
        knots = responses @ self._kernel[:-1]
        curves = np.vstack([self._at_frames(knots, delay) for delay in (-1.0, 0.0, 1.0, 2.0, 3.0, 4.0)])
        plausible = np.linalg.svd(
            curves / np.linalg.norm(curves, axis=1, keepdims=True), full_matrices=False
        )[2][:8]
        return frame_noise(self.study, plausible)

    def _at_frames(self, knots: np.ndarray, delay: float) -> np.ndarray:
        return self._quadrature.at_frames(knots, self.study.times, delay)
