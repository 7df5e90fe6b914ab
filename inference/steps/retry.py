"""Delayed rejection for Hamiltonian trajectories (Modi, Barnett and Carpenter, Bayesian Analysis 2024).

A trajectory that fails badly has met a narrow place, where a chain would stick. It is tried again in shorter
steps. For detailed balance, the way back must then fail at the long step too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

BAD_CHANCE = 0.05  # a trajectory with less chance of being accepted is tried again,
SHORTER = 3  # in steps this many times shorter


def chance_of(log_ratio: float) -> float:
    return float(np.exp(min(log_ratio, 0))) if np.isfinite(log_ratio) else 0.0


def accept_or_retry(
    start: Any,
    end: Any,
    fly: Callable[[Any, float, int], Any],
    step: float,
    kicks: int,
    rng: np.random.Generator,
) -> Any:
    """Where the chain goes after ``end = fly(start, step, kicks)``, or None if it stays.

    `start` and `end` are dataclasses with an `energy`, and a `phase` whose imaginary part is the momentum.
    """
    if rng.random() < (chance := chance_of(start.energy - end.energy)):
        return end
    if chance > BAD_CHANCE:
        return None
    end = fly(start, step / SHORTER, SHORTER * kicks)
    odds = start.energy - end.energy - np.log1p(-chance) + rng.standard_exponential()
    if not odds > 0:
        return None
    back = chance_of(end.energy - fly(replace(end, phase=end.phase.conj()), step, kicks).energy)
    return end if back <= BAD_CHANCE and odds + np.log1p(-back) > 0 else None
