"""`cardiobayes reserve`: stress flow over rest flow, from two result folders."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ...diagnostics.perfusion.segments import flow_reserve, segment_table
from ...imaging.errors import InputError, reading
from ...imaging.segments import WHOLE_WALL, aha_number
from ..netcdf import load_slices
from ..output import output_folder, read_summary, write_csv, write_summary
from ..report import write_report
from .findings import with_interval
from .report import embed_bullseye, segment_rows
from .saved import POSTERIOR


def run(options: argparse.Namespace) -> None:
    folders = {"stress": options.stress, "rest": options.rest}
    summaries = {state: read_summary(folder) for state, folder in folders.items()}
    for state, folder in folders.items():
        if summaries[state]["command"] != "perfusion":
            raise InputError(f"{folder}: is not a perfusion result")
        if folder.resolve() == options.out.resolve():
            raise InputError(f"{folder}: would be replaced; choose another --out")
    stress, rest = (_slices(folder) for folder in folders.values())
    if stress.keys() != rest.keys():
        raise InputError(
            f"{options.stress} and {options.rest}: differ in their slices or segments; give both runs the "
            "same --slices, and --insertion to both or neither"
        )
    table = pd.concat(_table(stress[key], rest[key]) for key in stress)
    with output_folder(options.out) as folder:
        write_csv(folder / "reserve.csv", table)
        summary = write_summary(folder, options, **_facts(table, summaries))
        _write_report(folder, summary, table)
    print(summary["finding"])


def redraw(folder: Path) -> None:
    with reading(folder / "reserve.csv", "CSV"):
        table = pd.read_csv(folder / "reserve.csv")
    _write_report(folder, read_summary(folder), table)


def _slices(folder: Path) -> dict[tuple[str, int], xr.Dataset]:
    """Each slice's segment draws, by its level where that is known, and otherwise by its number."""
    found, seen = {}, Counter()
    for trace in load_slices(folder / POSTERIOR):
        draws = trace["segments"].to_dataset()
        first = str(draws["segment"].values[0])
        seen[first] += 1
        found[first, seen[first] if aha_number(first) else draws.attrs["slice"]] = draws
    return found


def _table(stress: xr.Dataset, rest: xr.Dataset) -> pd.DataFrame:
    parts = [segment_table(flow_reserve(stress, rest))]
    for state, draws in (("stress", stress), ("rest", rest)):
        parts.append(
            segment_table(draws[["mbf"]]).assign(quantity=f"{state}_mbf", slice=stress.attrs["slice"])
        )
    return pd.concat(parts)


def _facts(table: pd.DataFrame, summaries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    rows = [
        row
        for row in table.dropna().to_dict("records")
        if (row["quantity"], row["layer"]) == ("reserve", "whole")
    ]
    walls = [row for row in rows if row["segment"] == WHOLE_WALL]
    weakest = min((row for row in rows if row["segment"] != WHOLE_WALL), key=lambda row: row["mean"])

    def place(row: dict) -> str:
        return f" in slice {row['slice']}" * (len(walls) > 1)

    overall = ", ".join(with_interval(row, ".2f", first=row is walls[0]) + place(row) for row in walls)
    verdicts = {True: "passed its checks", False: "has cautions in its own report"}
    passed = {state: summary["checks_passed"] for state, summary in summaries.items()}
    checks = [(ok, f"The {state} scan {verdicts[ok]}.") for state, ok in passed.items()]
    if len({(s["settings"]["model"], s["settings"]["kinetics"]) for s in summaries.values()}) > 1:
        checks.append((False, "The two scans were fitted with different models."))
    if max(row["upper"] for row in walls) < 1:
        checks.append((False, "Flow is lower under stress than at rest; are the two folders swapped?"))
    return {
        "finding": f"Flow reserve is {overall}. It is lowest in {weakest['segment']}{place(weakest)}, at "
        f"{with_interval(weakest, '.2f')}.",
        "converged": all(summary["converged"] for summary in summaries.values()),
        "checks": checks,
    }


def _write_report(folder: Path, summary: dict[str, Any], table: pd.DataFrame) -> None:
    top = max(3.0, table.loc[table["quantity"] == "reserve", "mean"].max())
    bullseye = embed_bullseye(table, "reserve", "Flow reserve", top)
    write_report(
        folder, "reserve.html", summary, trust=summary["checks"], bullseye=bullseye, rows=segment_rows(table)
    )
