import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes

from cardiobayes.imaging import InputError, load_perfusion

from ..writers import small_scan

SERIES, TIMES, WALL, POOL = small_scan()


def load(series):
    return load_perfusion(series, WALL, POOL, times=TIMES, linear=True)


CLEAN = load(SERIES)
UPSLOPE = CLEAN.baseline_frames + 1


@pytest.mark.parametrize(
    ("frames", "value"),
    [
        (np.s_[:], 0),
        (np.s_[:], 200),
        (np.s_[:], 65535),
        (np.s_[7:8], np.nan),
        (np.s_[20:21], 65535),
        (np.s_[14:], 0),
        (np.s_[14:19], 0),
    ],
)
def test_corrupt_pixels_are_left_out_and_the_rest_are_untouched(frames, value):
    series = SERIES.astype(float)
    series[(*np.argwhere(WALL)[:12].T, frames)] = value
    series[(*np.argwhere(POOL)[40], frames)] = value
    study = load(series)
    assert np.array_equal(study.pixels, CLEAN.pixels[12:])
    assert np.array_equal(study.signal, CLEAN.signal[12:])
    np.testing.assert_allclose(study.aif, CLEAN.aif, atol=1e-3 * CLEAN.aif.max())
    assert "12 pixel(s) of the wall" in study.preparation[0]
    assert study.relative_because is None


def test_the_blood_in_a_tiny_cavity_is_not_hot():
    series, times, wall, _ = small_scan(cavity=0.25, flow=0.8)
    assert load_perfusion(series, wall, binary_fill_holes(wall) & ~wall, times=times).blood_pool.any()


def test_breathing_does_not_spread_a_hot_pixel():
    series, times, wall, pool = small_scan(1, breathing=2)
    series[tuple(np.argwhere(wall)[100])] = 65535
    study = load_perfusion(series, wall, pool, times=times)
    assert (len(study.pixels), study.signal.max() < 1500) == (wall.sum() - 1, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_image_of_a_dead_lesion_keeps_every_pixel(seed):
    from cardiobayes.models import Lesion

    series, times, wall, pool = small_scan(seed, lesions=[Lesion(deficit=0.95)], contrast_to_noise=20)
    assert len(load_perfusion(series // 8, wall, pool, times=times).pixels) == wall.sum()


@pytest.mark.parametrize(
    ("frame", "fault"), [(30, "repeat"), (UPSLOPE, "repeat"), (30, "blank"), (0, "blank")]
)
def test_blank_and_repeated_frames_are_left_out(frame, fault):
    series = SERIES.copy()
    series[..., frame] = series[..., frame - 1] * (fault == "repeat")
    study = load(series)
    assert np.array_equal(study.times, np.delete(TIMES, frame))
    assert np.array_equal(study.signal, np.delete(CLEAN.signal, frame, axis=1))
    assert bool(study.relative_because) == (frame == UPSLOPE)


@pytest.mark.parametrize("peak", [265, 300, 400])
def test_a_peak_past_the_integers_range_is_noticed(peak):
    whole = np.round(SERIES / SERIES[POOL].mean(axis=0).max() * peak).astype(int)
    for wrapped in (whole.astype(np.uint8), whole // 2 * 2 % 256 * 1.0, (whole // 2).astype(np.int8)):
        with pytest.raises(InputError, match="wrapped around in 8 bits"):
            load(wrapped)
    if peak > 265:
        assert "cut off" in load(whole.clip(max=255)).relative_because
    assert load(whole * 255 // whole.max()).relative_because is None
