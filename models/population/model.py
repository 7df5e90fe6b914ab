"""`population_model`: a mixed model of many scans, each with its own measured error."""

# PyTensor's annotations of operators are wrong.
# pyright: reportOperatorIssue=false, reportIndexIssue=false

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from ...imaging.errors import InputError
from ..design import design_matrices, spans
from ..perfusion.priors import Prior, Priors
from .measurement import Measurement
from .rows import Results, measured_rows
from .stacked_normal import stacked_normal_logp

LOG_SCALE = 0.5  # of the priors on a log scale: two flows seldom differ by more than a factor of e
PADDING = 1 / (2 * np.pi)  # the variance at which a slot that holds 0 adds nothing to the log density


def population_model(
    results: Results,
    covariates: pd.DataFrame,
    formula: str = "flow ~ 1",
    *,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    """Regress the flow, reserve or strain of many scans on a table of covariates.

    Each fit enters with its own uncertainty and its correlation between segments, less the prior that it used.
    The error in the level of flow that all scans share enters once. Flow, pattern and reserve are on a log scale.

    Parameters
    ----------
    results : a cohort's folder, a mapping from id to result, or a list in the order of the table's rows
        A result is a trace, a result folder, or anything else that `measure` takes.
    covariates : DataFrame
        One row for each scan. The column ``id``, or else the index, names its result. The column ``subject``
        says which scans are of one heart. A reserve also needs ``state``, which is "rest" or "stress".
    formula : str
        As in lme4 and Bambi: ``"flow ~ treatment * state + age + (1|site)"``. On the left is flow, pattern,
        reserve, or a peak such as peak_circumferential_strain. On the right, ``segment`` and ``territory`` are
        known too. Subjects, scans and segments always have random intercepts, wherever the data can show them.
    priors : mapping of name to distribution, optional
        Replaces the prior of ``intercept``, ``effect``, ``level_error``, or a spread such as ``subject_sd``.

    Returns
    -------
    pm.Model
        For `sample`. ``effect`` has the dim ``term``, and on a log scale ``ratio`` is its exponential.
    """
    quantity, tilde, terms = (part.strip() for part in formula.partition("~"))
    if not (quantity and tilde and terms):
        raise InputError(f"The formula {formula!r} needs two sides, as in 'flow ~ treatment'")
    rows, scans = measured_rows(results, covariates, quantity)
    values, blocks = np.concatenate([scan.value for scan in scans]), _Blocks(rows["subject"])
    common, groups = design_matrices(terms, rows)
    slopes = common.drop(columns="Intercept", errors="ignore")
    scale, edits = LOG_SCALE if scans[0].is_log else 2 * values.std(), Priors(priors)

    with pm.Model(coords={"subject": blocks.names, "slot": range(blocks.at.shape[1])}) as model:
        pm.Data("unconverged_scans", sum(not scan.is_converged for scan in scans))
        pm.Data("is_log", int(scans[0].is_log))
        mean: Any = pt.zeros(len(rows))
        effect_sd = 2 * scale / spans(slopes)
        if "Intercept" in common:
            # It lies where every covariate is 0, which may be far from the data.
            reach = np.hypot(4 * scale, np.linalg.norm(slopes.to_numpy().mean(axis=0) * effect_sd))
            mean += edits.declare("intercept", pm.Normal.dist(values.mean(), reach))
        if slopes.size:
            model.add_coord("term", list(slopes))
            effect = edits.declare("effect", pm.Normal.dist(0, effect_sd), "term")
            mean += pt.dot(slopes.to_numpy(), effect)
            if scans[0].is_log:
                pm.Deterministic("ratio", pt.exp(effect), dims="term")
        if (shared := np.array([scan.shared_sd for scan in scans])).any():
            error = edits.declare("level_error", pm.Normal.dist(0, shared[shared > 0].mean()))
            mean += error * (shared > 0)[rows["scan"]]

        covariance = blocks.errors(scans, rows["scan"].to_numpy())
        for name, (level, factor) in _random_effects(rows, groups, quantity).items():
            # A prior that vanishes at 0 keeps a few subjects from claiming no spread (Chung et al., 2013).
            sd = edits.declare(f"{name}_sd", pm.Gamma.dist(2, 4 * np.sqrt(np.mean(factor**2)) / scale))
            if blocks.nest(
                level
            ):  # integrated out, which leaves a few variables however many subjects there are
                covariance = covariance + sd**2 * blocks.sharing(level, factor)
            else:
                codes, names = pd.factorize(level)
                model.add_coord(dim := f"{name}_level", list(names))
                score = edits.declare(f"{name}_score", pm.Normal.dist(0, 1), dim)
                mean += pm.Deterministic(f"{name}_effect", sd * score, dims=dim)[codes] * factor

        pm.CustomDist(
            quantity,
            blocks.gather(mean),
            covariance,
            dist=lambda mean, covariance, size: pm.MvNormal.dist(mean, covariance, size=size),
            logp=stacked_normal_logp,
            signature="(n),(n,n)->(n)",
            observed=blocks.gather(values),
            dims=("subject", "slot"),
        )
    edits.check_all_used()
    return model


def _random_effects(
    rows: pd.DataFrame, groups: dict[str, Any], quantity: str
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each effect's level in every row, and what it is multiplied by. Of intercepts that group alike, one is kept."""
    effects: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(name: str, level: Any, factor: np.ndarray) -> None:
        codes = pd.factorize(level)[0]
        known = ((pd.factorize(other)[0], by) for other, by in effects.values())
        if codes.max() and not any((codes == other).all() and (factor == by).all() for other, by in known):
            effects[name] = np.asarray(level), factor

    ones = np.ones(len(rows))
    for name in ("subject", "scan") * (quantity != "pattern"):  # a pattern has no level
        add(name, rows[name], ones)
    add("residual", rows.index, ones)
    add("subject_segment", rows.groupby(["subject", "segment"]).ngroup(), ones)
    for name, term in groups.items():
        level = rows[sorted(term.factor.var_names)].astype(str).agg(":".join, axis=1).to_numpy()
        factors = np.reshape(term.expr.data, (len(rows), -1)).T.astype(float)
        stem = "_".join(filter(None, reversed(name.removeprefix("1|").replace(":", "_").split("|"))))
        for number, factor in enumerate(factors):
            add(stem + f"_{number}" * (len(factors) > 1), level, factor)
    return effects


class _Blocks:
    """The rows, laid out as (subject, slot). A subject with fewer rows has slots that count for nothing."""

    def __init__(self, subjects: Any) -> None:
        self._codes, names = pd.factorize(subjects)
        self.names, slots = [str(name) for name in names], subjects.groupby(self._codes).cumcount().to_numpy()
        self.at, self._is_filled = np.zeros((2, len(names), slots.max() + 1), int)
        self.at[self._codes, slots], self._is_filled[self._codes, slots] = np.arange(len(slots)), 1

    def gather(self, values: Any) -> Any:
        return values[self.at] * self._is_filled

    def nest(self, level: np.ndarray) -> bool:
        return bool(pd.Series(self._codes).groupby(level).nunique().max() == 1)

    def sharing(self, level: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """The covariance that an effect of variance 1 gives."""
        codes, factors = pd.factorize(level)[0][self.at], self.gather(factor)
        return (codes[:, :, None] == codes[:, None]) * factors[:, :, None] * factors[:, None]

    def errors(self, scans: list[Measurement], scan_of_row: np.ndarray) -> Any:
        own = [np.unique(scan_of_row[self._codes == code]) for code in range(len(self.names))]
        padding = (PADDING * np.eye(count) for count in (1 - self._is_filled).sum(axis=1))
        pairs = zip(own, padding, strict=True)
        return np.array([linalg.block_diag(*(scans[i].covariance for i in each), pad) for each, pad in pairs])
