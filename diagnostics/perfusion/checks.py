"""Plots that hold a model against its data: predicted curves, residuals and LOO-PIT."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from ...inference.interval import INTERVAL
from ..figures import axes_grid, one_axes
from .maps import plot_map
from .plots import CHAIN_COLOURS
from .predictive import loo_pit, posterior_predictive
from .scores import typical_pixels


def plot_predictive(
    trace: xr.DataTree,
    pixels: Mapping[str, int] | None = None,
    axes: Any = None,
    *,
    draws: int = 100,
    model: pm.Model | None = None,
) -> Figure:
    """The measured curves of titled `pixels`, in the band that holds 90% of their replicates."""
    groups = posterior_predictive(trace, draws, model=model, random_seed=0)
    bands = np.quantile(np.asarray(groups["posterior_predictive/signal"])[0], [0.5, *INTERVAL], axis=0)
    curves, pixels = trace["curves"].to_dataset(), pixels or typical_pixels(trace)
    figure, axes = axes_grid(axes, 1, len(pixels), 2.4 * len(pixels), 2.6)
    for ax, (title, pixel) in zip(axes[0], pixels.items(), strict=True):
        ax.fill_between(
            curves["time"], *bands[1:, pixel], color=CHAIN_COLOURS[0], alpha=0.25, label="90% band"
        )
        ax.plot(curves["time"], bands[0, pixel], color=CHAIN_COLOURS[0], lw=1)
        ax.plot(curves["time"], curves["signal"][pixel], ".", color="0.2", ms=3, label="measured")
        ax.set(title=title, xlabel="Time (s)")
    axes[0, 0].set_ylabel("Signal (scan units)")
    axes[0, -1].legend(fontsize=8)
    return figure


def plot_residuals(trace: xr.DataTree, axes: Any = None) -> Figure:
    """Measured less fitted signal: its size in each pixel, its mean while the wall brightens, and its mean in time.

    A patch of one colour in the middle map is enhancement that the model has missed.
    """
    curves = trace["curves"].to_dataset()
    residuals, wall = (curves["signal"] - curves["fitted"]).values, curves["fitted"].values.mean(axis=0)
    rise = (wall - wall[0]) / np.ptp(wall)
    top = int(np.argmax(rise >= 0.9))
    early = residuals[:, np.argmax(rise > 0.1) : top + 1].mean(axis=1)
    figure, axes = axes_grid(axes, 1, 3, 10, 2.8)
    size, limit = np.sqrt(np.mean(residuals**2, axis=1)), abs(early).max()
    plot_map(trace, size, axes[0, 0], label="Scan units").set_title("Root mean square")
    style = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit}
    plot_map(trace, early, axes[0, 1], label="Scan units", **style).set_title("Mean on the upslope")
    axes[0, 2].axhline(0, color="0.6", lw=0.8)
    axes[0, 2].plot(curves["time"], residuals.mean(axis=0), ".-", color=CHAIN_COLOURS[0], lw=0.8)
    axes[0, 2].set(title="Mean over the wall", xlabel="Time (s)", ylabel="Scan units")
    return figure


def plot_loo_pit(trace: xr.DataTree, ax: Axes | None = None, *, model: pm.Model | None = None) -> Axes:
    """A histogram of `loo_pit`. A U means predictions that are too sure, a hump too wide, and a slope a bias."""
    return plot_uniform(loo_pit(trace, model=model, random_seed=0), one_axes(ax, 4.2, 2.8), "LOO-PIT")


def plot_uniform(values: np.ndarray, ax: Axes, label: str) -> Axes:
    """Values that should be uniform, with the band in which all bars would then lie 95% of the time."""
    bins = int(np.clip(len(values) // 10, 4, 20))
    ax.axhspan(*stats.binom.interval(1 - 0.05 / bins, len(values), 1 / bins), color="0.88")
    ax.stairs(*np.histogram(values, bins, (0, 1)), color=CHAIN_COLOURS[0], lw=1.5)
    ax.set(xlabel=label, ylabel="Count", xlim=(0, 1))
    return ax
