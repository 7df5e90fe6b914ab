"""Whether a run's chains have converged, for any model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from .mixing import rhat_and_ess

MOST_RHAT, LEAST_ESS = 1.02, 400  # for what the model is fitted for
MOST_OTHER_RHAT, LEAST_OTHER_ESS = 1.05, 100  # for a hyperparameter; a share of labels needs only the R-hat
MOST_ARRAY_RHAT = 1.1  # for the worst of a large array's many elements, which chance alone raises
MOST_LABEL_GAP = 0.4  # between two chains' probabilities of one pixel's class
LARGEST_SMALL = 12  # elements of a hyperparameter; of a larger array, the worst dozen are looked at closely


@dataclass(frozen=True)
class Check:
    """One quantity's worst R-hat and ESS, and the limits on them."""

    name: str
    rhat: float
    ess: float
    most_rhat: float
    least_ess: float

    @property
    def fault(self) -> str | None:
        if np.isnan(self.rhat):
            return f"{self.name} has too few draws to judge, or is not finite"
        if self.rhat > self.most_rhat:
            return f"R-hat of {self.name} reaches {min(self.rhat, 99):.3f}, above {self.most_rhat}"
        if self.ess < self.least_ess:
            return f"ESS of {self.name} falls to {self.ess:.0f}, below {self.least_ess}"
        return None

    @property
    def shortfall(self) -> float:
        """About how many times longer the chains would need to be."""
        needs = [self.least_ess / self.ess, (self.rhat - 1) / (self.most_rhat - 1)]
        return float(np.nan_to_num(needs, nan=2, posinf=100).max())


@dataclass(frozen=True)
class Verdict:
    """`main` are the checks of flow, or of every continuous variable in a model that has none."""

    main: tuple[Check, ...]
    others: tuple[Check, ...]
    disputes: tuple[str, ...]

    @property
    def max_rhat(self) -> float:
        return float(np.max([check.rhat for check in self.main or self.others], initial=1))

    @property
    def min_ess(self) -> float:
        return float(np.min([check.ess for check in self.main or self.others], initial=np.inf))

    @property
    def faults(self) -> tuple[str, ...]:
        others = sorted(self.others, key=lambda check: -check.shortfall)
        return (*self.disputes, *filter(None, (check.fault for check in (*self.main, *others))))

    @property
    def shortfall(self) -> float:
        return max([2.0 * bool(self.disputes), *(check.shortfall for check in self.main + self.others)])

    def __str__(self) -> str:
        if not (faults := self.faults):
            figures = f"R-hat is at most {self.max_rhat:.3f} and ESS at least {self.min_ess:.0f}"
            return f"The chains have converged: {figures}."
        listed = "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
        if self.main and not self.disputes and not any(check.fault for check in self.main):
            return f"The chains have not converged for every variable: {listed}. Do not quote those yet."
        return f"The chains have not converged: {listed}. Do not rely on this result."


def judge(posterior: xr.Dataset, flow: str | None = None) -> Verdict:
    """Check every variable, and most strictly `flow`: both each pixel's, and its ratio to the wall's mean."""
    main, others, disputes = [], [], []
    for name, variable in posterior.data_vars.items():
        if variable.dims[:2] != ("chain", "draw") or not variable.size:
            continue
        name, draws = str(name), variable.values.reshape(*variable.shape[:2], -1)
        if name == flow:
            main.append(_check(name, draws, MOST_RHAT, LEAST_ESS))
            if draws.shape[2] > 1 and (level := draws.mean(axis=2, keepdims=True)).min() > 0:
                main.append(_check(f"the pattern of {name}", draws / level, MOST_RHAT, LEAST_ESS))
        elif draws.dtype.kind != "f" and np.ptp(draws.astype(int, copy=False)) < LARGEST_SMALL:
            for check, dispute in _label_checks(name, draws):
                others.append(check)
                disputes += [dispute] if dispute and dispute not in disputes else []
        elif flow not in posterior:
            main.append(_check(name, _worst(draws), MOST_RHAT, LEAST_ESS))
        elif draws.shape[2] > LARGEST_SMALL:
            others.append(_check(name, _worst(draws), MOST_ARRAY_RHAT, 0))
        elif (draws == np.median(draws)).mean() > 0.05:  # a count, whose ESS says little
            others.append(_check(name, draws, MOST_OTHER_RHAT, 0))
        else:
            others.append(_check(name, draws, MOST_OTHER_RHAT, LEAST_OTHER_ESS))
    return Verdict(tuple(main), tuple(others), tuple(disputes))


def _check(name: str, draws: np.ndarray, most_rhat: float, least_ess: float) -> Check:
    rhat, ess = rhat_and_ess(draws)
    return Check(name, float(rhat.max()), float(ess.min()), most_rhat, least_ess)


def _label_checks(name: str, draws: np.ndarray) -> Iterator[tuple[Check, str | None]]:
    """A label that seldom changes has no useful R-hat of its own, so judge each class's share and chances."""
    least, most = int(draws.min()), int(draws.max())
    disputed = np.zeros(draws.shape[2], bool)
    checks = []
    for label in range(least + (most == least + 1), most + 1):
        chosen = draws == label
        disputed |= np.ptp(chosen.mean(axis=1), axis=0) > MOST_LABEL_GAP
        checks.append(_check(f"the share of {name} = {label}", chosen.mean(axis=2), MOST_OTHER_RHAT, 0))
    dispute = f"the chains disagree about {name} in {disputed.sum()} places" if disputed.any() else None
    yield from ((check, dispute) for check in checks)


def _worst(draws: np.ndarray) -> np.ndarray:
    """The elements whose half-chains differ most in their means, which is quick to find."""
    if draws.shape[2] <= LARGEST_SMALL or (half := draws.shape[1] // 2) < 2:
        return draws
    halves = draws[:, : 2 * half].reshape(-1, half, draws.shape[2])
    with np.errstate(all="ignore"):
        spread = np.nan_to_num(halves.mean(axis=1).var(axis=0) / halves.var(axis=1).mean(axis=0))
    return draws[:, :, np.argsort(spread)[-LARGEST_SMALL:]]
