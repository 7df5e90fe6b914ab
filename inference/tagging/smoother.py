"""All frames at once: the Laplace posterior of the motion, with the covariances between frames learnt.

The prior is matrix normal: the field's stiffness in space, times a covariance between frames. A heartbeat
has few modes, so learning that covariance lets the clear frames inform the faded ones. It is a prior on
the displacement since the tags were laid, so frame 0's own is unknown like any other.
"""

from dataclasses import dataclass

import numpy as np

from ...imaging.tagging.threads import at_once
from ...imaging.tagging.wall import Ventricle
from ...models.tagging import noise
from ...models.tagging.appearance import Appearance, Fit
from ...models.tagging.motion import MotionModel
from .joint import Basis, JointGaussian

ROUNDS = 12
BATCH = 24  # draws
BLIND = 1e-3  # of the clearest frame's information
INERTIA = 0.5  # share of a round's step that the next repeats, since the anatomy takes up part of each


@dataclass(frozen=True, eq=False)
class MotionPosterior:
    """One mode of the motion: its (frame, knot, 2) `mean`, and what was learnt there."""

    model: MotionModel
    mean: np.ndarray
    laid: np.ndarray
    gaussian: JointGaussian
    appearance: Appearance
    fit: Fit
    residual_covariance: np.ndarray
    errors: np.ndarray
    courses: np.ndarray
    patterns: np.ndarray | None

    def draw(self, rng: np.random.Generator, out: list[np.ndarray]) -> None:
        """Fill each (frame, knot, 2) array of `out` with a draw of the displacements from frame 0."""
        model, spacing, count = self.model, self.model.grid.spacing, len(out)
        fields = np.zeros((2 * count, model.field.size, 2), np.float32)
        if self.patterns is not None:
            fields = noise.border_shifts(self.patterns, model.field.knots, spacing, 2 * count, rng)
        courses = (model.prior.border_sd * spacing * self.courses).astype(np.float32)

        def fill(start: int, rng: np.random.Generator) -> np.ndarray:
            shifts = courses @ fields.reshape(count, 2, -1)[start : start + BATCH]
            errors = self.gaussian.draw(self.errors, shifts.reshape(-1, *self.mean.shape), rng)
            for error, draw in zip(errors, out[start:], strict=False):
                for axis in (0, 1):  # NumPy is slow over an innermost axis this short
                    np.subtract(error[..., axis], error[0, :, axis], out=draw[..., axis])
            return np.add.reduce(errors)

        starts = range(0, count, BATCH)
        drift = np.sum(at_once(fill, starts, rng.spawn(len(starts))), axis=0) / count
        # Centring takes the Monte Carlo error out of the mean.
        centre = np.ascontiguousarray(self.mean - (drift - drift[0]) * (count > 20), np.float32)
        for draw in out:
            draw += centre


def smooth(model: MotionModel, start: np.ndarray, ventricle: Ventricle | None) -> MotionPosterior:
    """Refine (frame, knot, 2) coefficients, and the field by which the tags are laid, against the cine."""
    frames, spacing, prior = range(len(start)), model.grid.spacing, model.prior
    patterns = None if ventricle is None else model.wall_patterns(ventricle)
    stiffness = _stiffness(model, patterns)
    random_walk = prior.start_delay + np.minimum.outer(model.clock, model.clock)
    at_nodes = model.field.design(model.centres)
    courses = noise.persistence(np.array([np.linalg.norm((at_nodes @ each).std(axis=0)) for each in start]))
    # The mean over a quad's pixels has the sd that the prior states.
    blur = (prior.blur_sd * spacing**2) ** 2 * courses @ courses.T
    correlation = noise.Correlation(model.region, spacing)

    mean, laid, step, motion = start, model.laid, np.zeros_like(start), random_walk
    images, visible = model.pull_back(frames, mean)
    appearance = model.relearnt(model.appearance(laid), laid, images[:, 1:])
    gaussian, dear, turn, seen = None, None, 0, np.ones(len(start), dtype=bool)
    while True:
        appearance = model.relearnt(appearance, laid, images[:, 1:])
        fit = appearance.explain(images)
        # These change little from round to round, and are the dearest to find.
        if dear is None or turn == ROUNDS // 2:
            gram = model.patches.gram(appearance.worth).toarray().astype(float)
            basis = Basis.of(gram, stiffness) if dear is None else Basis(dear[0].fields, gram)
            dear = basis, correlation(appearance, fit.residuals)
        basis, residual_covariance = dear
        score, sensitivity, strength = model.evidence(
            appearance, mean, fit, visible, np.diag(residual_covariance)
        )
        # A frame that shows no tags is left to the prior, or the fit would hunt for edges that pass for some.
        seen &= strength > BLIND * strength.max()
        score[~seen], sensitivity[~seen] = 0, 0
        errors = residual_covariance + blur * np.sqrt(np.outer(strength, strength))
        variances = np.diag(errors) * _design_effect(errors, courses[:, 1] * np.sqrt(strength))
        pull = np.tensordot(mean + laid, stiffness, (1, 0)).mT
        if gaussian is not None:
            scatter = np.tensordot(mean + laid, pull, ((1, 2), (1, 2)))
            motion = _learnt_covariance(gaussian, scatter, random_walk, prior.weight)
        gaussian = JointGaussian(basis, sensitivity, variances, motion)
        slope = score / variances[:, None, None] - np.tensordot(np.linalg.inv(motion), pull, 1)
        # The linearisation holds for a quarter of a cycle. A frame without tags goes straight to the prior's mean.
        limit = np.where(seen, spacing / 4, np.inf)[:, None, None]
        step = (gaussian.solve(slope) + INERTIA * step * (turn < ROUNDS - 1) * np.isfinite(limit)).clip(
            -limit, limit
        )
        # Positions stay counted from frame 0, so its step moves the tags instead.
        mean, laid = mean + step - (model.gradients(mean) @ step[0, ..., None])[..., 0], laid + step[0]
        if turn == ROUNDS - 1:
            return MotionPosterior(
                model, mean, laid, gaussian, appearance, fit, residual_covariance, errors, courses, patterns
            )
        (images, visible), turn = model.pull_back(frames, mean), turn + 1


def _design_effect(errors: np.ndarray, signal: np.ndarray) -> float:
    """By how much the correlation of the frames' `errors` raises the variance of a `signal`'s estimate (Kish)."""
    weights = signal / np.diag(errors)
    return max(1.0, float(weights @ errors @ weights / (weights @ signal + 1e-30)))


def _stiffness(model: MotionModel, patterns: np.ndarray | None) -> np.ndarray:
    """The prior precision in space, with `wall_scale` times the sd in the patterns of the whole wall."""
    stiffness = model.stiffness.toarray()
    if patterns is None:
        return stiffness
    pulls = stiffness @ (free := np.hstack(list(patterns)))
    return stiffness - (1 - model.prior.wall_scale**-2) * pulls @ np.linalg.pinv(free.T @ pulls) @ pulls.T


def _learnt_covariance(
    gaussian: JointGaussian, scatter: np.ndarray, prior: np.ndarray, weight: float
) -> np.ndarray:
    """MacKay's update: each mode's scatter over the number of coefficients that the images measure in it.

    A mode that the images do not measure follows the `prior`'s random walk, with steps of the size that
    this cine shows. So intervals widen without tags.
    """
    modes, back = gaussian.modes, np.linalg.inv(gaussian.modes)
    # The larger count divides a covariance, so that the regression of one mode on a better measured one is kept.
    counts = np.maximum.outer(gaussian.counts, gaussian.counts) + weight
    level = min(np.trace(np.linalg.solve(prior, scatter)) / (gaussian.counts.sum() + weight), 1.0)
    sizes = (level + 1e-3) ** (0.5 / (1 + gaussian.counts))
    expected = np.outer(sizes, sizes) * (back @ prior @ back.T)
    return modes @ ((back @ scatter @ back.T + weight * expected) / counts) @ modes.T
