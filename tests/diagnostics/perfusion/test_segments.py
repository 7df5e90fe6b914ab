import numpy as np
import pytest
import xarray as xr
from scipy import stats

from cardiobayes.diagnostics.perfusion.segments import segment_draws, segment_table
from cardiobayes.imaging import PerfusionStudy

X, Y = np.indices((41, 41)) - 20
WALL = (np.hypot(X, Y) > 8) & (np.hypot(X, Y) < 16)
STUDY = PerfusionStudy(*[np.empty(0)] * 4, np.argwhere(WALL), WALL.shape, 1)


def draws_of(flow, shared_sd=0.1, unit="mL/min/g"):
    """All pixels share one log-normal error, as they share an input function. Every call has one seed."""
    error = np.exp(shared_sd * np.random.default_rng(0).standard_normal((2, 4000, 1)))
    values = error * np.broadcast_to(flow, WALL.shape)[WALL]
    posterior = xr.Dataset(
        {"mbf": (("chain", "draw", "pixel"), values)}, attrs={"flow": "mbf", "mbf_unit": unit}
    )
    return segment_draws(xr.DataTree.from_dict({"posterior": posterior}), STUDY)


def cell(draws, segment, layer, quantity):
    return segment_table(draws).set_index(["segment", "layer", "quantity"]).loc[segment, layer, quantity]


def test_layers_and_sectors_average_their_own_pixels():
    draws = draws_of(np.where((np.hypot(X, Y) < 12) & (Y > 0), 1.0, 2.0), shared_sd=0)
    assert cell(draws, "sector 2", "inner", "mbf")["mean"] == pytest.approx(1, abs=0.1)
    assert cell(draws, "sector 2", "outer", "mbf")["mean"] == pytest.approx(2, abs=0.1)
    assert cell(draws, "sector 5", "whole", "inner_to_outer")["mean"] == pytest.approx(1)
    assert draws["pixels"][:6, 1:].sum() == draws["pixels"][6, 0] == WALL.sum()


def test_a_shared_error_does_not_average_away():
    found = cell(draws_of(3.0), "whole wall", "whole", "mbf")
    np.testing.assert_allclose(
        [found["lower"], found["upper"]], stats.lognorm(0.1, scale=3).interval(0.9), rtol=0.01
    )
