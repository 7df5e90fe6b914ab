from functools import partial

import numpy as np
import pytest
from scipy import linalg, stats

from cardiobayes.inference.tagging.joint import Basis, JointGaussian
from cardiobayes.models.tagging.spline import SplineField

FRAMES, VARIANCES = 4, np.array([1.0, 2.0, 0.5, 3.0])


@pytest.fixture(scope="module")
def problem():
    """Four frames, one without information and one with it in half the image; and the dense matrices."""
    rng, field = np.random.default_rng(0), SplineField(np.ones((9, 7), dtype=bool), 4.0)
    design, slope = field.design(np.argwhere(field.region)).toarray(), field.differences(1).toarray()
    gram, stiffness = design.T @ design, slope.T @ slope + 0.1 * np.eye(field.size)
    sensitivity = np.eye(2) + rng.uniform(-0.4, 0.4, (FRAMES, field.size, 2, 2))
    sensitivity[2], sensitivity[3, : field.size // 2] = 0, 0
    motion = np.minimum.outer(*2 * [np.arange(1.0, 5)])
    dense = linalg.block_diag(*sensitivity.reshape(-1, 2, 2))

    def information(between_frames):
        return dense.T @ np.kron(between_frames, np.kron(gram, np.eye(2))) @ dense

    prior = np.kron(np.linalg.inv(motion), np.kron(stiffness, np.eye(2)))
    similar = design.T * rng.uniform(0.5, 1.5, len(design)) @ design
    basis = Basis(Basis.of(similar, stiffness).fields, gram)
    return partial(JointGaussian, basis, sensitivity, VARIANCES, motion), information, prior


def test_solve_matches_the_dense_inverse(problem):
    gaussian, information, prior = problem
    score = np.random.default_rng(1).standard_normal(len(prior))
    found = gaussian(tolerance=1e-9).solve(score.reshape(FRAMES, -1, 2)).ravel()
    np.testing.assert_allclose(
        found, np.linalg.solve(information(np.diag(1 / VARIANCES)) + prior, score), atol=1e-3
    )


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_draws_have_the_dense_covariance_of_the_estimates_error(problem, correlation):
    gaussian, information, prior = problem
    count, rng, weights = 4000, np.random.default_rng(2), np.diag(1 / VARIANCES)
    errors = np.sqrt(np.outer(VARIANCES, VARIANCES)) * linalg.toeplitz(correlation ** np.arange(FRAMES))
    inverse = np.linalg.inv(information(weights) + prior)
    covariance = inverse @ (information(weights @ errors @ weights) + prior) @ inverse
    shifts = np.zeros((count, FRAMES, len(prior) // (2 * FRAMES), 2), np.float32)
    draws = gaussian().draw(errors, shifts, rng).reshape(count, -1)
    contrasts = np.hstack([np.eye(len(covariance)), rng.standard_normal((len(covariance), 50))])
    ratios = np.mean((draws @ contrasts) ** 2, axis=0) / np.diag(contrasts.T @ covariance @ contrasts)
    low, high = stats.chi2.interval(1 - 0.001 / len(ratios), count)
    assert low / count < ratios.min() < ratios.max() < high / count
