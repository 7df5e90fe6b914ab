"""All frames at once: the Laplace posterior of the motion, with the covariance between frames learnt.

The prior is matrix normal: the field's stiffness in space, times a covariance between frames. A heartbeat
has few modes, so learning that covariance lets the clear frames inform the faded ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ...models.tagging.motion import MotionModel
from ...models.tagging.template import AlignedCine
from .banded import Pattern
from .doubt import blind_doubt, strain_factors, template_doubt
from .joint import JointGaussian

ROUNDS = 6
TEMPLATE_SHIFT_VARIANCE = 1.0  # in steps' variances; how far the template may sit from frame 0


@dataclass(frozen=True, eq=False)
class MotionPosterior:
    """Displacement coefficients as a (frame, knot, 2) mean and (draw, frame, knot, 2) draws."""

    mean: np.ndarray
    draws: np.ndarray
    strain_factors: np.ndarray


def smooth(model: MotionModel, start: np.ndarray, draws: int, rng: np.random.Generator) -> MotionPosterior:
    """Refine (frame, knot, 2) coefficients against the whole cine, and draw from the posterior."""
    field, frames = model.field, len(start)
    pattern, stiffness = Pattern(field.rows, field.columns), field.on_pattern(model.stiffness)
    random_walk = np.minimum.outer(*2 * [np.arange(1.0, frames)])
    # Frame 0 is registered to the template like any other, so its noise reaches every interval.
    from_first = np.eye(frames)[1:] - np.eye(frames)[0]
    limit = model.grid.spacing / 4
    precision = np.ones((frames, *field.region.shape), np.float32)

    def improved(mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, JointGaussian]:
        information, score = _image_terms(model, mean, precision)
        temporal = from_first.T @ np.linalg.solve(covariance, from_first)
        temporal[0, 0] += 1 / TEMPLATE_SHIFT_VARIANCE
        score -= np.tensordot(temporal, _stiffened(model, mean), 1)
        gaussian = JointGaussian(pattern, information, temporal, stiffness)
        step = gaussian.solve(score.reshape(frames, -1, 1)).reshape(mean.shape).clip(-limit, limit)
        return mean + step - step[0], gaussian

    mean, gaussian = improved(start, covariance := random_walk)
    for _ in range(ROUNDS - 1):
        scatter = np.tensordot(mean[1:], _stiffened(model, mean[1:]), ((1, 2), (1, 2)))
        covariance = _learnt_covariance(covariance, scatter, random_walk, model.prior.weight, gaussian, rng)
        mean, gaussian = improved(mean, covariance)

    noise = gaussian.draw(draws, rng).reshape(draws, *mean.shape)
    noise -= noise[:, :1].copy()
    strength = AlignedCine(model.pull_back_all(mean)[0], model.appearance).tag_strength(precision)
    noise += template_doubt(mean - start, draws, rng)
    noise += blind_doubt(model, mean, strength, draws, rng)
    noise += (mean - noise.mean(axis=0)).astype(np.float32)
    return MotionPosterior(mean, noise, strain_factors(draws, rng))


def _image_terms(
    model: MotionModel, mean: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's information and score against fresh templates. Updates the pixels' `precision`."""
    appearance, (images, visible) = model.appearance, model.pull_back_all(mean)
    cine = AlignedCine(images, appearance)
    usable = visible * cine.free_of_blood_tags()
    fits = cine.fits(precision, usable)
    residuals = images - fits
    roughness = cine.roughness(residuals * usable) * cine.redundancy(residuals)
    information, score = np.empty((len(mean), 3, len(model.field.rows))), np.empty_like(mean)
    for t, coefficients in enumerate(mean):
        evidence = appearance.evidence(
            images[t], fits[t], model.field.slopes(coefficients), usable[t], roughness
        )
        (information[t], score[t]), precision[t] = model.normal_equations(evidence), evidence.precision
    return information, score


def _stiffened(model: MotionModel, coefficients: np.ndarray) -> np.ndarray:
    return np.array([model.stiffness @ frame for frame in coefficients])


def _learnt_covariance(
    covariance: np.ndarray,
    scatter: np.ndarray,
    prior: np.ndarray,
    weight: float,
    gaussian: JointGaussian,
    rng: np.random.Generator,
) -> np.ndarray:
    """MacKay's update: each mode's scatter over the number of coefficients that the images measure in it.

    A mode that the images do not measure keeps the prior's variance, so intervals widen without tags.
    """
    penalties, modes = linalg.eigh(np.linalg.inv(covariance), np.diag(gaussian.strength[1:]))
    counts = np.interp(np.log(penalties), np.log(gaussian.penalties), gaussian.measured_counts(rng).clip(0))
    rescale = (modes / np.sqrt(counts + weight)) @ np.linalg.inv(modes)
    return rescale @ (scatter + weight * prior) @ rescale.T
