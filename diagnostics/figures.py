"""Axes to draw on: the caller's, or new ones."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def one_axes(ax: Axes | None, width: float = 5.5, height: float = 3.4) -> Axes:
    return ax or axes_grid(None, 1, 1, width, height)[1][0, 0]


def axes_grid(axes: Any, rows: int, columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    if axes is None:
        import matplotlib.pyplot as plt  # a report brings its own axes, and needs no screen

        return plt.subplots(rows, columns, figsize=(width, height), layout="constrained", squeeze=False)
    grid = np.reshape(axes, (rows, columns))
    return grid.flat[0].figure, grid
