"""Move a walker uphill, and centre its approximation there. Nothing here is a valid Markov move."""

from collections.abc import Sequence

import numpy as np

from .approximation import Approximation
from .walker import Walker

MOST_STRIDES = 8
LONGEST_STRIDE = 1.5  # in posterior sds along the valley; its shape is known no further


def climb(walker: Walker) -> float:
    """Refit the approximation, then take damped Newton steps. Returns the gain in log density."""
    target, old = walker.target, walker.approximation
    walker.move_to(walker.state)
    walker.use(Approximation(old.gauges, walker.state, old, rough=True))
    gain, values = -walker.evaluation.per_pixel.sum(), walker.state[target.local_at]
    step, precision = walker.transport.place(0.0) - values, walker.transport.prior.precision[: len(values)]
    longest = (abs(step) * np.sqrt(precision.clip(0, 1))).max(axis=0, initial=0)
    step /= np.maximum(1, longest / 0.7)
    for fraction in (1, 0.3) if longest.max() < 0.1 else (1, 0.5, 0.2, 0.05):
        state = walker.state.copy()
        state[target.local_at] = values + fraction * step
        adopt_pixels(walker, state)
    return gain + walker.evaluation.per_pixel.sum() + climb_shared(walker) + climb_shared(walker)


def climb_shared(walker: Walker) -> float:
    """A Newton step on the density averaged over a draw of the fields and its mirror image.

    At the fields' mode itself, a learnt scale would collapse or explode.
    """
    target, approximation, at = walker.target, walker.approximation, walker.target.shared_at
    if not len(at):
        return 0.0
    standard, straight = walker.standard, approximation.straighten(walker.state[at])
    offsets: list = [0.0]
    if target.fields:
        offsets = [noise := approximation.field_noise(walker.rng), -noise]

    def state_at(point: np.ndarray) -> np.ndarray:
        state = walker.state.copy()
        state[at] = approximation.bend(point)
        return state

    def height(state: np.ndarray) -> float:
        volume = approximation.place(state, standard).log_volume.sum()
        return target.evaluate(state).logp + volume + approximation.centring.log_jacobian(state[at])

    def mean_height(point: np.ndarray) -> float:
        return np.mean([height(state_at(point + offset)) for offset in offsets], dtype=float)

    slopes = [approximation.carried_gradient(state_at(straight + offset), standard)[0] for offset in offsets]
    slope = np.nan_to_num(np.mean(slopes, axis=0), posinf=0, neginf=0)
    step = approximation.metric.factor(walker.state).solve(slope)
    if step @ slope < 0.05:
        return 0.0
    here = mean_height(straight) if target.fields or approximation.centring else walker.carried_logp
    for fraction in 0.4 ** np.arange(8) / max(1, np.abs(step[target.field_size :]).max(initial=0)):
        if (rise := mean_height(straight + fraction * step) - here) > 0:
            approximation.place(state := state_at(straight + fraction * step), standard)
            walker.move_to(state)
            return rise
    return 0.0


def finish(walker: Walker) -> None:
    """Follow the valley from the mode to the posterior's bulk, where the pixels have more room to spread."""
    target, at = walker.target, walker.target.shared_at
    climb(walker)
    for _ in range(MOST_STRIDES):
        refit(walker, [walker.state])
        approximation, spread = walker.approximation, walker.rng.standard_normal(target.local_at.shape)
        if not (valley := approximation.valley):
            break
        state, noise, slope = approximation.state.copy(), approximation.field_noise(walker.rng), 0.0
        for side in (-1, 1):
            state[at] = approximation.centre + side * noise
            slope += approximation.carried_gradient(state, side * spread)[0] / 2
        step = approximation.metric.factor(state).solve(np.nan_to_num(slope))
        if (distance := np.abs(valley.coordinates @ step).max(initial=0)) < LONGEST_STRIDE:
            break
        state[at] = approximation.bend(approximation.centre + step * LONGEST_STRIDE / distance)
        approximation.place(state, 0.0)
        if not np.isfinite(target.evaluate(state).logp):
            break
        walker.move_to(state)


def refit(walker: Walker, states: Sequence[np.ndarray]) -> None:
    """Centre the approximation on the mean of some of a chain's states, taken along the valley.

    The mode will not do: it ignores how the pixels' spread changes along the valley, and can be far off.
    """
    target, old, at = walker.target, walker.approximation, walker.target.shared_at
    centre = walker.state.copy()
    if len(at):
        centre[at] = old.bend(np.mean([old.straighten(state[at]) for state in states], axis=0))
    volume = old.place(centre, 0.0).log_volume.sum()
    usable = target.evaluate(centre).logp + volume > walker.carried_logp - len(at)
    walker.use(Approximation(old.gauges, centre if usable else walker.state, old, rough=False))


def scatter(walker: Walker) -> None:
    """Leave the mode for a draw from the approximation."""
    target, approximation, rng = walker.target, walker.approximation, walker.rng
    if len(at := target.shared_at):
        offset = approximation.metric.factor(walker.state).colour(rng.standard_normal(len(at)))
        offset /= max(1, 2 * np.abs(offset[target.field_size :]).max(initial=0))
        state = walker.state.copy()
        state[at] = approximation.bend(approximation.straighten(state[at]) + offset)
        adopt(walker, state, slack=5 * len(at) + 50)
    scatter_pixels(walker)


def scatter_pixels(walker: Walker) -> None:
    target, state = walker.target, walker.state.copy()
    state[target.local_at] = walker.transport.place(walker.rng.standard_normal(target.local_at.shape))
    adopt_pixels(walker, state, slack=5 + len(target.local_at))


def adopt(walker: Walker, state: np.ndarray, slack: float = np.inf) -> None:
    """Move to `state` with the pixels carried along, if it is possible and no more than `slack` worse."""
    volume = walker.approximation.place(state, walker.standard).log_volume.sum()
    if walker.target.evaluate(state).logp + volume - walker.carried_logp > -slack:
        walker.move_to(state)


def adopt_pixels(walker: Walker, state: np.ndarray, slack: float = 0.0) -> None:
    """Take the pixels of `state` that are no more than `slack` worse."""
    target = walker.target
    better = target.evaluate(state).per_pixel > walker.evaluation.per_pixel - slack
    target.keep_pixels(state, walker.state, ~better)
    if np.isfinite((evaluation := target.evaluate(state)).logp):
        walker.move_to(state, evaluation)
