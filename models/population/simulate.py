"""A simulated trial with a known effect of treatment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..perfusion.simulation.phantom import PerfusionPhantom
from ..perfusion.simulation.simulate import simulate_perfusion

FLOWS = {"rest": 1.0, "stress": 2.8}  # mL/min/g, typical of healthy muscle


@dataclass(frozen=True, eq=False)
class SimulatedCohort:
    """`covariates` has a row for each scan: its id, subject, treatment, state and the truth, ``true_flow``."""

    covariates: pd.DataFrame
    seeds: dict[str, int]
    options: dict[str, Any]

    def scan(self, id: str) -> PerfusionPhantom:
        """Simulate the scan with this id."""
        flow = self.covariates.set_index("id").loc[id, "true_flow"]
        return simulate_perfusion(self.seeds[id], flow=float(flow), **self.options)  # pyright: ignore


def simulate_cohort(
    seed: int | None = None,
    subjects: int = 12,
    *,
    treatment_ratio: float = 1.25,
    states: tuple[str, ...] = ("stress",),
    subject_sd: float = 0.15,
    scan_sd: float = 0.05,
    **options: Any,
) -> SimulatedCohort:
    """A trial in which every other subject is treated. Its scans are simulated when they are asked for.

    Parameters
    ----------
    treatment_ratio : float
        What treatment multiplies stress flow by, and so the reserve. Flow at rest is unchanged.
    states : "rest", "stress" or both
        Each subject's scans.
    subject_sd, scan_sd : float
        The spread of log flow between subjects, and between one subject's scans.
    **options
        For `simulate_perfusion`. By default there is no lesion.
    """
    if not states or not set(states) <= set(FLOWS):
        raise ValueError(f"states must be a tuple of 'rest', 'stress' or both, not {states!r}")
    rng, rows = np.random.default_rng(seed), []
    for number in range(subjects):
        subject, own, is_treated = f"s{number + 1:03}", rng.normal(0, subject_sd), number % 2 == 1
        for state in states:
            flow = FLOWS[state] * np.exp(rng.normal(own, scan_sd))
            flow *= treatment_ratio if is_treated and state == "stress" else 1
            rows.append((f"{subject}-{state}", subject, "treated" if is_treated else "control", state, flow))
    table = pd.DataFrame(rows, columns=["id", "subject", "treatment", "state", "true_flow"])
    seeds = {id: int(rng.integers(2**31)) for id in table["id"]}
    return SimulatedCohort(table, seeds, {"lesions": ()} | options)
