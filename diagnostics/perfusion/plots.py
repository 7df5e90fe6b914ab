"""Curves, chains, distributions and comparisons (the paper's figures 9 to 11 and 15)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from ..convergence import geweke
from ..figures import axes_grid, one_axes
from .maps import flow_label
from .scores import flow_draws, typical_pixels

CHAIN_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # Okabe and Ito


def plot_fits(trace: xr.DataTree, pixels: Mapping[str, int] | None = None, axes: Any = None) -> Figure:
    """Measured and mean fitted curves of titled `pixels`, by default the paper's four."""
    curves, pixels = trace["curves"].to_dataset(), pixels or typical_pixels(trace)
    figure, axes = axes_grid(axes, 1, len(pixels), 2.4 * len(pixels), 2.6)
    for ax, (title, pixel) in zip(axes[0], pixels.items(), strict=True):
        ax.plot(curves["time"], curves["signal"][pixel], ".", color="0.45", ms=4, label="measured")
        ax.plot(curves["time"], curves["fitted"][pixel], color=CHAIN_COLOURS[0], label="fitted")
        ax.set(title=title, xlabel="Time (s)")
    axes[0, 0].set_ylabel("Signal (scan units)")
    axes[0, -1].legend(fontsize=8)
    return figure


def plot_traces(trace: xr.DataTree, pixels: Mapping[str, int] | None = None, axes: Any = None) -> Figure:
    """Each chain's flow in titled `pixels`, above its density (figure 9)."""
    flow, pixels = flow_draws(trace), pixels or typical_pixels(trace)
    figure, axes = axes_grid(axes, 2, len(pixels), 2.4 * len(pixels), 4)
    for (top, bottom), (title, pixel) in zip(axes.T, pixels.items(), strict=True):
        for ax in (top, bottom):
            ax.set_prop_cycle(color=CHAIN_COLOURS)
        top.plot(flow.values[:, :, pixel].T, lw=0.5)
        for chain in flow.values[:, :, pixel]:
            bottom.plot(*_density(chain), lw=1)
        top.set(title=title, xlabel="Draw")
        bottom.set(xlabel=flow_label(trace), yticks=[])
    axes[0, 0].set_ylabel(flow_label(trace))
    axes[1, 0].set_ylabel("Density")
    return figure


def plot_geweke(trace: xr.DataTree, pixels: Mapping[str, int] | None = None, axes: Any = None) -> Figure:
    """Geweke's z of each chain as ever more of its start is dropped (figure 10).

    The paper's band (-1, 1) is shaded, but a third of good chains leave it. Judge by the dashed 95% lines.
    """
    flow, pixels = flow_draws(trace), pixels or typical_pixels(trace)
    figure, axes = axes_grid(axes, 1, len(pixels), 2.4 * len(pixels), 2.5)
    starts = np.linspace(0, flow.sizes["draw"] // 2, 8).astype(int)
    starts = starts[flow.sizes["draw"] - starts >= 20]
    chosen = flow.isel(pixel=list(pixels.values()))
    scores = np.reshape(
        [geweke(chosen.isel(draw=slice(start, None)))[flow.name] for start in starts],
        (-1, len(flow), len(pixels)),
    )
    for i, (ax, title) in enumerate(zip(axes[0], pixels, strict=True)):
        ax.set_prop_cycle(color=CHAIN_COLOURS)
        ax.axhspan(-1, 1, color="0.9")
        for level in (-1.96, 1.96):
            ax.axhline(level, color="0.3", ls="--", lw=0.8)
        ax.plot(starts, scores[:, :, i], ".-", lw=0.6)
        ax.set(title=title, xlabel="First draw")
    axes[0, 0].set_ylabel("Geweke's z")
    return figure


def plot_prior_posterior(
    trace: xr.DataTree, prior: xr.Dataset, var_name: str, ax: Axes | None = None, **where: Any
) -> Axes:
    """A variable's prior, from `sample_prior`, against its posterior (figure 11). Keywords pick an element."""
    ax, posterior = one_axes(ax, 3.6, 2.8), trace["posterior"].to_dataset()[var_name].sel(where)
    for name, draws, colour in (
        ("prior", prior[var_name].sel(where), "0.5"),
        ("posterior", posterior, CHAIN_COLOURS[0]),
    ):
        values = draws.values.ravel()
        grid, density = _density(values[values <= np.quantile(values, 0.98 if name == "prior" else 1)])
        ax.fill_between(grid, density / density.max(), color=colour, alpha=0.6, label=name)
    unit = posterior.attrs.get("units")
    ax.set(xlabel=var_name + (f" ({unit})" if unit else ""), ylabel="Density, scaled to its peak", yticks=[])
    ax.legend(fontsize=8)
    return ax


def plot_violins(trace: xr.DataTree, pixel: int, ax: Axes | None = None) -> Axes:
    """The standardised posterior of each of a pixel's continuous variables (figure 11d)."""
    posterior, ax = trace["posterior"].to_dataset(), one_axes(ax)
    draws = {
        name: x.isel(pixel=pixel).values.ravel()
        for name, x in posterior.items()
        if "pixel" in x.dims and x.dtype.kind == "f"
    }
    ax.violinplot([(x - x.mean()) / x.std() for x in draws.values()], showmedians=True)
    ax.set_xticks(np.arange(len(draws)) + 1, list(map(str, draws)), rotation=25, ha="right")
    ax.set(ylabel="Standard score", title=f"Pixel {pixel}")
    return ax


def plot_conditional(tables: Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """Results of `conditional_label` for some named pixels (figure 15)."""
    ax = one_axes(ax)
    ax.set_prop_cycle(color=CHAIN_COLOURS, marker=list("os^D"))
    for name, table in tables.items():
        ax.plot(table.index, table["lesion_probability"], label=name)
    ax.set(
        xlabel="Posterior quantile of the pixel's parameters", ylabel="Lesion probability", ylim=(-0.05, 1.05)
    )
    ax.legend()
    return ax


def plot_comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A table from `compare`: each fit's difference from the best, with twice its combined error."""
    ax, places = one_axes(ax, 5.5, 1.2 + 0.35 * len(table)), np.arange(len(table))
    errors = 2 * np.hypot(table["se"], table["mc_error"].fillna(0))
    ax.axvline(0, color="0.6", lw=0.8)
    ax.errorbar(table["difference"], places, xerr=errors, fmt="o", color=CHAIN_COLOURS[0], capsize=3)
    ax.set_yticks(places, [f"{name} ({verdict})" for name, verdict in table["verdict"].items()])
    ax.set(xlabel="Difference in expected log predictive density", ylim=(len(table) - 0.5, -0.5))
    return ax


def _density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian kernel estimate with Silverman's bandwidth. ArviZ's and SciPy's take a second to import."""
    if np.ptp(values) == 0:  # a chain that never moved
        return np.repeat(values[0], 2), np.array([0.0, 1.0])
    heights, edges = np.histogram(values.astype(float), 512, density=True)
    spread = min(values.std(), np.ptp(np.percentile(values, [25, 75])) / 1.34 or np.inf)
    bins = 0.9 * spread * len(values) ** -0.2 / (edges[1] - edges[0])
    return (edges[1:] + edges[:-1]) / 2, ndimage.gaussian_filter1d(heights, max(bins, 1))
