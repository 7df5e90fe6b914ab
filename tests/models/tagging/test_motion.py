import numpy as np
import pytest
from scipy import sparse

from cardiobayes.imaging import InputError
from cardiobayes.imaging.tagging.wall import ventricle_from_mask
from cardiobayes.models.tagging import MotionPrior, QuiltPrior, simulate_tagged
from cardiobayes.models.tagging.scene import acquired
from cardiobayes.models.tagging.spline import SplineField
from cardiobayes.models.tagging.strain import WallStrain

RADIUS = np.hypot(*(np.indices((31, 31)) - 15))
RING = (RADIUS > 7) & (RADIUS < 14)
FIELD = SplineField(RING, 4.3)


def affine(matrix):
    """Coefficients of the motion x -> matrix (x - centre) + centre + shift; splines hold it exactly."""
    knots = FIELD.knots - 15
    return knots @ (matrix - np.eye(2)).T + [2.0, -1.0]


def test_the_banded_gram_matrix_agrees_with_the_design():
    rng, points = np.random.default_rng(0), np.argwhere(RING)
    design, weights = FIELD.design(points).toarray(), rng.random(len(points))
    gram = design.T * weights @ design
    np.testing.assert_allclose(design.sum(axis=1), 1)
    assert not np.tril(gram, -FIELD.width).any()
    banded = (FIELD.products(points) @ weights).reshape(FIELD.width, -1)
    np.testing.assert_allclose(banded, FIELD.banded(sparse.csr_array(gram)), atol=1e-12)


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
@pytest.mark.parametrize("scanner", [False, True])
def test_the_simulator_draws_tissue_where_it_says_it_is(view, scanner):
    options = {"view": view, "size": 48, "frames": 3, "scanner": scanner, "random_seed": 0}
    cine = simulate_tagged(**options)
    points = cine.wall_points() @ [1, 1j]
    moved = cine.positions(cine.wall_points())[1] @ [1, 1j]
    assert np.abs(moved - points).max() > 2
    np.testing.assert_allclose(
        cine.heart.origin(moved, cine.phases[1], moved, cine.rates[1]), points, atol=1e-4
    )
    assert np.array_equal(cine.study.frames, simulate_tagged(**options).study.frames)


def test_k_space_keeps_the_image_in_place_and_the_noise_at_its_size():
    axis = (np.arange(64) - 0.5) / 2
    blob = 5 + np.exp(-((axis[:, None] - 14) ** 2 + (axis - 20) ** 2) / 18)
    rng, shares = np.random.default_rng(0), np.array([0.8, 0.7])
    x, y = np.indices((32, 32))
    clean = acquired(blob, 32, shares, 0, rng)
    np.testing.assert_allclose(clean, 5 + np.exp(-((x - 14) ** 2 + (y - 20) ** 2) / 18), atol=1e-3)
    assert (acquired(blob, 32, shares, 0.1, rng) - clean).std() == pytest.approx(0.1, rel=0.12)
