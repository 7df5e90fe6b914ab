"""`cardiobayes population`: regress a cohort's results on a table of covariates."""

import argparse
import json
from pathlib import Path

import pandas as pd

from ..diagnostics.population import effect_table, plot_effects
from ..imaging.errors import InputError, reading
from ..imaging.formats.tables import _numbers, is_number, read_rows
from ..inference import sample
from ..models import population_model
from .netcdf import save_slices
from .output import output_folder, read_summary, write_csv, write_summary
from .report import embed_figure, new_figure, write_report

EFFECTS = "effects.csv"
NAMES = ("id", "subject", "visit")  # text, even where they look like numbers
GAPS = ("", "NA", "NaN", "nan", "N/A", "#N/A", ".")  # as R, pandas, Excel and SAS write an empty cell


def run(options: argparse.Namespace) -> None:
    covariates = read_covariates(options.covariates)
    with output_folder(options.out) as folder:
        model = population_model(options.cohort, covariates, options.formula)
        # Subjects are often named after the patient.
        model.set_dim("subject", count := len(model.coords["subject"] or ()), range(count))
        trace = sample(model, random_seed=options.seed, cores=options.cores, progressbar=not options.quiet)
        table, attrs = effect_table(trace), trace["posterior"].attrs
        lost = int(trace["constant_data"].to_dataset()["unconverged_scans"].item())
        save_slices(folder / "population.nc", {0: trace})
        write_csv(folder / EFFECTS, table.reset_index())
        summary = write_summary(
            folder,
            argparse.Namespace(**vars(options) | {"cohort": "given", "covariates": "given"}),
            finding=f"{options.formula} in {len(covariates)} scans of {count} subjects.",
            checks=[
                (bool(attrs["converged"]), attrs["convergence"]),
                (not lost, f"{lost} of the scans' own fits had not converged."),
            ],
            converged=bool(attrs["converged"]),
            sampling_s=attrs["sampling_s"],
            priors=json.loads(attrs["priors"]),
        )
        _write_report(folder, summary, table)
    if not options.quiet:
        print(summary["finding"], table.to_string(float_format="%.3g", na_rep=""), sep="\n")


def redraw(folder: Path) -> None:
    with reading(folder / EFFECTS, "CSV"):
        table = pd.read_csv(folder / EFFECTS, index_col="term")
    _write_report(folder, read_summary(folder), table)


def read_covariates(path: Path) -> pd.DataFrame:
    """A column of mostly numbers must be all numbers, with either decimal mark. Any other is a category."""
    (_, header), *rows = read_rows(path)
    header = [name.lower() if name.lower() in (*NAMES, "state") else name for name in header]
    if "id" not in header or len(set(filter(None, header))) < len(list(filter(None, header))):
        raise InputError(f"{path}: its first row must name each column once, and one of them id")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{path}: line {line} has more cells than the first row")
    padded = [(cells + [""] * len(header))[: len(header)] for _, cells in rows]
    table = pd.DataFrame(padded, columns=header).drop(columns="", errors="ignore")
    for name in table.columns.difference(["id"]):
        table[name] = table[name].mask(table[name].isin(GAPS))
        filled = table[name].dropna()
        # One stray word would otherwise turn a number into dozens of categories.
        if name not in NAMES and 2 * sum(map(is_number, filled)) > len(filled):
            numbers = _numbers(path, [rows[i] for i in filled.index], header.index(name))
            table[name] = pd.Series(numbers, filled.index)
    return table


def _write_report(folder: Path, summary: dict, table: pd.DataFrame) -> None:
    figure = new_figure(8, 1.1 + 0.35 * len(table.query("kind != 'spread'")))
    figure.set_layout_engine("constrained")
    plot_effects(table, figure.add_subplot())
    forest = embed_figure(figure, "A forest plot of the effects in the table below")
    write_report(
        folder,
        "population.html",
        summary,
        trust=summary["checks"],
        forest=forest,
        rows=table.reset_index().to_dict("records"),
    )
