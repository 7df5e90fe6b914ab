"""A population model's effects, as a table and as a forest plot."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter

from ..inference.interval import INTERVAL
from .figures import one_axes


def effect_table(trace: xr.DataTree) -> pd.DataFrame:
    """Each term of a `population_model`, with its median, its 90% interval, and the probability that it is a rise.

    On a log scale a term is a ``ratio``, and the intercept is the reference group's ``level``. Otherwise a term is
    a ``difference``. The last rows are the random effects' ``spread``, on the model's own scale.
    """
    posterior = trace["posterior"].to_dataset()
    is_log = bool(trace["constant_data"].to_dataset()["is_log"].item())
    rows = []

    def add(term: str, kind: str, draws: xr.DataArray) -> None:
        ends = np.quantile(draws, [0.5, *INTERVAL])
        rise = float((draws > 0).mean()) if kind in ("ratio", "difference") else np.nan
        rows.append((term, kind, *(np.exp(ends) if is_log and kind != "spread" else ends), rise))

    if "intercept" in posterior:
        add("intercept", "level", posterior["intercept"])
    for term in posterior["term"].values if "effect" in posterior else ():
        add(str(term), "ratio" if is_log else "difference", posterior["effect"].sel(term=term))
    for name in (str(name) for name in posterior if str(name).endswith("_sd")):
        add(name, "spread", posterior[name])
    columns = ["term", "kind", "median", "lower", "upper", "probability_of_rise"]
    return pd.DataFrame(rows, columns=columns).set_index("term")


def plot_effects(source: xr.DataTree | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A forest plot of a population model's trace, or of rows of its `effect_table`.

    A model with no terms shows its intercept.
    """
    table = source if isinstance(source, pd.DataFrame) else effect_table(source)
    terms = table.query("kind in ('ratio', 'difference')")
    table = terms if len(terms) else table.query("kind == 'level'")
    ax, places, kind = one_axes(ax, 7, 1.1 + 0.35 * len(table)), np.arange(len(table)), table["kind"].iloc[0]
    ax.hlines(places, table["lower"], table["upper"], color="#0072b2")
    ax.plot(table["median"], places, "s", color="#0072b2")
    if kind != "level":
        ax.axvline(float(kind == "ratio"), color="0.6", lw=0.8)
    if kind == "ratio":
        ax.set_xscale("log")
        ax.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=FormatStrFormatter("%g"))
    ax.set_yticks(places, list(table.index), parse_math=False)
    ax.set(xlabel=f"{kind.capitalize()}, with its 90% interval", ylim=(len(table) - 0.5, -0.5))
    figures = [
        f"{row['median']:.3g} ({row['lower']:.3g} to {row['upper']:.3g})" for _, row in table.iterrows()
    ]
    ax.secondary_yaxis("right").set_yticks(places, figures)
    return ax
