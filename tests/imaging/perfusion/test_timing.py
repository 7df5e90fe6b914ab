import json

import numpy as np
import pytest

from cardiobayes.imaging import InputError, load_perfusion

from ..writers import short_axis_affine, small_scan, write_dicom, write_nifti

SERIES, TIMES, WALL, POOL = small_scan()
VOLUME = SERIES[:, :, None]
WIDTH, HEIGHT = (size // 2 for size in WALL.shape)
COARSE = VOLUME[: 2 * WIDTH, : 2 * HEIGHT].reshape(WIDTH, 2, HEIGHT, 2, 1, -1).mean(axis=(1, 3))
HALVED = short_axis_affine() @ np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]])


def load(series, **options):
    return load_perfusion(series, WALL, POOL, linear=True, correct_motion=False, **options)


CLEAN = load(SERIES, times=TIMES)


def anonymised(description="perf", **counters):
    def edit(data, z, t):
        data.AcquisitionTime, data.TriggerTime, data.SeriesDescription = "", None, description
        data.update({keyword: count(t) for keyword, count in counters.items()})

    return edit


@pytest.mark.parametrize("order", [1, -1])
def test_a_sidecars_times_replace_the_step_and_order_the_frames(tmp_path, order):
    series = write_nifti(tmp_path / "a.nii.gz", VOLUME[..., ::order], interval=1.0)
    (tmp_path / "a.json").write_text(json.dumps({"FrameTimesStart": TIMES[::order].tolist()}))
    study = load(series)
    assert np.array_equal(study.times, TIMES) and np.array_equal(study.signal, CLEAN.signal)
    assert study.relative_because is None


@pytest.mark.parametrize("heading", ["frame_number", "Image", "Time point", "InstanceNumber"])
def test_a_column_that_counts_frames_is_no_clock(tmp_path, heading):
    (tmp_path / "t.csv").write_text("\n".join([heading, *map(str, range(36))]))
    with pytest.raises(InputError, match="counts frames"):
        load(SERIES, times=tmp_path / "t.csv")


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "InstanceNumber", "ContentTime"])
def test_blank_clocks_need_only_a_table(tmp_path, keyword):
    write_dicom(tmp_path, VOLUME, TIMES, edit=anonymised(**{keyword: lambda t: f"1000{t:02d}"}))
    study = load(tmp_path, times=TIMES)
    assert np.array_equal(study.signal, CLEAN.signal) and study.relative_because is None
    if keyword == "ContentTime":
        assert "--times" in load(tmp_path).relative_because
    else:
        with pytest.raises(InputError, match="--times"):
            load(tmp_path)


def test_frames_in_the_order_of_their_names_are_refused():
    with pytest.raises(InputError, match="out of order"):
        load(SERIES[..., sorted(range(36), key=str)], times=TIMES)


def test_time_on_the_third_axis_names_the_fix(tmp_path):
    series = write_nifti(tmp_path / "a.nii", SERIES[..., None])
    with pytest.raises(InputError, match="--axes xytz"):
        load(series, times=TIMES)
    assert np.array_equal(load(series, times=TIMES, axes="xytz").signal, CLEAN.signal)


def write_dual(folder, number, words, frames=36, power=1):
    ranked = {"AcquisitionNumber": lambda t: t}
    blood = (COARSE[..., :frames] / COARSE.max()) ** power * 1000
    write_dicom(folder, blood, TIMES, affine=HALVED, number=number, edit=anonymised(f"{words} AIF", **ranked))
    write_dicom(folder, VOLUME, TIMES, number=number + 1, edit=anonymised(words, **ranked))


def test_without_clocks_an_input_function_is_paired_only_where_that_is_sure(tmp_path):
    def assert_own(source):
        np.testing.assert_allclose(load(source, times=TIMES).aif, CLEAN.aif, atol=0.03 * CLEAN.aif.max())

    write_dual(tmp_path / "short", 5, "perf", frames=31)
    with pytest.raises(InputError, match="no clock pairs them"):
        load(tmp_path / "short", times=TIMES)
    for folder, words in (("named", ("rest", "stress")), ("alike", ("perf", "perf"))):
        write_dual(tmp_path / folder, 5, words[0], power=2)
        write_dual(tmp_path / folder, 8, words[1])
    assert_own(f"{tmp_path}/named:9")
    with pytest.raises(InputError, match="FOLDER:9,NUMBER"):
        load(f"{tmp_path}/alike:9", times=TIMES)
    assert_own(f"{tmp_path}/alike:9,8")
