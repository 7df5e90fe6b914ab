"""The prior of the next frame's field, given those so far.

A heart relaxes much as it contracted, and can do so by a tag spacing in one frame. So a step along the fields
of systole costs no bending, and whatever has strayed from them is expected to fade.
"""

import numpy as np
from scipy import sparse

from .motion import MotionModel
from .spline import side_by_side

STRAYING = 0.5  # prior's parameter: the share of a departure from systole's path that lasts another frame
STEP_SCALES = (-0.6, 0.0, 1.4, 2.1, 2.8)  # other multiples of the last step that are worth a look
RETRACING_STEP = 0.3  # tag spacings between the places along systole's path that are worth one


class Forecast:
    """From (frame, knot, 2) `fields`: the `plain` prediction of the next, and `others` that could be right."""

    def __init__(self, model: MotionModel, fields: np.ndarray, at_nodes: sparse.csr_array) -> None:
        frame, steps, last = len(fields), np.diff(model.clock), fields[-1]
        self._stiffness, self._elapsed = model.stiffness, steps[frame - 1]
        moved = (at_nodes @ side_by_side(fields)).reshape(-1, frame, 2)
        sizes = np.sqrt(moved.var(axis=0).sum(axis=1))
        peak = int(sizes.argmax())
        path = fields[[peak, int(np.argmax(sizes >= sizes[peak] / 2))]]
        self._path = path.reshape(2, -1)
        self._pulls = np.array([(self._stiffness @ each).ravel() for each in path])
        self._solver = np.linalg.pinv(self._pulls @ self._path.T, 1e-3)

        step = (last - fields[max(frame - 2, 0)]) * steps[frame - 1] / steps[frame - 2]
        # Only the straying's shape fades: the whole heart may drift.
        strayed = self.off_path(last)
        self._fading = (1 - STRAYING) * (strayed - (at_nodes @ strayed).mean(axis=0))
        along = step if peak == frame - 1 else step - self.off_path(step)
        self.plain = last + model.prior.momentum * along - self._fading
        self.others = [last + scale * step - self._fading for scale in STEP_SCALES]
        count = np.ceil(np.linalg.norm(moved[:, peak], axis=1).max() / (RETRACING_STEP * model.grid.spacing))
        for share in np.arange(count) / count:
            self.others += [share * fields[peak], share * last]

    def off_path(self, fields: np.ndarray) -> np.ndarray:
        """What is left of (..., knot, 2) fields once their part along systole's path is taken out."""
        flat = fields.reshape(-1, self._path.shape[1])
        return fields - (flat @ self._pulls.T @ self._solver @ self._path).reshape(fields.shape)

    def bending(self, field: np.ndarray) -> float:
        """Minus the log prior of the next field's shape."""
        miss = self.off_path(field - self.plain)
        return float(np.sum(miss * (self._stiffness @ miss)) / (2 * self._elapsed))
