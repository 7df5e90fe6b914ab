import numpy as np
import pytest

from cardiobayes.imaging import InputError, SaturationRecovery, load_perfusion
from cardiobayes.imaging.perfusion.saturation import saturation_in_shape
from cardiobayes.models import simulate_perfusion

from ..boluses import FINE, bolus
from ..writers import saturate, small_scan

SEQUENCE = SaturationRecovery(110, flip_angle=12, repetition_time=2.5, pulses_to_centre=30)


def test_the_signal_equation_matches_the_pulses_one_by_one():
    for rate in (0.6, 5, 30):
        magnetisation = 1 - np.exp(-0.035 * rate)
        for _ in range(30):
            magnetisation = 1 + (magnetisation * np.cos(np.radians(12)) - 1) * np.exp(-0.0025 * rate)
        assert SEQUENCE.signal(rate) == pytest.approx(magnetisation)


def test_linear_boluses_are_never_called_saturated_and_strongly_saturated_ones_are():
    caught, rng = 0, np.random.default_rng(7)
    for _ in range(200):
        times, fine = bolus(rng)
        curve = np.interp(times, FINE, fine) + rng.normal(0, 0.003, len(times))
        assert saturation_in_shape(times, curve) is None
        caught += saturation_in_shape(times, 1 - np.exp(-4 * curve)) is not None
        cut = np.argmax(curve) + 3  # a scan that stops early ends high, but is linear
        assert saturation_in_shape(times[:cut], curve[:cut]) is None
    assert caught >= 190


@pytest.mark.parametrize("fault", [{"bad_frame": 18}, {"bad_frame": 24}, {"breathing": 2.0}], ids=str)
def test_a_fault_of_the_scan_is_not_taken_for_saturation(fault):
    for seed in range(8):
        assert (
            simulate_perfusion(seed, pixels=150, edge_blood=0.3, **fault).study(linear=True).relative_because
            is None
        )


def test_conversion_restores_the_ratio_of_wall_to_blood():
    phantom = simulate_perfusion(2, pixels=300, contrast_to_noise=1e4)
    masks = phantom.myocardium, phantom.blood_pool

    def ratio(study):
        return np.ptp(study.signal.mean(axis=0)) / study.aif.max()

    def load(peak_rate, **options):
        return load_perfusion(saturate(phantom, SEQUENCE, peak_rate), *masks, times=phantom.times, **options)

    assert ratio(load(16)) > 1.5 * ratio(phantom.study())
    converted = load(16, sequence=SEQUENCE)
    assert converted.relative_because is None
    assert ratio(converted) == pytest.approx(ratio(phantom.study()), rel=0.03)
    assert "saturated" in load(45, linear=True).relative_because
    assert "ceiling" in load(90, sequence=SEQUENCE).relative_because


def test_conversion_refuses_what_it_cannot_use():
    series, times, wall, pool = small_scan()
    with pytest.raises(InputError, match="concentrations already"):
        load_perfusion(series - series[..., :1] * 1.0, wall, pool, times=times, sequence=SEQUENCE)
    with pytest.raises(InputError, match="milliseconds"):
        SaturationRecovery(0.11)
    with pytest.raises(InputError, match="needs all of"):
        SaturationRecovery(110, flip_angle=12)
