"""One frame's displacement field: guessing it, fitting it through quads, and refining it on the image."""

import numpy as np
from scipy import sparse

from ...imaging.tagging.separable import blur
from ...imaging.tagging.warp import Resampler
from ...models.tagging.motion import MotionModel
from .banded import ALIKE, Pattern, solve

TOTAL_BENDING = 0.1  # weight of the whole displacement's prior beside the step's; stops creep in the dark
ITERATIONS = 5
SETTLED = 0.015  # tag spacings
DISTINCT = 0.35  # tag spacings between two fields that could lead to different tags
ANATOMY_BLUR = 0.45  # sd in tag spacings; leaves 2% of the tags
ANATOMY_ITERATIONS = 4
ANATOMY_STIFFNESS = 30.0
QUAD_STIFFNESS = 4.0
SURPRISE = 10.0  # log likelihood that any other prediction must gain over the plain one
STEP_SCALES = (-0.6, 0.0, 1.4, 2.1, 2.8)
RELAXATIONS = (0.0, 0.3, 0.6)


class FrameFitter:
    """Gauss-Newton fits of (knot, 2) coefficients to single frames."""

    def __init__(self, model: MotionModel) -> None:
        self.model = model
        self._pattern = Pattern(model.field.rows, model.field.columns)
        self._stiffness = model.field.on_pattern(model.stiffness)
        pixels = np.argwhere(model.field.region)
        self._probes = model.field.design(pixels[:: 1 + len(pixels) // (4 * model.field.size)])
        self._anatomy = Resampler(blur(model.frames, ANATOMY_BLUR * model.grid.spacing))

    def _solve(self, information: np.ndarray, stiffness: float, score: np.ndarray) -> np.ndarray:
        prior = stiffness * self._stiffness
        inverse = self._pattern.inverse(information + (prior if information.ndim == 1 else ALIKE * prior))
        return solve(inverse, score.astype(np.float32, order="C"))

    def distance(self, change: np.ndarray) -> float:
        """How far a change in the field moves the fastest tenth of the tissue, in tag spacings."""
        x, y = (self._probes @ change).T
        return (
            float(np.partition(x * x + y * y, rank := 9 * len(x) // 10)[rank]) ** 0.5
            / self.model.grid.spacing
        )

    def through(self, design: sparse.csr_array, shifts: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The smooth field that best gives these (point, 2) shifts at the design's points."""
        weighted = design.T * precision
        information = self.model.field.on_pattern(sparse.csr_array(weighted @ design))
        return self._solve(information, QUAD_STIFFNESS, weighted @ shifts)

    def refine(self, frame: int, bands: np.ndarray, expected: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Climb the frame's posterior from `start`, under a prior centred on `expected`."""
        model, current, limit = self.model, start, self.model.grid.spacing / 4
        for _ in range(ITERATIONS):
            image, visible = model.pull_back(frame, current)
            fit = model.appearance.explain(image, bands)[0]
            evidence = model.appearance.evidence(image, fit, model.field.slopes(current), visible)
            information, score = model.normal_equations(evidence)
            score -= model.stiffness @ (current - expected + TOTAL_BENDING * current)
            step = self._solve(information, 1 + TOTAL_BENDING, score).clip(-limit, limit)
            current = current + step
            if self.distance(step) < SETTLED:
                break
        return current

    def misfit(self, frame: int, bands: np.ndarray, coefficients: np.ndarray) -> float:
        """Minus the log likelihood of a field."""
        return self.model.appearance.misfit(self.model.pull_back(frame, coefficients)[0], bands)

    def bending(self, coefficients: np.ndarray) -> float:
        """Minus the log prior of a step."""
        return float(np.sum(coefficients * (self.model.stiffness @ coefficients)) / 2)

    def guesses(self, frame: int, bands: np.ndarray, last: np.ndarray, step: np.ndarray) -> list[np.ndarray]:
        """Predictions from the `last` field and the `step` that led to it, the plainest first.

        Tags repeat, so they cannot tell a long step from a short one the other way. The second guess
        therefore rescales the motion so far, and the third follows the anatomy with the tags blurred away.
        """
        plain = last + self.model.prior.momentum * step
        rescaled = [last + scale * step for scale in STEP_SCALES] + [share * last for share in RELAXATIONS]
        best = plain
        if others := [guess for guess in rescaled if self.distance(guess - plain) > DISTINCT / 2]:
            best = min(
                [plain, *others],
                key=lambda guess: self.misfit(frame, bands, guess) + SURPRISE * (guess is not plain),
            )
        return [plain, best, self._follow_anatomy(frame, last, best)]

    def _follow_anatomy(self, frame: int, last: np.ndarray, start: np.ndarray) -> np.ndarray:
        model, current, limit = self.model, start, self.model.grid.spacing / 3
        before = self._anatomy(frame - 1, model.positions(last))[0]
        bands = np.array([np.ones_like(before), before])
        for _ in range(ANATOMY_ITERATIONS):
            image, visible = self._anatomy(frame, model.positions(current))
            inside = model.field.region
            fit = np.tensordot(np.linalg.lstsq(bands[:, inside].T, image[inside])[0], bands, 1)
            evidence = model.appearance.evidence(image, fit, model.field.slopes(current), visible)
            information, score = model.normal_equations(evidence)
            score -= ANATOMY_STIFFNESS * model.stiffness @ (current - start)
            step = self._solve(information, ANATOMY_STIFFNESS, score).clip(-limit, limit)
            current = current + step
            if self.distance(step) < DISTINCT / 3:
                break
        return current
