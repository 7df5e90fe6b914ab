"""The tracker's priors, as plain values. Lengths are in tag spacings, so none depends on pixel size."""

from dataclasses import dataclass, fields

import numpy as np

from ...imaging.errors import InputError


def _require(prior: object, name: str, holds: object, need: str) -> None:
    if not holds:
        raise InputError(f"{type(prior).__name__}.{name} must be {need}, not {getattr(prior, name)!r}.")


def _require_numbers(prior: "QuiltPrior | MotionPrior") -> None:
    for field in fields(prior):
        value, shape = getattr(prior, field.name), np.shape(getattr(type(prior), field.name))
        holds = np.shape(value) == shape and np.isfinite(value).all()
        _require(prior, field.name, holds, "a pair of numbers" if shape else "a finite number")


def _require_positive(prior: object, *names: str) -> None:
    for name in names:
        _require(prior, name, np.min(getattr(prior, name)) > 0, "positive")


@dataclass(frozen=True)
class QuiltPrior:
    """Which quad is which: equation 1 of Lee, Kent and Mardia, the Ising prior and the detector's betas.

    Attributes
    ----------
    prediction_sd : float
        How far a quad at rest may lie from its predicted centre.
    velocity_sd : float
        The further doubt along a quad's predicted step, as a share of that step.
    coherence_sd : float
        How much the departures from prediction of two quads that share a side may differ. Smaller is
        stiffer. Diagonal neighbours get twice the variance.
    angle_limit : float
        The most, in degrees, by which an angle between neighbours may differ from the predicted one.
    overlap_penalty : float
        Log density lost when two neighbours overlap by the area of one undeformed quad.
    ising_coupling : float
        Log probability gained by each pair of neighbours that are both live or both dead.
    live_log_odds : float
        Log probability gained by each live quad.
    live_certainty, clutter_certainty : (float, float)
        Beta parameters of the detector's certainty for a true quad and for an artefact.
    one_piece : bool
        Whether the live quads must form one piece, as in the paper. A faded stretch then cuts off all that
        lies beyond it, and the chains cannot agree on which side lives.
    """

    prediction_sd: float = 0.4
    velocity_sd: float = 0.7
    coherence_sd: float = 0.2
    angle_limit: float = 45.0
    overlap_penalty: float = 2.0
    ising_coupling: float = 0.2
    live_log_odds: float = 0.0
    live_certainty: tuple[float, float] = (4.0, 1.6)
    clutter_certainty: tuple[float, float] = (2.0, 2.4)
    one_piece: bool = False

    def __post_init__(self) -> None:
        _require_numbers(self)
        _require_positive(self, "prediction_sd", "coherence_sd", "live_certainty", "clutter_certainty")
        _require(self, "angle_limit", 0 < self.angle_limit <= 180, "above 0 and at most 180 degrees")
        _require(self, "one_piece", self.one_piece in (0, 1), "0 or 1")
        for name in ("velocity_sd", "overlap_penalty"):
            _require(self, name, getattr(self, name) >= 0, "at least 0")


@dataclass(frozen=True)
class MotionPrior:
    """The smooth displacement field that is refined against the images.

    Attributes
    ----------
    knot_spacing : float
        Distance between the field's spline knots. Smaller resolves more detail and is slower.
    bending_sd : float
        How much the field may bend in 40 ms: the sd of its second difference over one tag spacing.
    momentum : float
        The share of the last step that is expected again in the next.
    weight : float
        How many observations `bending_sd` is worth when the covariance between frames is learnt from
        the cine. A large value holds the field to a random walk with that sd.
    start_delay : float
        How long before frame 0 the tags were laid, in steps of 40 ms. A small value trusts frame 0's to be straight.
    wall_scale : float
        How many times larger than `bending_sd` suggests the patterns of the whole wall may be: contraction,
        thickening and twist. With 1 they are smoothed like any other, and radial strain reads low.
    blur_sd : float
        How far blur may seem to shift a single quad. Unlike noise, this error persists from frame to frame
        and does not shrink in a clearer image.
    border_sd : float
        How far the tags may seem to shift across the wall at either of its borders, where they mix with what
        lies beyond. It applies once to the whole border, and again to each stretch of it.
    """

    knot_spacing: float = 1.25
    bending_sd: float = 0.1
    momentum: float = 0.7
    weight: float = 2.0
    start_delay: float = 0.3
    wall_scale: float = 50.0
    blur_sd: float = 0.01
    border_sd: float = 0.03

    def __post_init__(self) -> None:
        _require_numbers(self)
        _require_positive(self, "bending_sd", "weight", "start_delay", "wall_scale")
        _require(self, "knot_spacing", self.knot_spacing >= 0.4, "at least 0.4, as tags show no finer detail")
        for name in ("blur_sd", "border_sd"):
            _require(self, name, getattr(self, name) >= 0, "at least 0")
        _require(self, "momentum", 0 <= self.momentum <= 1, "between 0 and 1")
