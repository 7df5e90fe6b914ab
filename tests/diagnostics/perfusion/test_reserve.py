import numpy as np
import pytest
import xarray as xr
from scipy import stats

from cardiobayes.diagnostics.perfusion.reserve import divide, flow_reserve, pair_draws, territory_draws
from cardiobayes.imaging import InputError
from cardiobayes.imaging.segments import AHA_NAMES


def draws_of(flows, spread, level="mid", unit="mL/min/g", seed=0, count=3000):
    """One slice's segments, which share a log-normal error in their level."""
    names = [name for name in AHA_NAMES if name.startswith(level)]
    flows = np.broadcast_to(flows, len(names))
    error = np.exp(spread * np.random.default_rng(seed).standard_normal((2, count, 1, 1)))
    values = error * np.r_[flows, flows.mean()][:, None] * np.ones(3)
    coords = {"segment": [*names, "whole wall"], "layer": ["whole", "inner", "outer"]}
    coords["pixels"] = ("segment", "layer"), np.full((len(names) + 1, 3), 10)
    mbf = ("chain", "draw", "segment", "layer"), values, {"unit": unit}
    return xr.Dataset({"mbf": mbf}, coords, {"flow": "mbf", "slice": 0})


@pytest.mark.parametrize(("spread", "own"), [(0.2, 0.08), (0.03, 0.03)])
def test_only_each_scans_own_error_remains_in_the_reserve(spread, own):
    reserve = flow_reserve(draws_of(3.0, spread), draws_of(1.2, spread, count=2000), own_error=0.08)[
        "reserve"
    ]
    exact = stats.lognorm(own * np.sqrt(2), scale=2.5).interval(0.9)
    np.testing.assert_allclose(np.quantile(reserve[:, 0, 0], [0.05, 0.95]), exact, rtol=0.015)


def test_a_territorys_level_is_no_surer_for_spanning_three_slices():
    flows = {"basal": [1, 1, 2, 2, 3, 3], "mid": [1, 1, 2, 2, 3, 3], "apical": [1, 1, 2, 3]}
    scan = [draws_of(values, 0.2, level, seed=k) for k, (level, values) in enumerate(flows.items())]
    territories = territory_draws(pair_draws(scan, scan)[0])["mbf"].sel(layer="whole")
    assert list(territories["segment"].values) == ["LAD", "RCA", "LCx", "whole heart"]
    np.testing.assert_allclose(territories.median("sample"), [1, 2, 3, 31 / 16], rtol=0.01)
    np.testing.assert_allclose(np.log(territories).std("sample"), 0.2, rtol=0.03)


def test_relative_flow_has_only_a_relative_reserve():
    stress, rest = draws_of([1, 2, 2, 2, 2, 3], 0.2), draws_of(1.0, 0.1, unit="relative")
    with pytest.raises(InputError, match="rest scan has no absolute flow"):
        flow_reserve(stress, rest)
    (above,), (below,) = pair_draws([stress], [rest])
    assert np.allclose(divide(above, below)["relative_reserve"][..., 0], [0.5, 1, 1, 1, 1, 1.5, 1])
