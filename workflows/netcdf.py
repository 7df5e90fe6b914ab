"""A run's draws as one netCDF file: a lone slice as it is, and several as `slice_0`, `slice_1` and so on."""

import multiprocessing
import os
import sys
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from pathlib import Path

import xarray as xr
from xarray.backends import H5NetCDFStore

from ..imaging.errors import reading

COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}
LEAST_COMPRESSED = 50_000  # bytes; a smaller array's index would cost what was saved


@contextmanager
def saving_slices(path: Path, slices: Mapping[int, xr.DataTree], cores: int | None) -> Generator[None]:
    """Write each slice's tree while the block runs, if a core is free for it, and otherwise afterwards.

    The file takes about as long as the report, and both hold the interpreter's lock, so a thread would not do.
    """
    if cores == 1 or not _can_fork():
        yield
        _write(path, slices)
        return
    child = multiprocessing.get_context("fork").Process(target=_write_silently, args=(path, slices))
    child.start()
    try:
        yield
        child.join()
    finally:
        child.kill()
        child.join()
    if child.exitcode:
        _write(path, slices)  # here, so that the caller gets the error


def load_slices(path: Path) -> list[xr.DataTree]:
    """The trees that `saving_slices` wrote, in the order of their slices."""
    with reading(path, "a saved posterior"):
        tree = xr.load_datatree(path, engine="h5netcdf")
        if not any(name.startswith("slice_") for name in tree.children):
            return [tree]
        names = sorted(tree.children, key=lambda name: int(name.removeprefix("slice_")))
        return [tree.children[name].copy() for name in names]


def _can_fork() -> bool:
    """A spawned child would spend longer on imports than it saves, and a Dask worker can have no children."""
    return (
        sys.platform == "linux"
        and len(os.sched_getaffinity(0)) > 1
        and not multiprocessing.current_process().daemon
    )


def _write(path: Path, slices: Mapping[int, xr.DataTree]) -> None:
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


def _write_silently(path: Path, slices: Mapping[int, xr.DataTree]) -> None:
    try:
        _write(path, slices)
    except BaseException:
        sys.exit(1)
