"""A run's draws as one netCDF file: a lone slice as it is, and several as `slice_0`, `slice_1` and so on."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr
from xarray.backends import H5NetCDFStore

from ..imaging.errors import reading

COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}
LEAST_COMPRESSED = 50_000  # bytes; a smaller array's index would cost what was saved


def load_slices(path: Path) -> list[xr.DataTree]:
    """The trees that `save_slices` wrote, in the order of their slices."""
    with reading(path, "a saved posterior"):
        tree = xr.load_datatree(path, engine="h5netcdf")
        if not any(name.startswith("slice_") for name in tree.children):
            return [tree]
        names = sorted(tree.children, key=lambda name: int(name.removeprefix("slice_")))
        return [tree.children[name].copy() for name in names]


def save_slices(path: Path, slices: Mapping[int, xr.DataTree]) -> None:
    import h5netcdf

    # `DataTree.to_netcdf` writes the same file, but imports all of Dask to choose a lock.
    with h5netcdf.File(path, "w") as file:
        for index, tree in slices.items():
            home = file.create_group(f"slice_{index}") if len(slices) > 1 else file
            for name, node in tree.subtree_with_keys:
                group = home if node is tree else home.create_group(name)
                data = node.to_dataset(inherit=False)
                large = (name for name, values in data.items() if values.nbytes > LEAST_COMPRESSED)
                data.dump_to_store(H5NetCDFStore(group), encoding={name: dict(COMPRESSION) for name in large})
