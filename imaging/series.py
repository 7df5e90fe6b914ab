"""A series in any format, as one `Scan` per slice."""

import numpy as np

from .errors import InputError
from .formats.arrays import READERS, Stored, read_array, suffix_of
from .formats.axes import arrange_series
from .formats.qmass import Contours
from .formats.sources import Source, is_path, split_source
from .geometry import Geometry, slice_affine
from .masks import has_position
from .orientation import may_be_mirrored, mirror_error
from .scan import Scan


def read_series(
    series: Source, *, axes: str | None = None, mask: Stored | Contours | None = None, cine: bool = False
) -> list[Scan]:
    """Read every slice of a series.

    `axes` names a bare array's axes in stored order, such as "tyx"; otherwise the shape of `mask` settles
    them. `cine` says that the frames span one heartbeat, which decides the DICOM clock.
    """
    if is_path(series):
        path, choices = split_source(series)
        if path.is_dir() or suffix_of(path) not in READERS:
            from .formats.dicom import read_dicom

            return read_dicom(path, choices, cine)
    stored = read_array(series, "the series")
    if stored.choices:
        raise InputError(f"{stored.name}: this file has no part {stored.choices[0]!r} to choose")
    values = arrange_series(stored, axes, mask if isinstance(mask, Stored) else None)
    count, frames = values.shape[2:]
    times = None if stored.frame_interval is None else np.arange(frames) * stored.frame_interval
    clock = stored.frame_times
    clocked = clock is not None and len(clock) == frames
    if clock is not None and clocked:
        if (np.diff(clock) < 0).any():
            values = values[..., np.argsort(clock)]
        times = np.sort(clock)
    # Once the axes are reordered by hand, the header no longer describes them.
    placed = stored if axes is None or axes.startswith("xy") else Stored(stored.values, stored.plane)
    if placed.affine is None and isinstance(mask, Stored) and has_position(mask):
        placed = mask  # it has the series' shape, or will be refused
    affine, pixel_size = placed.affine, placed.pixel_size
    scans = [
        Scan(
            frames=values[:, :, index],
            source=stored.name,
            times=times,
            clocked=clocked,
            rows_reversed=stored.rows_reversed,
            geometry=Geometry(
                None if affine is None else slice_affine(affine, index),
                pixel_size,
                index,
                count,
                placed.thickness,
            ),
        )
        for index in range(count)
    ]
    # Tags hide the wall's edges, so a cine cannot show which way round a mask lies.
    if cine and mask is not None and may_be_mirrored(mask, scans[0]):
        raise mirror_error(mask, scans[0])
    return scans
