"""Accept or reject a proposal for every pixel, from one evaluation of the density."""

from collections.abc import Collection

import numpy as np
from pytensor.graph.basic import Variable

from ..graph.target import Evaluation
from ..laplace.walker import Walker

MOST_REPEATS = 50


class Scan:
    """Visits the pixels in turn, each given what its neighbours have just done.

    A term that involves more than a pair of pixels is left out of the scan, and accepts or rejects its outcome
    as a whole. `share` is the part of the pixels that take part, which is tuned so that it often accepts.
    """

    def __init__(self) -> None:
        self.share = 1.0

    @property
    def repeats(self) -> int:
        """How many scans give each pixel about one turn."""
        return min(round(1 / self.share), MOST_REPEATS)

    def __call__(
        self,
        walker: Walker,
        candidate: np.ndarray,
        log_ratios: np.ndarray | float,
        changed: Collection[Variable | None],
        gibbs_scans: int = 0,
    ) -> np.ndarray:
        """Which pixels took their candidate. `log_ratios` are the proposals' part of the acceptance ratios.

        It is one Metropolis scan, or else some Gibbs scans between each pixel's two values.
        """
        target, rng, old = walker.target, walker.rng, walker.evaluation
        new, count = target.evaluate(candidate), target.pixel_count
        gains = log_ratios + new.per_pixel - old.per_pixel
        if self.share < 1:
            gains[rng.random(count) > self.share] = -np.inf
        if gibbs_scans:
            hurdles = np.log(1 / rng.random((gibbs_scans, count)) - 1)
        else:
            hurdles = -rng.standard_exponential((1, count))
        tables = target.neighbours.tables(walker.state, old.features, new.features)
        # A random direction makes the scan reversible, so that it can serve as a proposal itself.
        moved = target.neighbours.accept(gains, hurdles, tables, rng.random() < 0.5)
        if not moved.any():
            return moved
        target.keep_pixels(candidate, walker.state, ~moved)

        if not target.mixed_parents.isdisjoint(changed):
            change = -target.mixed_logp(walker.state)[0] + target.mixed_logp(candidate)[0]
            accepted = change > -rng.standard_exponential()
            self.share = np.clip(
                self.share * np.exp(2 * walker.tuning * (accepted - 0.4)), 0.5 / len(moved), 1
            )
            if not accepted:
                return np.zeros_like(moved)
        per_pixel, features = (
            np.where(moved, new.per_pixel, old.per_pixel),
            np.where(moved, new.features, old.features),
        )
        walker.move_to(candidate, Evaluation(np.nan, per_pixel, features))
        return moved
