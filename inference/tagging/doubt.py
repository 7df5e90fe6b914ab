"""Errors that the Laplace approximation cannot see, added to its draws.

The first two are departures of mean 0 in the coefficients, (draw, frame, knot, 2). The constants were set
so that intervals cover the truth in simulations; docs/tagging.md has the figures.
"""

import numpy as np

from ...models.tagging.motion import MotionModel

LOCAL_DOUBT, SHARED_DOUBT = 0.5, 0.3
UNSEEN, SEEN = 2.0, 3.5  # a tag family's amplitude, in standard errors
LONGEST_BLIND_RUN = 3.0  # frames; the heart moves back and forth, so the doubt stops growing
STRAIN_DOUBT = np.array([0.01, 0.15])  # relative sd along the wall and across it
LEAST_STEP = 0.1  # tag spacings


def template_doubt(gap: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """No template is quite right; the `gap` between the forward pass and the joint fit shows where."""
    factor = LOCAL_DOUBT * rng.standard_normal((draws, 1, *gap.shape[1:]), np.float32)
    factor += SHARED_DOUBT * rng.standard_normal((draws, 1, 1, 1), np.float32)
    return factor * gap.astype(np.float32)


def blind_doubt(
    model: MotionModel, mean: np.ndarray, strength: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Where a family of tags is not seen, tissue may have moved across it by a usual step in each frame.

    A field that is fitted to noise looks sure of itself, so this cannot be left to the likelihood.
    `strength` is each family's (frame, 2, x, y) amplitude in standard errors.
    """
    field, grid = model.field, model.grid
    lost = field.project(np.clip((SEEN - strength) / (SEEN - UNSEEN), 0, 1) * field.region)
    lost /= field.project(np.array([field.region] * 2, dtype=float))
    since, until = np.zeros_like(lost), np.full((len(lost) + 1, *lost.shape[1:]), LONGEST_BLIND_RUN)
    for t in range(1, len(lost)):
        since[t], until[-1 - t] = lost[t] * (since[t - 1] + 1), lost[-t] * (until[-t] + 1)
    run = np.minimum(since, until[:-1]).clip(0, LONGEST_BLIND_RUN).astype(np.float32)
    run[1:] += lost[0]  # every displacement is measured from frame 0

    steps = np.diff(mean, axis=0)
    sizes = np.sqrt(np.average(steps**2, axis=1, weights=field.support[field.active]).mean(axis=1))
    step = SHARED_DOUBT * rng.standard_normal((draws, 1, 1)) * steps[sizes.argmax()]
    step += max(sizes.mean(), LEAST_STEP * grid.spacing) * rng.standard_normal(step.shape)
    return (run * (step @ grid.waves.T).astype(np.float32)[:, None]) @ grid.edges.astype(np.float32)


def strain_factors(draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draw, 2) factors on the strain along and across the wall.

    Thickening peaks at the inner edge, within less than a tag spacing, where no smooth field can follow it.
    """
    noise = rng.standard_normal((draws, 2))
    return 1 + STRAIN_DOUBT * (noise - noise.mean(axis=0))
