"""Match a study's results to its table of covariates, with one row for each segment of each scan."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np
import pandas as pd

from ...imaging.errors import InputError
from ...imaging.segments import aha_number
from ..perfusion.covariates import territory_of
from .measurement import Measurement
from .results import Result, cohort_folders, measure

type Results = Mapping[str, Result] | Sequence[Result] | str | PathLike[str]

logger = logging.getLogger("cardiobayes")


def measured_rows(
    results: Results, covariates: pd.DataFrame, quantity: str
) -> tuple[pd.DataFrame, list[Measurement]]:
    """The table with the columns ``scan``, ``subject``, ``segment`` and ``territory``, and each scan's measurement."""
    if taken := sorted({"scan", "segment", "territory"} & set(covariates)):
        raise InputError(f"The covariates cannot have a column {taken[0]!r}, which comes from the results")
    table, scans = covariates.reset_index(drop=True), []
    for name, result in _matched(results, covariates).items():
        try:
            scans.append(measure(result, "flow" if quantity == "reserve" else quantity))
        except InputError as fault:
            raise InputError(f"Scan {name}: {fault}") from fault
    if len(scans) < 2:
        raise InputError("A population needs at least two scans")
    if len(units := {scan.unit for scan in scans}) > 1:
        raise InputError(f"The scans differ in their units: {', '.join(sorted(units))}")
    if lost := sum(not scan.is_converged for scan in scans):
        logger.warning("The chains of %d of the %d scans had not converged.", lost, len(scans))
    if "subject" in table and table["subject"].isna().to_numpy().any():
        raise InputError("The column 'subject' has empty cells")
    if quantity == "reserve":
        table, scans = _reserves(table, scans)
    table = table.assign(scan=table.index, subject=table.get("subject", table.index))
    rows = table.loc[table.index.repeat([len(scan.value) for scan in scans])].reset_index(drop=True)
    rows["segment"] = [name for scan in scans for name in scan.segments]
    if all(map(aha_number, set(rows["segment"]))):
        rows["territory"] = rows["segment"].map(territory_of)
    return rows, scans


def _matched(results: Results, covariates: pd.DataFrame) -> dict[str, Result]:
    if isinstance(results, str | PathLike):
        results = cohort_folders(results)
    if not isinstance(results, Mapping):
        if len(results) != len(covariates):
            raise InputError(f"There are {len(results)} results for {len(covariates)} rows of covariates")
        return {f"number {number}": result for number, result in enumerate(results, 1)}
    ids = [str(id) for id in covariates.get("id", covariates.index)]
    by_id = {str(id): result for id, result in results.items()}
    if repeated := [id for id, count in zip(*np.unique(ids, return_counts=True), strict=True) if count > 1]:
        raise InputError(f"The covariates have more than one row with the id {repeated[0]}")
    if missing := [id for id in ids if id not in by_id]:
        raise InputError(f"The covariates' column id names {', '.join(missing[:5])}, with no finished result")
    if unused := len(by_id) - len(ids):
        logger.warning("%d result(s) have no row of covariates, and are left out.", unused)
    return {id: by_id[id] for id in ids}


def _reserves(table: pd.DataFrame, scans: list[Measurement]) -> tuple[pd.DataFrame, list[Measurement]]:
    """Each stress scan's row, with its ratio to the rest scan of the same subject and visit."""
    if not {"subject", "state"} <= set(table):
        raise InputError(
            "A reserve needs the columns subject and state, and visit if a subject has several pairs"
        )
    kept, reserves = [], []
    for (subject, *_), pair in table.groupby(
        [name for name in ("subject", "visit") if name in table], dropna=False
    ):
        if sorted(pair["state"].map(str)) != ["rest", "stress"]:
            raise InputError(
                f"Subject {subject} needs one scan whose state is rest and one whose state is stress"
            )
        rest, stress = pair["state"].map(str).sort_values().index
        if scans[rest].segments != scans[stress].segments:
            raise InputError(f"The two scans of subject {subject} differ in their segments")
        kept.append(stress)
        reserves.append(scans[stress].over(scans[rest]))
    return table.loc[kept].drop(columns="state").reset_index(drop=True), reserves
