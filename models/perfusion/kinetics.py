"""Tracer kinetics: the tissue's impulse response, as a plug-in.

The responses here use NumPy's ufuncs, which accept arrays and PyTensor variables alike, so the
models, the simulator and least squares share one formula.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

TISSUE_DENSITY = 1.05  # g/mL
FLOW_UNIT = "mL/min/g"
PER_SECOND = TISSUE_DENSITY / 60  # 1 mL/min/g as a rate in 1/s


@dataclass(frozen=True)
class Parameter:
    """One parameter of an impulse response.

    Attributes
    ----------
    typical : float
        The centre of its default prior, in its own unit.
    spread : float
        That prior's standard deviation, of the logarithm if the parameter is positive.
    unit : str
    positive : bool
        Positive parameters are log-normal across pixels, the others normal.
    is_share : bool
        It is a signed share of the amplitude. The default model then samples that part of the amplitude.
    """

    typical: float
    spread: float = 1.0
    unit: str = ""
    positive: bool = True
    is_share: bool = False

    @property
    def centre(self) -> float:
        """The typical value on the scale where the parameter is normal."""
        return float(np.log(self.typical)) if self.positive else self.typical


DELAY = Parameter(1.0, 2.0, "s", positive=False)  # from the blood pool to the wall


@dataclass(frozen=True)
class Kinetics:
    """An impulse response, with its parameters and the quantities that it reports.

    Attributes
    ----------
    name : str
    parameters : mapping of name to Parameter
        The first is the amplitude: positive, and lower in a lesion.
    response : callable ``(lag, **parameters)``
        Tissue concentration per unit of blood concentration, in 1/s, `lag` seconds after an impulse.
        The arguments broadcast against each other.
    quantities : callable ``(**parameters) -> dict``
        Derived quantities to report beside the parameters.
    units : mapping
        The derived quantities' units.
    flow : str
        The parameter or quantity that is mapped, smoothed by the flow MRF and orders the classes.
    vascular : callable ``(**parameters)``, optional
        The weight of an instantaneous term, that is of the input function itself.
    constants : mapping
        Numbers built into the response, for the record.
    follow_flow : callable ``(factor, **parameters) -> dict``
        The arguments of `response` that change with the amplitude, in tissue that has `factor` times the flow.
        The default model needs this to read a loss of flow from a loss of enhancement. By default none does.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> one_compartment = Kinetics(
    ...     "one-compartment",
    ...     {"mbf": Parameter(2.0, unit="mL/min/g"), "transit": Parameter(10.0, unit="s")},
    ...     lambda lag, mbf, transit: mbf * 1.05 / 60 * pt.exp(-lag / transit),
    ... )
    >>> one_compartment.unit_of("mbf")
    'mL/min/g'
    """

    name: str
    parameters: Mapping[str, Parameter]
    response: Callable[..., Any]
    quantities: Callable[..., dict[str, Any]] = lambda **_: {}
    units: Mapping[str, str] = field(default_factory=dict)
    flow: str = "mbf"
    vascular: Callable[..., Any] | None = None
    constants: Mapping[str, float] = field(default_factory=dict)
    follow_flow: Callable[..., dict[str, Any]] = lambda factor, **_: {}

    def __post_init__(self) -> None:
        if not self.parameters[self.amplitude].positive:
            raise ValueError(f"The first parameter, {self.amplitude!r}, must be positive")
        if self.flow not in (known := [*self.parameters, *self.units]):
            raise ValueError(f"flow={self.flow!r} is neither a parameter nor in units; choose from {known}")

    @property
    def amplitude(self) -> str:
        """The first parameter's name."""
        return next(iter(self.parameters))

    def flow_of(self, parameters: Mapping[str, Any]) -> Any:
        """The quantity that is mapped, at these parameters."""
        return (dict(parameters) | self.quantities(**parameters))[self.flow]

    def unit_of(self, name: str) -> str:
        """The unit of a parameter or a derived quantity, or "" if it has none."""
        return self.parameters[name].unit if name in self.parameters else self.units.get(name, "")


def fermi() -> Kinetics:
    """The Fermi response of Yang et al. (2022), equation 6, written by its value at 0, which is the flow."""

    def response(lag: Any, mbf: Any, omega: Any, lam: Any) -> Any:
        return _fermi(lag, mbf * (1 + np.exp(-omega / lam)), omega, lam)

    return Kinetics("fermi", {"mbf": Parameter(2.0, unit=FLOW_UNIT), **_FERMI_SHAPE}, response)


def fermi_amplitude() -> Kinetics:
    """The same response with the paper's own parameters: ``A / (1 + exp((t - omega) / lam))``.

    Flow then varies with A and with omega alike, so their spreads are hard to tell apart and mix slowly.
    """
    return Kinetics(
        "fermi-amplitude",
        {"A": Parameter(2.0, unit=FLOW_UNIT), **_FERMI_SHAPE},
        _fermi,
        quantities=lambda A, omega, lam: {"mbf": _fermi(0.0, A, omega, lam) / PER_SECOND},
        units={"mbf": FLOW_UNIT},
    )


def _fermi(lag: Any, A: Any, omega: Any, lam: Any) -> Any:
    # Written with exp, a long scan would overflow, and the gradient of 1 / inf is NaN.
    return PER_SECOND / 2 * A * (1 - np.tanh(lag * (0.5 / lam) - omega * (0.5 / lam)))


_FERMI_SHAPE = {"omega": Parameter(5.0, 0.7, "s"), "lam": Parameter(4.0, unit="s")}


#: Half times in seconds, and omega / lam. The first is the shortest transit that a bolus can resolve.
_TRANSITS = ((2.0, 2.0), (5.0, 2.0), (10.0, 3.0))
_WASHOUTS = (15.0, 60.0)  # s; mixtures of the two stand for any interstitium


def fermi_mixture() -> Kinetics:
    """Fermi responses of three transit times, plus contrast that leaks into the interstitium and washes out.

    ``R(t) = mbf * sum(share[j] * shape[j](t))``. Each shape falls from 1. The first three are Fermi functions with
    half times of 2, 5 and 10 s, and the last two are exponentials of 15 and 60 s. The shares add up to 1, so the
    first has what `medium_transit`, `long_transit`, `quick_leak` and `slow_leak` leave. A share may be negative, which
    gives shapes between and beyond these. Being linear in the shares, it has no curved valley to slow a sampler.
    """

    def response(
        lag: Any,
        mbf: Any,
        medium_transit: Any,
        long_transit: Any,
        quick_leak: Any,
        slow_leak: Any,
        pace: Any = 1.0,
    ) -> Any:
        shares = 1 - medium_transit - long_transit - quick_leak - slow_leak, medium_transit, long_transit
        total = PER_SECOND * (
            quick_leak * np.exp(-lag / _WASHOUTS[0]) + slow_leak * np.exp(-lag / _WASHOUTS[1])
        )
        for share, (half_time, plateau) in zip(shares, _TRANSITS, strict=True):
            lam = half_time / np.log(2 + np.exp(plateau))
            total = total + share * _fermi(lag * pace, 1 + np.exp(-plateau), plateau * lam, lam)
        return mbf * total

    def follow_flow(factor: float, **shares: Any) -> dict[str, Any]:
        """Vessels keep their volume and permeability, so slower blood leaks a larger share (Renkin and Crone)."""
        passing = abs(1 - shares["quick_leak"] - shares["slow_leak"])
        kept = np.exp(np.log(passing) * (1 / factor - 1))
        transits = {name: kept * shares[name] for name in ("medium_transit", "long_transit")}
        return transits | {"pace": factor, "quick_leak": shares["quick_leak"] + passing * (1 - kept)}

    parameters = {
        "mbf": Parameter(2.0, unit=FLOW_UNIT),
        "medium_transit": Parameter(0.23, 0.15, positive=False, is_share=True),
        "long_transit": Parameter(0.1, 0.3, positive=False, is_share=True),
        "quick_leak": Parameter(0.3, 0.25, positive=False, is_share=True),
        "slow_leak": Parameter(0.05, 0.15, positive=False, is_share=True),
    }
    return Kinetics("fermi-mixture", parameters, response, follow_flow=follow_flow)


def fermi_tail(tail_time: float = 50.0, uptake: float = 0.0) -> Kinetics:
    """A Fermi response plus a slow tail, for contrast that leaks into the interstitium.

    The Fermi part is written by its `half_time` and its `plateau` (omega / lam), which the data tell apart
    better than omega and lam. A negative plateau turns it into an exponential. The tail starts at
    ``leak + tail * mbf``. Leakage is limited by the vessel wall as well as by flow (Renkin and Crone), so
    ``leak = mbf * (1 - exp(-uptake / mbf))``, with `uptake` in mL/min/g. The tail decays in `tail_time` seconds at
    high flow, and in proportion more slowly where less leaks.
    """

    def response(lag: Any, mbf: Any, half_time: Any, plateau: Any, tail: Any) -> Any:
        leak = mbf * (1 - np.exp(-uptake / mbf)) if uptake else 0.0
        lam, slow = half_time / np.log(2 + np.exp(plateau)), leak + tail * mbf
        washout = (leak / uptake if uptake else 1.0) / tail_time
        first_pass = _fermi(lag, (mbf - slow) * (1 + np.exp(-plateau)), plateau * lam, lam)
        return first_pass + PER_SECOND * slow * np.exp(-lag * washout)

    parameters = {
        "mbf": Parameter(2.0, unit=FLOW_UNIT),
        "half_time": Parameter(6.0, 0.8, "s"),
        "plateau": Parameter(0.5, 1.2, positive=False),
        "tail": Parameter(0.0, 0.25, positive=False),
    }
    return Kinetics("fermi-tail", parameters, response, constants={"tail_time": tail_time, "uptake": uptake})


def two_compartment(haematocrit: float = 0.42) -> Kinetics:
    """Two-compartment exchange. Use ``haematocrit=0`` if the input function is a plasma concentration."""
    plasma = _plasma_fraction(haematocrit)

    def response(lag: Any, mbf: Any, vp: Any, ve: Any, ps: Any) -> Any:
        washout, leak, backflow = PER_SECOND * mbf * plasma / vp, ps / 60 / vp, ps / 60 / ve
        total = washout + leak + backflow
        gap = np.sqrt(total**2 - 4 * washout * backflow)
        fast, slow = (total + gap) / 2, (total - gap) / 2
        extracted = (fast - washout) / gap
        rate = PER_SECOND * mbf
        return rate * (1 - extracted) * np.exp(-fast * lag) + rate * extracted * np.exp(-slow * lag)

    parameters = {
        "mbf": Parameter(2.0, 1.5, FLOW_UNIT),
        "vp": Parameter(0.06, unit="mL/mL"),
        "ve": Parameter(0.2, unit="mL/mL"),
        "ps": Parameter(0.6, 1.5, "1/min"),
    }
    return Kinetics(
        "two-compartment",
        parameters,
        response,
        quantities=lambda mbf, **_: {"plasma_flow": mbf * plasma},
        units={"plasma_flow": FLOW_UNIT},
        constants={"haematocrit": haematocrit},
    )


def extended_tofts(haematocrit: float = 0.42) -> Kinetics:
    """Extended Tofts. It has no flow: its maps show `ktrans`, which mixes flow and permeability."""
    plasma = _plasma_fraction(haematocrit)
    parameters = {
        "ktrans": Parameter(0.6, 1.5, "1/min"),
        "ve": Parameter(0.2, unit="mL/mL"),
        "vp": Parameter(0.03, 0.05, "mL/mL", positive=False),
    }
    return Kinetics(
        "extended-tofts",
        parameters,
        lambda lag, ktrans, ve, vp: ktrans / 60 / plasma * np.exp(-lag * (ktrans / 60 / ve)),
        flow="ktrans",
        vascular=lambda ktrans, ve, vp: vp / plasma,
        constants={"haematocrit": haematocrit},
    )


def _plasma_fraction(haematocrit: float) -> float:
    if not 0 <= haematocrit < 1:
        raise ValueError(f"haematocrit is a fraction from 0 to 1, not {haematocrit}")
    return 1 - haematocrit


KINETICS: Mapping[str, Kinetics] = {
    kinetics.name: kinetics
    for kinetics in (
        fermi(),
        fermi_amplitude(),
        fermi_mixture(),
        fermi_tail(),
        two_compartment(),
        extended_tofts(),
    )
}


def resolve_kinetics(kinetics: str | Kinetics) -> Kinetics:
    if isinstance(kinetics, Kinetics):
        return kinetics
    if kinetics not in KINETICS:
        raise ValueError(f"Unknown kinetics {kinetics!r}; choose from {', '.join(KINETICS)}")
    return KINETICS[kinetics]
