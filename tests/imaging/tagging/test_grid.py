import numpy as np
import pytest
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

from cardiobayes.imaging import InputError, TaggedStudy
from cardiobayes.imaging.tagging import detect_quads, find_grid
from cardiobayes.imaging.tagging.grid import TagGrid, lattice_nodes
from cardiobayes.imaging.tagging.separable import blur
from cardiobayes.imaging.tagging.warp import Resampler, flatten
from cardiobayes.models.tagging import simulate_tagged

PIXELS = np.indices((80, 70))
DISC = np.hypot(PIXELS[0] - 40, PIXELS[1] - 35) < 25


def tagged(waves, depth=0.8, noise=0.02, seed=0):
    """Bright quads centred on whole numbers of cycles."""
    kept = np.prod(1 - np.sin(np.pi * np.tensordot(waves, PIXELS, 1)) ** 4, axis=0)
    return 1 - depth * (1 - kept) + np.random.default_rng(seed).normal(0, noise, DISC.shape)


def turned(spacing, angle):
    c, s = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return np.array([[c, s], [-s, c]]) / spacing


@pytest.mark.parametrize("seed", range(12))
def test_spacing_and_angle_come_from_the_image(seed):
    rng = np.random.default_rng(seed)
    spacing, angle = rng.uniform(3.5, 12), rng.uniform(1, 89)
    grid = find_grid(
        TaggedStudy(np.array([tagged(turned(spacing, angle), noise=0.08, seed=seed) * (DISC + 0.1)]))
    )
    assert grid.spacing == pytest.approx(spacing, rel=0.02)
    assert grid.angle == pytest.approx(angle, abs=1)


@pytest.mark.parametrize("angle", [0, 30, 45])
def test_line_tags_are_refused(angle):
    with pytest.raises(InputError, match="one direction only"):
        find_grid(TaggedStudy(np.array([tagged(turned(6, angle)[:1]) * (DISC + 0.1)])))


@pytest.mark.parametrize(
    "frames",
    [
        np.zeros((3, 40, 40)),
        np.full((3, 40, 40), 7.0),
        np.random.default_rng(0).normal(100, 10, (3, 64, 64)),
        np.random.default_rng(0).normal(100, 10, (3, 4, 4)),
        np.pad(np.ones((3, 30, 24)), ((0, 0), (17, 17), (20, 20))),
        np.array([DISC * 1.0] * 3),
        simulate_tagged(size=64, frames=3, contrast=np.zeros(3), random_seed=0).study.frames,
    ],
    ids=["black", "grey", "noise", "tiny", "rectangle", "disc", "untagged heart"],
)
def test_a_series_without_tags_is_refused(frames):
    with pytest.raises(InputError, match="no tag grid"):
        find_grid(TaggedStudy(frames))


def test_nodes_lie_on_the_quads():
    waves = turned(5.3, 37)
    indices, centres = lattice_nodes(tagged(waves), TagGrid(waves * 1.01), DISC)
    assert len(indices) == pytest.approx(DISC.sum() / 5.3**2, rel=0.1)
    assert np.ptp(centres @ waves.T - indices, axis=0).max() < 0.04


@pytest.mark.parametrize("depth", [0.9, 0.15], ids=["fresh", "faded"])
def test_deformed_quads_are_found_with_their_vertices(depth):
    waves = turned(6, 40)
    deformed = waves @ np.linalg.inv([[1.2, 0.15], [0.0, 0.85]])
    quads = detect_quads(tagged(deformed, depth, noise=0.01), TagGrid(waves), DISC)
    centres, vertices = quads.centres @ deformed.T, quads.vertices @ deformed.T + 0.5
    assert len(quads) == pytest.approx(DISC.sum() * np.linalg.det(deformed), rel=0.1)
    assert np.std(centres - np.rint(centres)) * 6 < 0.2
    assert np.std(vertices - np.rint(vertices)) * 6 < 0.45
    assert quads.certainty.min() > 0.6


def test_noise_gives_uncertain_quads():
    waves = turned(6, 40)
    assert np.median(detect_quads(tagged(waves, depth=0), TagGrid(waves)).certainty) < 0.5


def test_resampling_matches_scipy():
    rng = np.random.default_rng(0)
    image, positions = rng.random((9, 12)), rng.uniform(-2, 12, (2, 20, 20))
    values, inside = (
        each.reshape(20, 20)
        for each in Resampler(image[None], np.zeros(2))([0], positions.reshape(2, 1, -1).T)
    )
    within = (positions >= 0).all(axis=0) & (positions[0] <= 8) & (positions[1] <= 11)
    np.testing.assert_allclose(
        values[within], ndimage.map_coordinates(image, positions, mode="mirror")[within], atol=1e-5
    )
    assert inside[within].all()
    assert not inside[positions[0] > 8.5].any()


def test_flattening_matches_scikit_image():
    image = np.random.default_rng(0).random((9, 12))
    np.testing.assert_allclose(flatten(image, 0.1), denoise_tv_chambolle(image, 0.1, 0, 30), atol=1e-9)


@pytest.mark.parametrize("shape", [(5, 9), (2, 131, 87)])
@pytest.mark.parametrize("sd", [0.6, 7.0])
def test_a_blur_in_tiles_matches_scipy(shape, sd):
    images = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(
        blur(images, sd), ndimage.gaussian_filter(images, sd, axes=(-2, -1)), atol=1e-12
    )
