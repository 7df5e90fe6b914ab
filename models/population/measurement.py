"""What one fit says about its heart, as a Gaussian likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

#: Of a direction's precision. A smaller share is within Monte Carlo error of none, so some of the prior stays.
LEAST_DATA_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Measurement:
    """One scan's `value` in each of its `segments`, and the covariance of their errors.

    Attributes
    ----------
    unit : str
        Of the quantity itself. `value` is its logarithm if `is_log`.
    shared_sd : float
        The standard deviation of a further error that all scans share, which `covariance` leaves out.
    is_converged : bool
    """

    segments: tuple[str, ...]
    value: np.ndarray
    covariance: np.ndarray
    unit: str
    is_log: bool = False
    shared_sd: float = 0.0
    is_converged: bool = True

    @classmethod
    def of(cls, draws: np.ndarray, segments: Sequence[str], unit: str, **facts: object) -> "Measurement":
        """From (draw, segment) values."""
        covariance = np.atleast_2d(np.cov(draws, rowvar=False))
        return cls(tuple(segments), draws.mean(axis=0), covariance, unit, **facts)  # pyright: ignore

    def without_prior(self, draws: np.ndarray, pulls: np.ndarray) -> "Measurement":
        """Undo a prior's shrinkage of these `draws`, given `pulls`: minus its log density's gradient at each.

        By Stein's identity, the covariance of the two is the prior's share of the precision, and the mean pull
        balances the data's. That holds for a prior whose scale is learnt, where dividing two Gaussians overshoots.
        """
        variances, axes = np.linalg.eigh(self.covariance)
        root = axes * np.sqrt(np.maximum(variances, 1e-12))
        shares = np.linalg.solve(root, (draws - self.value).T) @ pulls @ root / (len(draws) - 1)
        prior_share, turn = np.linalg.eigh((shares + shares.T) / 2)
        root = root @ turn
        covariance = root / np.clip(1 - prior_share, LEAST_DATA_SHARE, 1) @ root.T
        return replace(self, value=self.value + covariance @ pulls.mean(axis=0), covariance=covariance)

    def centred(self) -> "Measurement":
        """Each segment less the mean of all."""
        centring = np.eye(len(self.value)) - 1 / len(self.value)
        covariance = centring @ self.covariance @ centring
        return replace(self, value=centring @ self.value, covariance=covariance, unit="ratio", shared_sd=0.0)

    def over(self, other: "Measurement") -> "Measurement":
        """The ratio of two scans of the same segments, in which their shared error cancels."""
        return replace(
            self,
            value=self.value - other.value,
            covariance=self.covariance + other.covariance,
            unit="ratio",
            shared_sd=0.0,
            is_converged=self.is_converged and other.is_converged,
        )


def joined(slices: Sequence[Measurement]) -> Measurement:
    """The slices of one scan. As in the flow reserve, they are taken to share all of their level's error."""
    with_level = [each.covariance.mean(axis=1) / np.sqrt(each.covariance.mean() + 1e-12) for each in slices]
    own = [each.covariance - np.outer(part, part) for each, part in zip(slices, with_level, strict=True)]
    shared = np.concatenate(with_level)
    return replace(
        slices[0],
        segments=tuple(name for each in slices for name in each.segments),
        value=np.concatenate([each.value for each in slices]),
        covariance=linalg.block_diag(*own) + np.outer(shared, shared),
        is_converged=all(each.is_converged for each in slices),
    )
