from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes

from cardiobayes.imaging import InputError, load_perfusion, load_perfusion_slices

from ..writers import every_form, short_axis_affine, small_scan, write_contours, write_dicom, write_nifti

CASES = Path(__file__).parents[4] / "shared" / "cases" / "perfusion"
SERIES, TIMES, WALL, POOL = small_scan()


def load(series=SERIES, wall=WALL, pool=POOL, **options):
    return load_perfusion(series, wall, pool, **{"times": TIMES, "linear": True} | options)


def assert_same_curves(study, expected):
    for name in ("signal", "times", "aif", "aif_times", "pixels", "shape", "baseline_frames"):
        np.testing.assert_allclose(getattr(study, name), getattr(expected, name), atol=1e-9, err_msg=name)
    assert study.relative_because is None


def test_every_form_gives_the_same_curves_in_the_same_place(tmp_path):
    expected = load()
    for number, (form, arguments) in enumerate(every_form(tmp_path, SERIES, TIMES, WALL, POOL).items()):
        study = load_perfusion(**arguments, linear=True)
        assert_same_curves(study, expected)
        if number < 8:
            in_plane = np.s_[:, [0, 1, 3]]
            np.testing.assert_allclose(
                study.geometry.affine[in_plane], short_axis_affine()[in_plane], atol=1e-4
            )
        else:
            assert study.geometry.affine is None, form


def test_a_still_unshaded_scan_is_left_alone():
    study = load()
    assert np.array_equal(study.signal, SERIES[WALL])
    assert np.array_equal(study.wall, WALL)
    assert abs(study.aif[: study.baseline_frames].mean()) < 1e-9
    assert 7 < study.times[study.baseline_frames - 1] < 12.5
    assert "36 frames" in repr(study)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_signals_unit_changes_nothing(scale):
    series, times, wall, pool = small_scan(1, shading=2, breathing=2)
    plain, scaled = (load(series * factor, wall, pool, times=times) for factor in (1.0, scale))
    np.testing.assert_allclose(scaled.signal / scale, plain.signal, rtol=1e-3)
    assert scaled.baseline_frames == plain.baseline_frames


def test_contours_alone_give_both_masks_and_the_mask_frame(tmp_path):
    series = SERIES.copy()
    series[..., 20:] = np.roll(series[..., 20:], 2, axis=1)
    contours = write_contours(tmp_path / "a.con", np.roll(WALL, 2, axis=1)[..., None], frame=25)
    study = load(series, contours, contours, axes="xyt")
    assert np.array_equal(study.signal, SERIES[WALL])
    np.testing.assert_allclose(study.aif, load().aif, atol=0.02 * study.aif.max())


@pytest.mark.parametrize("with_their_times", [True, False])
def test_bright_leading_frames_are_dropped(with_their_times):
    series = np.concatenate([3 * SERIES[..., :2], SERIES], axis=2)
    study = load(series, times=np.r_[-2, -1, TIMES] if with_their_times else TIMES)
    assert_same_curves(study, load())
    assert "first 2 frame" in study.preparation[0]


def test_proton_density_frames_are_known_by_their_header(tmp_path):
    series = np.concatenate([SERIES[..., :3], SERIES], axis=2)[:, :, None]
    folder = write_dicom(
        tmp_path,
        series,
        np.r_[0, 1, 2, TIMES + 3],
        edit=lambda data, z, t: data.update({"FlipAngle": 5 + 10 * (t > 2)}),
    )
    assert np.array_equal(load(folder, times=None).signal, SERIES[WALL])


def test_a_low_resolution_series_gives_the_input_function(tmp_path):
    width, height = (size // 2 for size in WALL.shape)
    coarse = SERIES[: 2 * width, : 2 * height].reshape(width, 2, height, 2, 1, -1).mean(axis=(1, 3))
    halved = short_axis_affine() @ np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]])
    write_dicom(tmp_path, 3 * coarse, TIMES - 0.05, affine=halved, number=5)
    write_dicom(tmp_path, np.minimum(SERIES, 600)[:, :, None], TIMES)
    study, expected = load(tmp_path, times=None, linear=False), load()
    assert study.relative_because is None
    np.testing.assert_allclose(study.aif, expected.aif, atol=0.03 * expected.aif.max())
    np.testing.assert_allclose(study.times - study.aif_times, 0.05, atol=1e-6)


def test_slices_keep_their_own_times_and_borrow_a_missing_input_function(tmp_path):
    series = np.stack([SERIES, 2 * SERIES, SERIES], axis=2)
    walls, pools = np.dstack([WALL, WALL, 0 * WALL]), np.dstack([POOL, 0 * POOL, 0 * POOL])
    first, second = load_perfusion_slices(write_dicom(tmp_path, series, TIMES), walls, pools)
    np.testing.assert_allclose(second.times, TIMES + 0.125)
    np.testing.assert_allclose(second.aif_times, TIMES)
    np.testing.assert_allclose(second.aif, 2 * first.aif, rtol=0.01)
    assert (second.geometry.index, second.geometry.count) == (1, 3)
    with pytest.raises(InputError, match="has 2 slices"):
        load_perfusion(tmp_path, walls, pools)
    with pytest.raises(InputError, match="slice 2 has an empty"):
        load_perfusion(tmp_path, walls, pools, slice=2)


@pytest.mark.parametrize("order", [1, -1])
def test_contours_may_count_the_slices_from_either_end(tmp_path, order):
    series, walls = (
        np.stack([np.roll(a, 3 * z, axis=0) for z in (-1, 0, 1)], axis=2) for a in (SERIES, WALL)
    )
    contours = write_contours(tmp_path / "a.con", walls[..., ::order])
    studies = load_perfusion_slices(write_dicom(tmp_path, series, TIMES), contours, contours)
    assert np.array_equal(np.dstack([study.wall for study in studies]), walls)
    assert ("opposite slice order" in studies[0].preparation[0]) == (order < 0)


def test_an_input_function_from_a_table(tmp_path):
    curve = SERIES[POOL].mean(axis=0)
    rows = "".join(f"{value};{1000 * time}\n" for time, value in zip(TIMES, curve, strict=True))
    (tmp_path / "aif.csv").write_text("AIF;Time (ms)\n" + rows.replace(".", ","))
    assert_same_curves(load(pool=None, aif=tmp_path / "aif.csv"), load())
    assert_same_curves(load(pool=None, aif=curve), load())
    assert "not in the same unit" in load(pool=None, aif=curve / 1000).relative_because
    assert "cavity enhances 2 times" in load(pool=None, aif=curve / 2).relative_because
    with pytest.raises(InputError, match="same clock"):
        load(pool=None, aif=tmp_path / "aif.csv", times=TIMES + 100)


def test_overrides():
    study = load(baseline_frames=4, delay=1.5, relative=True)
    assert (study.baseline_frames, study.delay) == (4, 1.5)
    assert study.relative_because


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wall": 0 * WALL}, "mask is empty"),
        ({"wall": WALL[1:]}, "shapes differ"),
        ({"pool": POOL[1:]}, "shapes differ"),
        ({"wall": POOL, "pool": WALL}, "swapped"),
        ({"pool": WALL}, "mostly in the myocardium"),
        ({"pool": SERIES[..., 7] > 0.7 * SERIES[..., 7].max()}, "right ventricle"),
        ({"series": SERIES[..., ::-1]}, "backwards"),
        ({"series": SERIES[..., :12], "times": TIMES[:12]}, "ends before the bolus has passed"),
        ({"wall": POOL, "pool": None, "aif": SERIES[POOL].mean(axis=0)}, "holds blood"),
        ({"wall": binary_fill_holes(WALL), "pool": None, "aif": SERIES[POOL].mean(axis=0)}, "holds blood"),
        ({"series": np.random.default_rng(0).normal(100, 5, SERIES.shape)}, "no bolus"),
        ({"series": np.ones(SERIES.shape)}, "no bolus"),
        ({"series": SERIES[..., :1] * WALL[..., None] + SERIES * ~WALL[..., None]}, "no bolus in the wall"),
        ({"series": SERIES[..., :5], "times": TIMES[:5]}, "has 5 frame"),
        ({"series": SERIES[..., 10:], "times": TIMES[10:]}, "already arriving"),
        ({"times": TIMES[::-1]}, "must increase"),
        ({"times": TIMES[1:]}, "35 times"),
        ({"times": None}, "times are unknown"),
        ({"mask_frame": 36}, "frames 0 to 35"),
        ({"baseline_frames": 40}, "must be from 1"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        load(**changes)


def test_a_header_that_holds_the_repetition_time_is_not_believed(tmp_path):
    with pytest.raises(InputError, match="--times"):
        load(write_nifti(tmp_path / "a.nii", SERIES[:, :, None], interval=0.15), times=None)
    study = load(write_nifti(tmp_path / "b.nii", SERIES[:, :, None], interval=1.25), times=None)
    assert study.times[-1] == 35 * 1.25
    assert "--times" in study.relative_because


def test_an_input_function_with_a_row_per_frame_times_the_frames(tmp_path):
    np.savetxt(tmp_path / "aif.csv", np.c_[TIMES, SERIES[POOL].mean(axis=0)], delimiter=",")
    series = write_nifti(tmp_path / "a.nii", SERIES[:, :, None], interval=1.0)
    assert_same_curves(load(series, pool=None, aif=tmp_path / "aif.csv", times=None), load())


def test_flow_is_absolute_only_with_evidence_of_a_linear_signal():
    assert "--linear" in load(linear=False).relative_because
    enhancement = SERIES - SERIES[..., :5].mean(axis=2, keepdims=True)
    assert "--linear" in load(enhancement, linear=False).relative_because
    assert load(4 * enhancement / enhancement.max(), linear=False).relative_because is None


def test_a_bolus_that_has_just_begun_gives_relative_flow():
    start = load().baseline_frames
    study = load(SERIES[..., start:], times=TIMES[start:])
    assert study.baseline_frames == 1
    assert "already arriving" in study.relative_because


def test_a_slice_that_cannot_be_analysed_is_left_out_and_lends_nothing(tmp_path):
    late = np.concatenate([SERIES[..., :6]] * 4 + [SERIES[..., :12]], axis=2)
    series = write_nifti(tmp_path / "Zzyzx.nii", np.stack([SERIES, late, SERIES], axis=2))
    small = POOL & (POOL.cumsum().reshape(POOL.shape) > 20)
    masks = np.dstack([WALL] * 3), np.dstack([small, POOL, 0 * POOL])
    first, last = load_perfusion_slices(series, *masks, times=TIMES)
    assert first.left_out == last.left_out == {1: "the scan ends before the bolus has passed its peak"}
    assert "that of slice 0" in last.preparation[-1]
    with pytest.raises(InputError, match=r"slice 1.*ends before"):
        load_perfusion(series, *masks, times=TIMES, slice=1)


def test_the_pixel_size_is_given_or_stated_or_estimated(tmp_path):
    assert load(spacing_mm=2).spacing_mm == (2, 2)
    assert load(write_nifti(tmp_path / "a.nii", SERIES[:, :, None])).spacing_mm == pytest.approx((1.4, 1.6))
    study = load(write_nifti(tmp_path / "b.nii", SERIES[:, :, None], np.diag([1, 1, 8, 1])))
    assert "estimated" in study.preparation[-1]
    doubled = load(*(image.repeat(2, 0).repeat(2, 1) for image in (SERIES, WALL, POOL)))
    assert doubled.spacing_mm[0] == pytest.approx(study.spacing_mm[0] / 2, rel=0.01)
    assert np.array_equal(doubled.frames[tuple((doubled.pixels - doubled.corner).T)], doubled.signal)


@pytest.mark.skipif(not CASES.exists(), reason="needs the reference cases")
def test_real_scans():
    case = CASES / "real-dicom"
    study = load_perfusion(case / "dicom", f"{case}/masks.mat:MyoMask", f"{case}/masks.mat:SXmask")
    assert "saturated" in study.relative_because
    np.testing.assert_allclose(np.diff(study.times), 0.6975, atol=0.002)
    case = CASES / "real-patient-2"
    files = [case / f"{name}.nii.gz" for name in ("series", "myocardium", "blood_pool")]
    for study in load_perfusion_slices(*files, times=case / "times.csv", correct_motion=False):
        assert (list(study.left_out), "--linear" in study.relative_because) == ([1], True)
    case = CASES / "real-stress"
    study = load_perfusion(case / "series.nii.gz", case / "myocardium.nii.gz", aif=case / "aif.csv")
    assert (study.relative_because, study.gain, study.shifts) == (None, None, None)
    for series, aif in (
        ("data_stress.hdr", "aif_stress.hdr"),
        ("perf_data_stress.mat:data", "perf_data_stress.mat:aif"),
    ):
        published = case / "as-published"
        other = load_perfusion(
            published / series, case / "myocardium.nii.gz", aif=published / aif, times=0.5, axes="xyt"
        )
        np.testing.assert_allclose(other.signal, study.signal, atol=1e-5)
        np.testing.assert_allclose(other.aif, study.aif, atol=1e-4)
