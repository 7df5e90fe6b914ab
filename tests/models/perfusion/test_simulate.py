import numpy as np
import pytest

from cardiobayes.models import Lesion, simulate_perfusion, simulate_scanner
from cardiobayes.models.perfusion.kinetics import PER_SECOND
from cardiobayes.models.perfusion.simulation.tissue import FAMILIES, FINE_STEP, responses

SMALL = {"pixels": 250, "frames": 24}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_response_starts_at_the_flow_and_never_rises(family):
    flow, lags = np.array([0.8, 3.0]), np.arange(0, 40, FINE_STEP)
    response = responses(family, lags, flow, np.ones(2), np.zeros(2), np.random.default_rng(0))
    np.testing.assert_allclose(response[:, 0], PER_SECOND * flow)
    assert np.diff(response).max() < 1e-12


def test_partial_k_space_darkens_the_inner_edge_and_correlates_the_noise():
    def scan(noise):
        return simulate_perfusion(1, lesions=(), variation=0, k_space=0.6, contrast_to_noise=noise, **SMALL)

    clean, noisy = scan(1e6), scan(20)
    peak = clean.series[clean.blood_pool].mean(axis=0).argmax()
    at_peak = clean.series[clean.myocardium, peak]
    assert at_peak.min() < 0.85 * np.median(at_peak)
    noise, pairs = noisy.series - clean.series, clean.myocardium[:-1] & clean.myocardium[1:]
    correlation = np.corrcoef(noise[:-1][pairs].ravel(), noise[1:][pairs].ravel())[0, 1]
    assert correlation == pytest.approx(np.sinc(0.6), abs=0.06)


def test_a_graded_lesion_fades_to_its_deficit():
    deficit = simulate_perfusion(1, lesions=[Lesion(width=90, deficit=0.4, fade=25)], **SMALL).deficit
    assert deficit.max() == pytest.approx(0.4) and ((deficit > 0.05) & (deficit < 0.35)).sum() > 10


def test_the_sequence_undoes_the_saturation():
    def ratio(**options):
        study = simulate_perfusion(2, chest=True, contrast_to_noise=1e5, **SMALL, **options).study()
        return np.ptp(study.signal.mean(axis=0)) / study.aif.max()

    assert ratio(saturation_time=100) == pytest.approx(ratio(), rel=0.01)


def test_breathing_moves_the_heart_and_leaves_the_chest():
    phantom = simulate_scanner(3, breathing=3, **SMALL)
    points = np.array([complex(*np.argwhere(phantom.wall).mean(axis=0)), 0])
    heart, corner = np.max([abs(phantom.breathing.origin(points, t) - points) for t in range(24)], axis=0)
    assert heart > 2.5 and corner < 0.1
