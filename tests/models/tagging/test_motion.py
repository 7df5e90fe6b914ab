import numpy as np
import pytest
from scipy import sparse

from cardiobayes.imaging import InputError
from cardiobayes.imaging.tagging.wall import ventricle_from_mask
from cardiobayes.models.tagging import MotionPrior, QuiltPrior, simulate_tagged
from cardiobayes.models.tagging.spline import SplineField
from cardiobayes.models.tagging.strain import WallStrain

RADIUS = np.hypot(*(np.indices((31, 31)) - 15))
RING = (RADIUS > 7) & (RADIUS < 14)
FIELD = SplineField(RING, 4.3)


def affine(matrix):
    """Coefficients of the motion x -> matrix (x - centre) + centre + shift; splines hold it exactly."""
    knots = (np.argwhere(FIELD.active) - 1) * FIELD.knot_spacing - 15
    return knots @ (matrix - np.eye(2)).T + [2.0, -1.0]


def test_the_field_its_transpose_and_its_gram_matrix_agree_with_the_design():
    rng = np.random.default_rng(0)
    design, coefficients = FIELD.design(np.argwhere(RING)).toarray(), rng.standard_normal((FIELD.size, 2))
    force, weights = rng.random((2, 31, 31)) * RING, rng.random((3, 31, 31)) * RING
    np.testing.assert_allclose(FIELD.displacement(coefficients)[:, RING].T, design @ coefficients, atol=1e-12)
    np.testing.assert_allclose(FIELD.project(force), design.T @ force[:, RING].T, atol=1e-12)
    xx, xy, yy = (sparse.coo_array((each, (FIELD.rows, FIELD.columns))) for each in FIELD.gram(weights))
    u, v = coefficients.T
    x, y = (design @ coefficients).T
    assert u @ xx @ u + 2 * u @ xy @ v + v @ yy @ v == pytest.approx(
        np.sum(weights[:, RING] * [x * x, 2 * x * y, y * y])
    )


def test_an_affine_motion_does_not_bend():
    np.testing.assert_allclose(
        FIELD.differences(2) @ affine(np.array([[1.2, 0.3], [-0.1, 0.8]])), 0, atol=1e-12
    )


@pytest.mark.parametrize("pixel_size", [(1.0, 1.0), (1.0, 1.7)])
def test_a_scaled_rotation_has_its_closed_form_strain(pixel_size):
    c, s = np.cos(np.radians(25)), np.sin(np.radians(25))
    in_pixels = np.diag(1 / np.array(pixel_size)) @ (0.8 * np.array([[c, -s], [s, c]])) @ np.diag(pixel_size)
    strain = WallStrain(FIELD, np.zeros(2), ventricle_from_mask(RING), "short-axis", pixel_size)
    circumferential, radial, rotation = strain(affine(in_pixels)[None])
    np.testing.assert_allclose([circumferential, radial], (0.8**2 - 1) / 2, atol=1e-5)
    np.testing.assert_allclose(rotation, 25, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        (QuiltPrior, {"coherence_sd": 0}),
        (QuiltPrior, {"angle_limit": 200}),
        (QuiltPrior, {"angle_limit": (20, 30)}),
        (QuiltPrior, {"overlap_penalty": -1}),
        (QuiltPrior, {"ising_coupling": np.nan}),
        (QuiltPrior, {"live_certainty": 3.0}),
        (MotionPrior, {"momentum": 2}),
        (MotionPrior, {"knot_spacing": 0.01}),
        (MotionPrior, {"weight": (1, 2)}),
    ],
)
def test_an_impossible_prior_is_refused_by_name(kind, edit):
    with pytest.raises(InputError, match=next(iter(edit))):
        kind(**edit)


@pytest.mark.parametrize("view", ["short-axis", "long-axis"])
def test_the_simulator_draws_tissue_where_it_says_it_is(view):
    cine = simulate_tagged(view=view, size=48, frames=3, random_seed=0)
    points = cine.wall_points() @ [1, 1j]
    moved = cine.positions(cine.wall_points())[1] @ [1, 1j]
    assert np.abs(moved - points).max() > 2
    np.testing.assert_allclose(cine.heart.origin(moved, cine.phases[1], moved), points, atol=1e-4)
    assert np.array_equal(
        cine.study.frames, simulate_tagged(view=view, size=48, frames=3, random_seed=0).study.frames
    )
