import numpy as np
import pytest
from scipy import linalg, sparse, stats

from cardiobayes.inference.tagging.banded import ALIKE, Pattern
from cardiobayes.inference.tagging.joint import JointGaussian
from cardiobayes.models.tagging.spline import SplineField


@pytest.fixture(scope="module")
def problem():
    """Four frames, one without information and one with it in half the image; and the dense covariance."""
    rng, field = np.random.default_rng(0), SplineField(np.ones((9, 7), dtype=bool), 4.0)
    weights = rng.uniform(0.5, 2, (4, 3, 9, 7)) * np.array([1, 0.2, 1])[:, None, None]
    weights[2], weights[3, :, :4] = 0, 0
    information = np.array([field.gram(frame) for frame in weights])
    slope = field.differences(1)
    stiffness = field.on_pattern(sparse.csr_array(slope.T @ slope + 0.1 * sparse.eye_array(field.size)))
    temporal = np.linalg.inv(np.minimum.outer(*2 * [np.arange(1.0, 5)]))

    def dense(values):
        xx, xy, yy = (sparse.coo_array((each, (field.rows, field.columns))).toarray() for each in values)
        return np.kron(xx, [[1, 0], [0, 0]]) + np.kron(xy, [[0, 1], [1, 0]]) + np.kron(yy, [[0, 0], [0, 1]])

    precision = linalg.block_diag(*map(dense, information)) + np.kron(temporal, dense(ALIKE * stiffness))
    gaussian = JointGaussian(Pattern(field.rows, field.columns), information, temporal, stiffness)
    return gaussian, np.linalg.inv(precision)


@pytest.mark.parametrize("batch", [1, 3, 20])
def test_solve_matches_the_dense_inverse(problem, batch):
    gaussian, covariance = problem
    vectors = np.random.default_rng(1).standard_normal((len(covariance), batch))
    found = gaussian.solve(vectors.reshape(4, -1, batch), tolerance=1e-5).reshape(-1, batch)
    np.testing.assert_allclose(found, covariance @ vectors, atol=1e-3)


def test_draws_have_the_dense_covariance(problem):
    gaussian, covariance = problem
    count, rng = 4000, np.random.default_rng(2)
    draws = gaussian.draw(count, rng).reshape(count, -1)
    contrasts = np.hstack([np.eye(len(covariance)), rng.standard_normal((len(covariance), 50))])
    ratios = np.mean((draws @ contrasts) ** 2, axis=0) / np.diag(contrasts.T @ covariance @ contrasts)
    low, high = stats.chi2.interval(1 - 0.001 / len(ratios), count)
    assert low / count < ratios.min() < ratios.max() < high / count
