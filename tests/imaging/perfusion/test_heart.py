import numpy as np
import pytest

from cardiobayes.imaging import Geometry, InputError, load_perfusion, load_perfusion_slices
from cardiobayes.imaging.perfusion.heart.find import find_hearts
from cardiobayes.imaging.perfusion.heart.landmarks import place_landmarks
from cardiobayes.imaging.scan import Scan
from cardiobayes.imaging.segments import cavity_of
from cardiobayes.models import simulate_perfusion, simulate_scanner

from ..writers import short_axis_affine


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def found_in(series, geometry=None):
    return find_hearts([Scan(series, "scan", geometry=geometry or Geometry())], None, None, False)[0][0]


@pytest.fixture(scope="module")
def still():
    return simulate_scanner(7, pixels=450, frames=36, breathing=0, deformation=False)


@pytest.mark.parametrize(("seed", "cavity", "pixels"), [(1, 0.75, 400), (2, 0.5, 600)])
def test_a_breathing_heart_is_found_with_its_lesion_and_insertion(seed, cavity, pixels):
    phantom = simulate_scanner(seed, deficit=0.7, cavity=cavity, pixels=pixels, frames=36, breathing=4)
    study = load_perfusion(phantom.series, times=phantom.times, axes="xyt", mask_frame=0)
    assert study.found == ("myocardium", "blood_pool")
    assert dice(study.wall, phantom.wall) > 0.92
    assert study.wall[phantom.deficit > 0.5].mean() > 0.95
    assert cavity_of(phantom.wall)[study.blood_pool].all()
    assert np.hypot(*np.subtract(study.insertion, phantom.insertion)) * phantom.pixel_size < 3
    given = phantom.study(linear=True, sequence=None)
    assert study.aif.max() == pytest.approx(given.aif.max(), rel=0.04)  # no papillary muscle dilutes it


def test_the_wall_does_not_depend_on_the_images_layout_or_unit(still):
    wall = found_in(still.series).wall
    (x0, y0), (x1, y1) = np.argwhere(wall).min(axis=0) - 3, np.argwhere(wall).max(axis=0) + 4
    assert dice(found_in(still.series[x0:x1, y0:y1]).wall, wall[x0:x1, y0:y1]) > 0.95
    assert dice(found_in(1e-4 * still.series[::-1].swapaxes(0, 1)).wall, wall[::-1].T) > 0.98
    wide = np.abs(np.random.default_rng(0).normal(0, 5, (256, 200, 36)))
    wide[140 : 140 + len(wall), 10 : 10 + len(wall)] = still.series
    assert dice(found_in(wide).wall[140:, 10:][: len(wall), : len(wall)], wall) > 0.97
    oblong = found_in(still.series.repeat(2, axis=0), Geometry(pixel_size=(0.8, 1.6))).wall
    assert dice(oblong, wall.repeat(2, axis=0)) > 0.93


def test_bright_first_frames_and_broken_pixels_do_not_hide_the_heart(still):
    series = np.dstack([5 * still.series[..., :2], still.series])
    series[3, 4], series[20, 20, 9], series[..., 15] = np.nan, 1e6, 0
    assert dice(found_in(series).wall, still.wall) > 0.92


def test_what_is_given_is_used_and_only_the_rest_is_found(still):
    options = {"times": still.times, "axes": "xyt", "correct_motion": False}
    study = load_perfusion(still.series, still.myocardium, **options)
    assert study.found == ("blood_pool",) and np.array_equal(study.wall, still.myocardium)
    study = load_perfusion(still.series, blood_pool=still.blood_pool, **options)
    assert study.found == ("myocardium",) and np.array_equal(study.blood_pool, still.blood_pool)
    study = load_perfusion(still.series, aif=still.series[still.blood_pool].mean(axis=0), **options)
    assert study.found == ("myocardium",) and study.blood_pool is None


def test_a_slice_whose_blood_is_diluted_borrows_the_input_function(still):
    apex, cavity = still.series.copy(), cavity_of(still.wall)
    apex[cavity] += 0.75 * (still.series[still.myocardium].mean(axis=0) - apex[cavity])
    series, walls = np.stack([apex, still.series], axis=2), np.dstack([still.myocardium] * 2)
    lent, own = load_perfusion_slices(series, walls, times=still.times, axes="xyzt", correct_motion=False)
    assert lent.blood_pool is None and lent.aif.max() == pytest.approx(own.aif.max(), rel=0.01)


def test_no_heart_is_invented(still):
    noise = np.random.default_rng(0).normal(100, 10, still.series.shape)
    disc = np.hypot(*(np.indices(noise.shape[:2]) - 40)) < 12
    vessel = noise + disc[..., None] * still.series[still.blood_pool].mean(axis=0)
    for series in noise, vessel, still.series[..., 25:26] + noise / 10, np.zeros_like(noise):
        with pytest.raises(InputError, match="--myocardium"):
            found_in(series)
    studies = load_perfusion_slices(np.stack([noise, still.series], axis=2), times=still.times, axes="xyzt")
    assert [(study.geometry.index, list(study.left_out)) for study in studies] == [(1, [0])]


def test_without_surroundings_only_the_header_says_which_insertion_is_anterior():
    heart = found_in(simulate_perfusion(4, pixels=400, frames=30).series)
    assert place_landmarks([heart.junctions], [heart.wall], Geometry()) is None
    # A slice without a right ventricle of its own follows its neighbour.
    walls = [heart.wall, np.roll(heart.wall, 3, axis=0)]
    own, lent = place_landmarks([heart.junctions, None], walls, Geometry(short_axis_affine()))
    assert (own.insertion < np.argwhere(heart.wall).mean(axis=0)).all()
    assert np.subtract(lent.insertion, own.insertion) == pytest.approx([3, 0], abs=0.02)


@pytest.mark.parametrize("patient", [1, 2])
def test_real_patients(cases, patient):
    import nibabel as nib

    from cardiobayes.imaging.series import read_series

    case = cases / "perfusion" / f"real-patient-{patient}"
    hearts, _ = find_hearts(read_series(case / "series.nii.gz"), None, None)
    drawn = nib.load(case / "truth_wall.nii.gz").get_fdata() > 0
    assert np.mean([dice(hearts[index].wall, drawn[..., index]) for index in range(3)]) > 0.85
