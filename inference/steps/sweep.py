"""One chain's sweep: which move runs when, and when the approximation is refitted while it tunes."""

import numpy as np

from ..graph.target import Target
from ..laplace.approximation import Approximation
from ..laplace.newton import refit
from ..laplace.walker import Walker
from .carried_hmc import CarriedHMC
from .conjugate import draw_conjugates
from .label_gibbs import SCANS, draw_labels
from .mode_jump import Modes
from .pixel_metropolis import PixelMoves
from .region_flip import Regions
from .scan import Scan
from .tuning import LARGEST_STEP

STATISTICS: tuple[str, ...] = (
    "pixel_acceptance",
    "label_changes",
    "region_acceptance",
    "jump_acceptance",
    "joint_acceptance",
    "step_size",
)
REFIT_EVERY = 14  # tuning sweeps
JUMP_EVERY, OFTEN = 16, 2  # sweeps between tries for another mode; in tuning, or in a prolonged run, fewer
LONGEST_PERIOD = 5
THOROUGH_EVERY = 3  # whole sweeps, of which one makes every move
SHORT_STEP, EASY_STEP = 0.5, 0.65


class Sweep:
    """One sweep in `period` is whole; the others move only the pixels. `statistics` are of each move's last turn."""

    def __init__(self, target: Target) -> None:
        self.period, self._is_piloted, self.statistics = 1, False, dict.fromkeys(STATISTICS, 0.0)
        self._pixels, self._label_scan, self._jump_every = PixelMoves(target), Scan(), JUMP_EVERY
        self._joints: dict[int, CarriedHMC] = {}  # by mode
        self._regions: Regions | None = None
        self._adapted = 0  # sweeps since the approximation last changed
        self._labels_move = False  # whether any did once tuning was under way
        self._best_jump = 0.0  # the highest chance of one since tuning
        self.begin_tuning(0)

    def begin_tuning(self, sweeps: int) -> None:
        self._tuning_sweeps, self._swept = sweeps, 0
        self._recent: list[np.ndarray] = []

    def learn_from(self, pilot: "Sweep", mode: int) -> None:
        """Take over the tuning of a chain that stayed in one mode."""
        self._pixels, self._label_scan, self._adapted = pilot._pixels, pilot._label_scan, pilot._adapted
        self._joints |= dict.fromkeys([mode], pilot._joints[0]) if pilot._joints else {}
        self._labels_move, self._is_piloted = self._labels_move or pilot._labels_move, True

    def prolong(self) -> None:
        """A run that has to go on is nearly always waiting for its hyperparameters, or its modes."""
        self.period, self._jump_every = 1, OFTEN if self._best_jump > 1e-6 else JUMP_EVERY

    def __call__(self, walker: Walker, modes: Modes, is_tuning: bool) -> None:
        target, rates = walker.target, self.statistics
        if len(modes.approximations) > 1 and self._swept % (OFTEN if is_tuning else self._jump_every) == 1:
            rates["jump_acceptance"] = modes.jump(walker)
            self._best_jump = 0.0 if is_tuning else max(self._best_jump, rates["jump_acceptance"])
        walker.use(modes.approximations[mode := modes.by_labels(walker.state)])
        joint = self._joints[mode] = self._joints.get(mode) or CarriedHMC(target)
        step = joint.step_size.value
        walker.tuning = is_tuning / np.sqrt(1.5 + self._adapted / 2)
        has_tuning_left = is_tuning and (self._swept < REFIT_EVERY or step < LARGEST_STEP)
        period = 1 if has_tuning_left else self.period
        is_whole, is_thorough = self._swept % period == 0, self._swept % (period * THOROUGH_EVERY) == 0
        self._swept, self._adapted = self._swept + 1, self._adapted + 1
        # A long step shows that the approximation suits the pixels, and the joint move then moves them well.
        is_easy = is_whole and target.shared and not has_tuning_left and (period > 1 or step > EASY_STEP)
        if is_whole and (is_thorough or period > 1 or not is_easy):
            draw_conjugates(walker)
        if is_whole or target.spreads:
            self._pixels.move_scales(walker)
        if is_whole and target.shared:
            rates["joint_acceptance"] = joint.move(walker, self._pixels.angle)
            rates["step_size"] = joint.step_size.value
        if target.local and (is_thorough or not is_easy):
            rates["pixel_acceptance"] = self._pixels.move_local(walker)
        if target.spreads and target.shared:  # these random walks are the slowest part, so they go again
            self._pixels.trade_scales(walker)
            self._pixels.move_scales(walker)
        if walker.approximation.gauges.priors.probed:
            self._pixels.reach_far(walker)
        if target.label is not None:
            walker.use(modes.approximations[modes.by_shared(walker.state)])
            if is_thorough and target.neighbours.edges.size:
                if not self._regions or self._regions.approximation is not walker.approximation:
                    self._regions = Regions(walker.approximation)
                rates["region_acceptance"] = self._regions.flip(walker)
            if is_thorough or self._labels_move or (is_whole and not is_easy):
                rates["label_changes"] = draw_labels(
                    walker, self._label_scan, SCANS if self._labels_move else 1
                )
                self._labels_move |= (
                    is_tuning and self._swept > REFIT_EVERY // 2 and rates["label_changes"] > 0
                )
        if is_tuning:
            self._consider_refit(walker, modes)

    def _consider_refit(self, walker: Walker, modes: Modes) -> None:
        """Every so often, recentre an approximation that forces short steps or that the chain has left behind."""
        self._recent.append(walker.state.copy())
        if (
            len(self._recent) < max(REFIT_EVERY, self._swept // 3)
            or self._swept > self._tuning_sweeps - REFIT_EVERY
        ):
            return
        walker.use(approximation := modes.approximations[mode := modes.by_labels(walker.state)])
        states, self._recent = [state for state in self._recent if modes.by_labels(state) == mode], []
        target, step = walker.target, self._joints[mode].step_size.value if mode in self._joints else 1
        drift = 0.0
        if target.shared:
            offset = np.mean(
                [approximation.straighten(state[target.shared_at]) for state in states[-8:]], axis=0
            )
            whitened = approximation.metric.factor(walker.state).whiten(offset - approximation.centre)
            drift = np.abs(whitened[target.field_size :]).max(initial=0)
        relabelled = np.mean(target.labels(walker.state) != target.labels(approximation.state))
        if (step < SHORT_STEP and not self._is_piloted) or drift > 3 or relabelled > 0.01:
            refit(walker, states[len(states) // 3 :])
            modes.approximations[mode] = walker.approximation
            self._joints[mode], self._adapted = CarriedHMC(target, max(step, min(0.4, 2 * step))), 0
            self._pixels.angle = np.sqrt(self._pixels.angle * np.pi / 2)


def period_of(approximation: Approximation) -> int:
    """Sweeps per whole sweep: 1, unless the shared variables cause little of the pixels' posterior variance."""
    target = approximation.target
    if not (target.local and target.shared) or target.fields:
        return 1
    share = np.quantile(approximation.shared_share(np.random.default_rng(0)), 0.95)
    return int(np.clip(np.nan_to_num(0.45 / share, nan=1), 1, LONGEST_PERIOD))
