"""`cardiobayes reserve`: stress flow over rest flow, from two result folders."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from markupsafe import Markup

from ...diagnostics.perfusion.reserve import (
    TERRITORIES,
    WHOLE_HEART,
    divide,
    pair_draws,
    require_absolute,
    territory_draws,
)
from ...diagnostics.perfusion.segments import segment_table
from ...imaging.errors import InputError, reading
from ...imaging.segments import WHOLE_WALL, aha_number
from ..netcdf import load_slices
from ..output import output_folder, read_summary, write_csv, write_summary
from ..report import write_report
from .findings import PREVIEW, with_interval
from .report import embed_bullseye, segment_rows
from .saved import POSTERIOR

STATES = ("stress", "rest")
SEGMENTS, ARTERIES = "reserve.csv", "territories.csv"

type Slices = dict[tuple[str, int], xr.Dataset]


def run(options: argparse.Namespace) -> None:
    folders = [options.stress, options.rest]
    for folder in folders:
        if (summary := read_summary(folder))["command"] != "perfusion" or POSTERIOR not in summary["files"]:
            raise InputError(f"{folder}: is not a perfusion result of one scan")
    stress, rest = map(read_segments, folders)
    if stress.keys() != rest.keys():
        raise InputError(
            f"{options.stress} and {options.rest}: differ in their slices or segments; give both runs the "
            "same --slices, and --insertion to both or neither"
        )
    require_absolute(*(next(iter(scan.values())) for scan in (stress, rest)))
    with output_folder(options.out) as folder:
        summary = compare(folder, options, stress, rest, [read_summary(each) for each in folders])
    print(summary["finding"])


def redraw(folder: Path) -> None:
    summary, tables = read_summary(folder), {}
    for name in {SEGMENTS, ARTERIES} & set(summary["files"]):
        with reading(folder / name, "CSV"):
            tables[name] = pd.read_csv(folder / name)
    _write_report(folder, summary, tables)


def read_segments(folder: Path) -> Slices:
    """Each slice's segment draws, by its level where that is known, and otherwise by its number."""
    found, seen = {}, Counter()
    for trace in load_slices(folder / POSTERIOR):
        draws = trace["segments"].to_dataset()
        first = str(draws["segment"].values[0])
        seen[first] += 1
        found[first, seen[first] if aha_number(first) else draws.attrs["slice"]] = draws
    return found


def compare(
    folder: Path, options: argparse.Namespace, stress: Slices, rest: Slices, summaries: list[dict[str, Any]]
) -> dict[str, Any]:
    """Write the tables, summary and report of the slices that both scans have, and return the summary."""
    common = [key for key in stress if key in rest]
    above, below = pair_draws([stress[key] for key in common], [rest[key] for key in common])
    tables = {SEGMENTS: pd.concat(map(_table, above, below))}
    if aha_number(common[0][0]):
        tables[ARTERIES] = _table(territory_draws(above), territory_draws(below))
    for name, table in tables.items():
        write_csv(folder / name, table)
    facts = _facts(tables, dict(zip(STATES, summaries, strict=True)))
    if alone := len(stress.keys() ^ rest.keys()):
        facts["checks"].append(
            (False, f"{alone} slice(s) have no partner in the other scan, and are not shown.")
        )
    summary = write_summary(folder, options, **facts, checks_passed=all(ok for ok, _ in facts["checks"]))
    _write_report(folder, summary, tables)
    return summary


def _table(stress: xr.Dataset, rest: xr.Dataset) -> pd.DataFrame:
    parts = [segment_table(divide(stress, rest))]
    for state, draws in zip(STATES, (stress, rest), strict=True):
        names = {draws.attrs["flow"]: f"{state}_mbf", "lesion_burden": f"{state}_lesion_burden"}
        names = {old: new for old, new in names.items() if old in draws}
        parts.append(segment_table(draws[list(names)].rename(names)).assign(slice=stress.attrs["slice"]))
    return pd.concat(parts)


def _ratios(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of the table's first quantity, which is the reserve, through the wall's whole depth."""
    chosen = (table["quantity"] == table["quantity"].iloc[0]) & (table["layer"] == "whole")
    return table.loc[chosen].dropna().to_dict("records")


def _facts(tables: dict[str, pd.DataFrame], summaries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    rows = _ratios(tables[SEGMENTS])
    walls = [row for row in rows if row["segment"] == WHOLE_WALL]
    weakest = min((row for row in rows if row["segment"] != WHOLE_WALL), key=lambda row: row["mean"])
    arteries = {row["segment"]: row for row in _ratios(tables[ARTERIES])} if ARTERIES in tables else {}
    name = rows[0]["quantity"]

    def place(row: dict) -> str:
        return f" in slice {row['slice']}" * (len(walls) > 1 and not arteries)

    verdicts = {True: "passed its checks", False: "has cautions in its own report"}
    passed = {state: summary["checks_passed"] for state, summary in summaries.items()}
    checks = [(ok, f"The {state} scan {verdicts[ok]}.") for state, ok in passed.items()]
    if len({(s["settings"]["model"], s["settings"]["kinetics"]) for s in summaries.values()}) > 1:
        checks.append((False, "The two scans were fitted with different models."))
    lowest = f"lowest in {weakest['segment']}{place(weakest)}, at {with_interval(weakest, '.2f')}."
    if name == "reserve":
        wholes = [arteries[WHOLE_HEART]] if arteries else walls
        overall = ", ".join(with_interval(row, ".2f", first=row is wholes[0]) + place(row) for row in wholes)
        finding = f"Flow reserve is {overall}. It is {lowest}"
        if max(row["upper"] for row in walls) < 1:
            checks.append((False, "Flow is lower under stress than at rest; are the two scans swapped?"))
    else:
        finding = (
            f"Without absolute flow the reserve is known only as a share of the wall's. That is {lowest}"
        )
    if any(summary.get("preview") for summary in summaries.values()):
        finding = f"{PREVIEW} {finding}"
    if unusable := [state for state, summary in summaries.items() if summary.get("unusable_because")]:
        finding = f"Do not use this result: the flow is unusable for {' and '.join(unusable)}. {finding}"
    reported = arteries.keys() if name == "reserve" else TERRITORIES.keys() & arteries.keys()
    return {
        "finding": finding,
        **{
            f"{name}_{key.lower().replace(' ', '_')}": row["mean"]
            for key, row in arteries.items()
            if key in reported
        },
        "findings": {state: summary["finding"] for state, summary in summaries.items()},
        "converged": all(summary["converged"] for summary in summaries.values()),
        "checks": checks,
    }


def _write_report(folder: Path, summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    table = tables[SEGMENTS]
    ratio = str(table["quantity"].iloc[0])

    def highest(*quantities: str) -> float:
        return float(
            table.loc[table["quantity"].isin(quantities) & (table["layer"] == "whole"), "mean"].max()
        )

    def flow(state: str) -> tuple[str, Markup]:
        unit = table.loc[table["quantity"] == f"{state}_mbf", "unit"].iloc[0]
        label = f"{state.capitalize()} ({unit})"
        return label, embed_bullseye(table, f"{state}_mbf", label, highest("stress_mbf", "rest_mbf"))

    label, least = ("Flow reserve", 3.0) if ratio == "reserve" else ("Reserve over the wall's", 1.0)
    write_report(
        folder,
        "reserve.html",
        summary,
        trust=summary["checks"],
        flows={state: flow(state) for state in STATES},
        ratio=ratio,
        label=label,
        bullseye=embed_bullseye(table, ratio, label, max(least, highest(ratio))),
        territories=segment_rows(tables[ARTERIES]) if ARTERIES in tables else None,
        rows=segment_rows(table),
    )
