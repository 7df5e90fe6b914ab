import numpy as np
import pytest
import xarray as xr

from cardiobayes.workflows import netcdf


def tree(seed):
    draws = np.random.default_rng(seed).random((2, 3))
    variables = {"flow": (("draw", "segment"), draws), "low": (("draw", "segment"), draws < 0.5)}
    posterior = xr.Dataset(variables, {"segment": ["a", "b", "c"]}, {"unit": "mL/min/g"})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"slice": seed}), "posterior": posterior})


@pytest.mark.parametrize("indices", [[4], [2, 10, 0]])
def test_slices_come_back_whole_and_in_order(tmp_path, indices):
    netcdf.save_slices(tmp_path / "draws.nc", {index: tree(index) for index in indices})
    for index, loaded in zip(sorted(indices), netcdf.load_slices(tmp_path / "draws.nc"), strict=True):
        loaded.name = None
        xr.testing.assert_identical(loaded, tree(index))
