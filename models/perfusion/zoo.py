"""The list of perfusion models. Importing it does not import PyMC."""

import importlib
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...imaging import PerfusionStudy

if TYPE_CHECKING:
    import pymc as pm

_YANG = "Yang et al., J R Stat Soc C 2022;71:1085, doi:10.1111/rssc.12568"
_PAPER_ASSUMPTIONS = (
    "Fermi kinetics, one bolus delay for the slice, an exact input function "
    "and noise that is independent in time."
)


@dataclass(frozen=True)
class ZooEntry:
    """A model's constructor, by name, and what a reader of its results should know."""

    constructor: str
    summary: str
    assumptions: str
    label_meaning: str | None
    reference: str

    def build(self, study: PerfusionStudy, **options: Any) -> "pm.Model":
        return getattr(importlib.import_module("cardiobayes.models"), self.constructor)(study, **options)


ZOO: Mapping[str, ZooEntry] = {
    "fermi-lesion": ZooEntry(
        "fermi_lesion",
        "The default. A continuous field of flow, seen through a scanner, with 'no lesion' as an outcome.",
        "A mixture of Fermi responses with leakage; spill-over from both ventricles and the lung; an uncertain "
        "coil gain, delay and washout; and noise that is correlated in space and time. At least a third of the "
        "wall is healthy.",
        "A lesion is a connected 75 mm² of wall whose flow is well below the wall's 70th percentile: by a quarter, "
        "unless you chose another deficit. A uniformly low heart has low flow and no lesion.",
        f"This project; it grew from {_YANG}",
    ),
    "fermi-hbm": ZooEntry(
        "fermi_hbm",
        "The paper's hierarchical model: two classes of pixel, with MRFs on the labels and on flow.",
        f"{_PAPER_ASSUMPTIONS} The wall has exactly two classes of tissue.",
        "The label marks the class with the lower flow, and nothing more. This model splits every heart in two, "
        "so it labels much of a healthy wall as well.",
        _YANG,
    ),
    "fermi-hbm-unlabeled": ZooEntry(
        "fermi_hbm_unlabeled",
        "The paper's model without labels: one class, and a flow MRF across every edge.",
        _PAPER_ASSUMPTIONS,
        None,
        f"{_YANG}, section 4.3",
    ),
    "fermi-hbm-nonspatial": ZooEntry(
        "fermi_hbm_nonspatial",
        "A hierarchical model with no spatial prior: pixels share hyperparameters, wherever they lie.",
        _PAPER_ASSUMPTIONS,
        None,
        f"{_YANG}, without its MRFs",
    ),
}


def describe_zoo(graphs: bool = True) -> str:
    """Each model's summary, assumptions and reference, and with `graphs` its variables and their parents."""
    study = None
    if graphs:
        from .simulation.simulate import simulate_perfusion

        study = simulate_perfusion(0, pixels=150, frames=30).study()
    blocks = []
    for name, entry in ZOO.items():
        facts = {
            "": entry.summary,
            "Assumes: ": entry.assumptions,
            "Labels: ": entry.label_meaning,
            "Reference: ": entry.reference,
        }
        lines = [
            textwrap.fill(lead + text, 100, initial_indent="  ", subsequent_indent="    ")
            for lead, text in facts.items()
            if text
        ]
        if study:
            lines += ["  Graph:", textwrap.indent(model_graph(entry.build(study)), "    ")]
        blocks.append("\n".join([f"{name}  ({entry.constructor})", *lines]))
    return "\n\n".join(blocks)


def model_graph(model: "pm.Model") -> str:
    """The model as text: a line per variable, with its distribution and its parents."""
    from .priors import describe_priors

    return "\n".join(f"{name} ~ {text}" for name, text in describe_priors(model).items())
