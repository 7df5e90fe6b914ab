import multiprocessing

import numpy as np
import pytest
import xarray as xr

from cardiobayes.workflows import cores, netcdf


@pytest.fixture(params=["in turn", "forked"], autouse=True)
def either_way(request, monkeypatch):
    if request.param == "forked" and "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    monkeypatch.setattr(cores, "_usable", lambda _: 2 if request.param == "forked" else 1)


def tree(seed):
    draws = np.random.default_rng(seed).random((2, 3))
    variables = {"flow": (("draw", "segment"), draws), "low": (("draw", "segment"), draws < 0.5)}
    posterior = xr.Dataset(variables, {"segment": ["a", "b", "c"]}, {"unit": "mL/min/g"})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"slice": seed}), "posterior": posterior})


@pytest.mark.parametrize("indices", [[4], [2, 10, 0]])
def test_slices_come_back_whole_and_in_order(tmp_path, indices):
    with netcdf.saving_slices(tmp_path / "draws.nc", {index: tree(index) for index in indices}, None):
        pass
    for index, loaded in zip(sorted(indices), netcdf.load_slices(tmp_path / "draws.nc"), strict=True):
        loaded.name = None
        xr.testing.assert_identical(loaded, tree(index))


def test_a_failed_write_is_raised_once(tmp_path, capfd):
    with pytest.raises(OSError), netcdf.saving_slices(tmp_path / "no" / "draws.nc", {0: tree(0)}, None):
        pass
    assert not capfd.readouterr().err


def test_an_interrupt_leaves_no_process_behind(tmp_path):
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt), netcdf.saving_slices(tmp_path / "draws.nc", {0: tree(0)}, None):
        raise KeyboardInterrupt
    assert set(multiprocessing.active_children()) <= before
