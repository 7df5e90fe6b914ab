"""From a formula and a table to the matrices of a regression, with the library formulae."""

from typing import Any

import numpy as np
import pandas as pd

from ..imaging import InputError


def design_matrices(terms: str, table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The common effects' columns, with the intercept if there is one, and formulae's group-specific terms."""
    import formulae

    try:
        used = formulae.model_description(terms).var_names
        if unknown := sorted(used - set(table)):
            raise InputError(f"there is no column {unknown[0]!r}; choose from {', '.join(map(str, table))}")
        if gaps := sorted(name for name in used if table[name].isna().to_numpy().any()):
            raise InputError(f"the column {gaps[0]!r} has empty cells")
        design = formulae.design_matrices(terms, table, na_action="error")
    except Exception as fault:  # its parser has many kinds
        raise InputError(f"The formula {terms!r} cannot be used: {fault}") from fault
    common = design.common.as_dataframe().astype(float) if design.common else pd.DataFrame(index=table.index)
    if not np.isfinite(common.to_numpy()).all():
        raise InputError(f"The formula {terms!r} gives values that are not finite")
    if (
        common.size
        and np.linalg.matrix_rank(common / np.maximum(abs(common).max(), 1e-300)) < common.shape[1]
    ):
        raise InputError(f"The formula {terms!r} has terms that these rows cannot tell apart")
    return common, dict(design.group.terms) if design.group else {}


def spans(columns: pd.DataFrame) -> np.ndarray:
    """What a prior on each coefficient is divided by: 1 for an indicator, and else two standard deviations."""
    values = columns.to_numpy()
    return np.where(np.isin(values, (0, 1)).all(axis=0), 1, 2 * values.std(axis=0))
