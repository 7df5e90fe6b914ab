"""Move a chain uphill, and centre its approximation there. Nothing here is a valid Markov move."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve

from ..steps.moves import Chain
from .approximation import Approximation

MOST_CLIMBS = 80
MOST_STRIDES = 8
LONGEST_STRIDE = 1.5  # in posterior sds along the valley; its shape is known no further


def climb_to_top(chain: Chain) -> None:
    for _ in range(MOST_CLIMBS):
        for draw in chain.target.conjugates:
            if draw.values[0] in chain.target.density.pixel_variables:
                draw(chain.state, chain.rng)
        chain.restart_from(chain.state)
        for _ in range(8):
            chain.move_noise()
        if climb(chain) < 0.05 * chain.target.pixel_count + 1:
            break


def climb(chain: Chain) -> float:
    """Refit the approximation, then take damped Newton steps. Returns the gain in log density."""
    target = chain.target
    chain.restart_from(chain.state)
    chain.use(Approximation(target, chain.state, chain.approximation, rough=True))
    gain, values = -chain.evaluation.per_pixel.sum(), target.local_values(chain.state)
    step = chain.transport.place(0.0) - values
    longest = (abs(step) * np.sqrt(chain.transport.precision.clip(0, 1))).max(axis=0, initial=0)
    step /= np.maximum(1, longest / 0.7)
    for fraction in (1, 0.3) if longest.max() < 0.1 else (1, 0.5, 0.2, 0.05):
        state = chain.state.copy()
        target.set_local(state, values + fraction * step)
        adopt_pixels(chain, state)
    return gain + chain.evaluation.per_pixel.sum() + climb_shared(chain) + climb_shared(chain)


def climb_shared(chain: Chain) -> float:
    if not len(at := chain.target.shared_at):
        return 0.0
    standard = chain.standard
    slope = chain.approximation.carried_gradient(chain.state.copy(), standard)[0]
    step = cho_solve((chain.approximation.metric.factor(chain.state), True), np.nan_to_num(slope))
    if step @ slope < 0.05:
        return 0.0
    for fraction in 0.4 ** np.arange(8) / max(1, np.abs(step).max()):
        state = chain.state.copy()
        state[at] += fraction * step
        if (rise := _rise(chain, state, standard)) > 0:
            chain.restart_from(state)
            return rise
    return 0.0


def finish(chain: Chain) -> None:
    """Follow the valley from the mode to the posterior's bulk, where the pixels have more room to spread."""
    target, at = chain.target, chain.target.shared_at
    climb(chain)
    for _ in range(MOST_STRIDES):
        refit(chain, [chain.state])
        approximation, spread = chain.approximation, chain.rng.standard_normal(target.local_at.shape)
        if not (valley := approximation.valley):
            break
        state = approximation.state.copy()
        slope = np.mean([approximation.carried_gradient(state, side * spread)[0] for side in (-1, 1)], axis=0)
        step = cho_solve((approximation.metric.factor(state), True), np.nan_to_num(slope))
        if (distance := np.abs(valley.coordinates @ step).max(initial=0)) < LONGEST_STRIDE:
            break
        state[at] += step * LONGEST_STRIDE / distance
        state[at] += approximation.bend(state[at])
        approximation.place(state, 0.0)
        if not np.isfinite(target.evaluate(state).logp):
            break
        chain.restart_from(state)


def refit(chain: Chain, states: Sequence[np.ndarray]) -> None:
    """Centre the chain's approximation on the mean of some of its states, taken along the valley.

    The mode will not do: it ignores how the pixels' spread changes along the valley, and can be far off.
    """
    target, bend, at = chain.target, chain.approximation.bend, chain.target.shared_at
    centre = chain.state.copy()
    straight = np.mean([state[at] - bend(state[at]) for state in states], axis=0)
    centre[at] = straight + bend(straight)
    chain.approximation.place(centre, 0.0)
    usable = np.isfinite(target.evaluate(centre).logp)
    chain.use(Approximation(target, centre if usable else chain.state, chain.approximation, rough=False))


def scatter_pixels(chain: Chain) -> None:
    target, state = chain.target, chain.state.copy()
    target.set_local(state, chain.transport.place(chain.rng.standard_normal(target.local_at.shape)))
    adopt_pixels(chain, state, slack=5 + len(target.local))


def adopt(chain: Chain, state: np.ndarray, slack: float = np.inf) -> None:
    """Move to `state` with the pixels carried along, if it is possible and no more than `slack` worse."""
    if _rise(chain, state, chain.standard) > -slack:
        chain.restart_from(state)


def adopt_pixels(chain: Chain, state: np.ndarray, slack: float = 0.0) -> None:
    """Take the pixels of `state` that are no more than `slack` worse."""
    target = chain.target
    better = target.evaluate(state).per_pixel > chain.evaluation.per_pixel - slack
    np.copyto(target.pixel_rows(state), target.pixel_rows(chain.state), where=~better)
    if np.isfinite(target.evaluate(state).logp):
        chain.restart_from(state)


def _rise(chain: Chain, state: np.ndarray, standard: np.ndarray) -> float:
    """Place the pixels in `state`, and return how much denser it is than the chain's."""
    volume = chain.approximation.place(state, standard).log_volume.sum()
    return chain.target.evaluate(state).logp + volume - chain.carried_logp
