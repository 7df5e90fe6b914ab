import numpy as np
import pytest
from scipy import ndimage

from cardiobayes.imaging import load_perfusion
from cardiobayes.imaging.perfusion.motion import find_motion, noise_ratios
from cardiobayes.imaging.perfusion.shifts import align
from cardiobayes.models import simulate_perfusion, simulate_scanner


def breathing(times, rng, size):
    return size * np.sin(2 * np.pi * times / rng.uniform(3, 6) + rng.uniform(0, 6))[:, None] * [0.5, 1]


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_still_series_is_not_touched(seed):
    rng = np.random.default_rng(seed)
    phantom = simulate_perfusion(
        seed,
        pixels=rng.integers(200, 700),
        contrast_to_noise=rng.choice([4, 10, 60]),
        shading=rng.choice([1, 2.5]),
        noise_correlation=rng.choice([0, 0.7]),
        delay_variation=1,
        bad_frame=25,
    )
    study = phantom.study(correct_shading=False)
    assert study.shifts is None
    assert np.array_equal(study.signal, phantom.series[phantom.myocardium])


@pytest.mark.parametrize(("seed", "mask_frame"), [(110, 20), (111, None), (112, 0), (113, 50)])
def test_whole_pixel_motion_is_undone_exactly(seed, mask_frame):
    phantom = simulate_perfusion(seed, pixels=600)
    shifts = np.round(breathing(phantom.times, np.random.default_rng(seed), 3.5)).astype(int)
    shifts -= shifts[30 if mask_frame is None else mask_frame]
    moved = np.dstack([np.roll(phantom.series[..., t], shift, (0, 1)) for t, shift in enumerate(shifts)])
    study = load_perfusion(
        moved, phantom.myocardium, phantom.blood_pool, times=phantom.times, mask_frame=mask_frame
    )
    assert np.array_equal(study.shifts, shifts)
    assert np.array_equal(study.signal, phantom.series[phantom.myocardium])


@pytest.mark.parametrize("seed", range(120, 122))
def test_fractions_of_a_pixel_are_found_through_the_contrasts_arrival(seed):
    rng = np.random.default_rng(seed)
    phantom = simulate_perfusion(seed, pixels=600, contrast_to_noise=1e4)
    shifts = breathing(phantom.times, rng, 3)
    shifts -= shifts[20]
    sharp = ndimage.gaussian_filter(phantom.series, (0.6, 0.6, 0))
    moved = np.dstack([ndimage.shift(sharp[..., t], shift, mode="nearest") for t, shift in enumerate(shifts)])
    moved += rng.normal(0, 15, moved.shape)
    study = load_perfusion(moved, phantom.myocardium, phantom.blood_pool, times=phantom.times, mask_frame=20)
    assert np.sqrt(np.mean((study.shifts - shifts) ** 2)) < 0.15


def test_a_slow_drift_is_followed():
    phantom = simulate_perfusion(130, pixels=600, edge_blur=1)
    shifts = np.outer(np.linspace(0, 1, len(phantom.times)) - 20 / 54, [1.5, 4])
    moved = align(ndimage.gaussian_filter(phantom.series, (0.6, 0.6, 0)), -shifts)
    study = load_perfusion(moved, phantom.myocardium, phantom.blood_pool, times=phantom.times, mask_frame=20)
    assert np.abs(study.shifts - shifts).max() < 0.35


@pytest.mark.parametrize("seed", [140, 141])
def test_a_heart_that_turns_and_stretches_is_followed(seed):
    phantom = simulate_scanner(seed, pixels=350, frames=40, breathing=5)
    heart, pixels = ndimage.binary_fill_holes(phantom.wall), np.argwhere(phantom.wall)
    motion = find_motion(phantom.series, phantom.wall, heart, 0)

    def error(places):
        origins = [phantom.breathing.origin(at @ [1, 1j], frame) for frame, at in enumerate(places)]
        return np.sqrt(np.mean(np.abs(origins - pixels @ [1, 1j]) ** 2))

    assert error(motion.follow(pixels)) < min(0.3, error(pixels + motion.shifts[:, None]) / 2)
    noise = np.random.default_rng(0).standard_normal(phantom.series.shape)
    assert motion.undo(noise)[heart].std() == pytest.approx(1, abs=0.03)


def test_only_frames_that_left_the_plane_weigh_less():
    here, there = (
        simulate_scanner(150, pixels=p, cavity=c, frames=40, breathing=0)
        for p, c in [(300, 0.6), (203, 0.753)]
    )
    series = here.series.copy()
    series[..., [17, 18, 30]] = there.series[..., [17, 18, 30]]
    assert np.array_equal(np.flatnonzero(noise_ratios(series[here.wall]) > 1), [17, 18, 30])


def test_resampling_keeps_noise_white_and_as_strong():
    noise = np.random.default_rng(0).standard_normal((64, 64, 20))
    moved = align(noise, np.full((20, 2), 0.5))[2:-2, 2:-2]
    assert moved.std() == pytest.approx(1, abs=0.02)  # linear interpolation would give 0.5
    assert abs(np.mean(moved[1:] * moved[:-1])) < 0.03
