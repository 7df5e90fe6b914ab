"""What a fit found and whether to trust it, as numbers and sentences for the summary."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from ...imaging import PerfusionStudy
from ...imaging.perfusion.bolus import noise_of
from ...imaging.segments import WHOLE_WALL, Segmentation
from ...inference.interval import INTERVAL
from ...inference.mixing import rhat_and_ess
from ...inference.stopping import LEAST_ESS, MOST_RHAT

# mL/min/g. Healthy hearts have about 1 at rest and 3 under stress; these only choose the report's words.
LOW_AT_REST, LOW_AT_STRESS = 0.5, 1.6
FAINTEST_WALL = 3.0  # peak enhancement over noise
LEAST_BASELINE_FRAMES = 3
MOST_MISFIT = 0.05  # root mean square, as a share of the wall's enhancement
PREVIEW = "This is a preview; run it without --quick before you quote it."


def slice_facts(trace: xr.DataTree, study: PerfusionStudy, plan: Segmentation) -> dict[str, Any]:
    posterior, attrs = trace["posterior"].to_dataset(), trace["posterior"].attrs
    flow = attrs["flow"]
    segments = trace["segments"].to_dataset().sel(layer="whole")
    by_segment = segments[flow]
    sectors = by_segment.drop_sel(segment=WHOLE_WALL).mean(("chain", "draw"))
    weakest = str(sectors.idxmin("segment").item())
    facts = {
        "slice": study.geometry.index,
        "pixels": len(study.pixels),
        "flow": flow,
        "mean_flow": _estimate(by_segment.sel(segment=WHOLE_WALL).values),
        "weakest_segment": weakest,
        "weakest_flow": _estimate(by_segment.sel(segment=weakest).values),
        "weakest_pattern": _estimate(segments["pattern"].sel(segment=weakest).values),
        "relative_because": attrs.get("relative_because"),
        "converged": bool(attrs["converged"]),
        "preview": attrs.get("method") == "laplace",
        **{name: attrs[name] for name in ("mbf_unit", "mbf_max_rhat", "mbf_min_ess", "sampling_s")},
        "baseline_frames": study.baseline_frames,
        "preparation": study.preparation,
        "segments": asdict(plan),
    }
    if "label" in posterior:
        facts["lesion_burden"] = _estimate(posterior["lesion_burden"].values)
    if "lesion_present" in posterior:
        present = posterior["lesion_present"].values.astype(bool)
        facts["lesion_probability"] = present.mean()
        facts["lesion_prior_probability"] = attrs["lesion_prior_probability"]
        facts["lesion_deficit"] = attrs["lesion_deficit"]
        facts |= _bayes_factor(present, attrs["lesion_prior_probability"])
        for name, source in (("lesion_depth", "lesion_depth"), ("lesion_extent", "lesion_burden")):
            facts[name] = _estimate(posterior[source].values[present]) if present.any() else None
    sentences = [
        _lesion_sentence(facts),
        _flow_sentence(facts),
        _low_sentence(facts, trace["maps"].to_dataset()[flow].values),
    ]
    facts["finding"] = " ".join(filter(None, sentences))
    fits = _fit_check(trace)
    facts["checks"] = [(facts["converged"], attrs["convergence"]), fits, *_checks(facts, study)]
    if not facts["preview"] and not (
        facts["mbf_max_rhat"] <= MOST_RHAT and facts["mbf_min_ess"] >= LEAST_ESS
    ):
        facts["unusable_because"] = "the chains have not converged"
    elif not fits[0]:
        facts["unusable_because"] = "the model does not follow the wall's mean curve"
    return facts


def study_facts(slices: list[dict[str, Any]], left_out: dict[int, str]) -> dict[str, Any]:
    """The facts of the whole run, which are also a cohort's columns."""
    weights = [facts["pixels"] for facts in slices]
    several = len(slices) + len(left_out) > 1
    faults = [
        facts["unusable_because"] + f" in slice {facts['slice']}" * several
        for facts in slices
        if "unusable_because" in facts
    ]
    found = [f"Do not use this result: {'; '.join(faults)}."] * bool(faults)
    found += [PREVIEW] * slices[0]["preview"]
    found += [f"Slice {facts['slice']}: " * several + facts["finding"] for facts in slices]
    found += [f"Slice {index} was left out: {reason}." for index, reason in left_out.items()]
    overall = {
        "finding": " ".join(found),
        "unusable_because": "; ".join(faults) or None,
        "left_out": {str(index): reason for index, reason in left_out.items()},
        "preview": slices[0]["preview"],
        "converged": all(facts["converged"] for facts in slices),
        "checks_passed": all(passed for facts in slices for passed, _ in facts["checks"]),
        "mbf_unit": slices[0]["mbf_unit"],
        "relative_because": slices[0]["relative_because"],
        "mbf_max_rhat": np.max([facts["mbf_max_rhat"] for facts in slices]),
        "mbf_min_ess": np.min([facts["mbf_min_ess"] for facts in slices]),
        "sampling_s": sum(facts["sampling_s"] for facts in slices),
    }
    for name in ("mean_flow", "lesion_burden"):
        if name in slices[0]:
            overall[name] = np.average([facts[name]["mean"] for facts in slices], weights=weights)
            if len(slices) == 1:
                overall |= {f"{name}_{end}": slices[0][name][end] for end in ("lower", "upper")}
    if "lesion_probability" in slices[0]:
        overall["lesion_probability"] = 1 - np.prod([1 - facts["lesion_probability"] for facts in slices])
    return overall


def with_interval(estimate: dict[str, float], style: str, unit: str = "", first: bool = False) -> str:
    """Such as "2.91 mL/min/g (2.85 to 2.97)". The `first` in a sentence says what its interval is."""
    mean, lower, upper = (format(estimate[name], style) for name in ("mean", "lower", "upper"))
    return f"{mean}{unit} ({'90% interval ' * first}{lower} to {upper})"


def _estimate(draws: np.ndarray) -> dict[str, float]:
    lower, upper = np.quantile(draws, INTERVAL)
    return {"mean": float(draws.mean()), "lower": float(lower), "upper": float(upper)}


def _bayes_factor(present: np.ndarray, prior: float) -> dict[str, Any]:
    """For a lesion. Draws cannot show odds beyond their effective number, so a factor past that is a bound."""
    rarest = 1 / min(float(rhat_and_ess(present.astype(float))[1][0]), present.size)
    rarest = min(rarest, 0.5) if np.isfinite(rarest) else 1 / (1 + present.size)
    chance = float(np.clip(present.mean(), rarest, 1 - rarest))
    bound = "at least" if chance < present.mean() else "at most" if chance > present.mean() else None
    return {"bayes_factor": chance / (1 - chance) * (1 - prior) / prior, "bayes_factor_bound": bound}


def _percent(chance: float) -> str:
    return "above 99%" if chance > 0.99 else "below 1%" if chance < 0.01 else f"{chance:.0%}"


def _lesion_sentence(facts: dict[str, Any]) -> str | None:
    if "lesion_burden" not in facts:
        return None
    if "lesion_probability" not in facts:
        burden = with_interval(facts["lesion_burden"], ".1%", first=True)
        return f"This model puts {burden} of the wall in its lower-flow class."
    chance = facts["lesion_probability"]
    before = _percent(facts["lesion_prior_probability"])
    factor = facts["bayes_factor"]
    ratio = f"{float(f'{max(factor, 1 / factor):.2g}'):,g}"
    strength = " ".join(filter(None, [facts["bayes_factor_bound"], ratio if factor >= 1 else f"1/{ratio}"]))
    odds = f"probability {_percent(chance)}; {before} before the data; Bayes factor {strength}"
    if chance < 0.1:
        return f"No lesion was found ({odds})."
    doubt = "is likely but not certain" if chance > 0.5 else "is unlikely but not ruled out"
    verdict, it = ("was found", "It") if chance > 0.9 else (doubt, "If there is one, it")
    extent = with_interval(facts["lesion_extent"], ".0%", " of the wall", first=True)
    depth = with_interval(facts["lesion_depth"], ".0%", " of its flow")
    return f"A lesion {verdict} ({odds}). {it} covers {extent}, and has lost {depth}."


def _flow_sentence(facts: dict[str, Any]) -> str:
    name = "flow" if facts["flow"] == "mbf" else "Ktrans"
    unit = " of the slice's healthy level" if facts["relative_because"] else f" {facts['mbf_unit']}"
    mean = with_interval(facts["mean_flow"], ".2f", unit, first=True)
    weakest = with_interval(facts["weakest_pattern"], ".0%", " of that")
    place = facts["weakest_segment"]
    place = place if place.startswith("sector") else f"the {place} segment"
    return f"Mean {name} is {mean}. It is lowest in {place}, at {weakest}."


def _low_sentence(facts: dict[str, Any], flow: np.ndarray) -> str | None:
    """Labels show only contrasts within a wall, so a heart that is low everywhere needs its own words."""
    if facts["relative_because"]:
        return "Flow is relative, so a loss throughout the wall would not show."
    best = np.percentile(flow, 90)
    if facts["flow"] != "mbf" or best >= LOW_AT_STRESS:
        return None
    if best < LOW_AT_REST:
        return "Flow is low throughout the wall, even for a scan at rest."
    return "Flow is low throughout the wall for a scan under stress; at rest, such a level is usual."


def _fit_check(trace: xr.DataTree) -> tuple[bool, str]:
    """Noise cancels over the wall, so what remains of the residual is the model's or the scan's fault."""
    curves = trace["curves"].to_dataset().mean("pixel")
    misfit = float(
        np.sqrt(((curves["signal"] - curves["fitted"]) ** 2).mean()) / np.ptp(curves["signal"].values)
    )
    verdict = "follows" if misfit <= MOST_MISFIT else "does not follow"
    return (
        misfit <= MOST_MISFIT,
        f"The model {verdict} the wall's mean curve: it is off by {misfit:.1%} of the peak.",
    )


def _checks(facts: dict[str, Any], study: PerfusionStudy) -> list[tuple[bool, str]]:
    checks = []
    if facts["relative_because"]:
        checks.append((False, f"Flow is relative to the slice's healthy level. {facts['relative_because']}"))
    else:
        checks.append((True, "The signal is linear and the frame times are measured, so flow is absolute."))
    if "lesion_burden" in facts and "lesion_probability" not in facts:
        checks.append(
            (False, "This model splits every wall in two, so its labels do not show that a lesion exists.")
        )
    contrast = np.ptp(study.signal.mean(axis=0)) / max(noise_of(study.signal), 1e-30)
    if contrast < FAINTEST_WALL:
        checks.append(
            (False, f"The wall enhances by only {contrast:.1f} times its noise, so priors weigh heavily.")
        )
    if study.baseline_frames < LEAST_BASELINE_FRAMES:
        checks.append(
            (False, f"Only {study.baseline_frames} frame(s) precede the bolus, so the baseline is weak.")
        )
    return checks
