"""Give each variable its role in the sampler, from how the density's terms depend on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Abs

from .density import Density, Term
from .locality import Locality
from .parameters import Parameters, location_and_scale

LARGEST_SMALL = 16  # elements of a slice-level variable; a larger one is a field
LARGEST_FIELD = 3000  # elements, beyond which a dense matrix is too slow and too large


def is_continuous(value: Variable) -> bool:
    return value.type.dtype.startswith("float")


def without_fields(density: Density) -> Density:
    """The density with each continuous variable that ties its pixels together counted as one slice-level field.

    Such are a CAR or a Gaussian process, and flow under a Potential on its mean. Pixel-by-pixel moves would
    have to fight the tie, whereas the joint move's metric includes it.
    """
    if density.untied:
        return density.untied
    ties = density.mixed_terms + [term for term in density.edge_terms if not _has_kink(term)]
    fields = [
        value
        for value in density.pixel_variables
        if is_continuous(value)
        and density.positions[value].size <= LARGEST_FIELD
        and _is_tied(density, value, [term for term in ties if value in term.parents])
    ]
    kept = [value for value in density.pixel_variables if value not in fields]
    density.untied = density.with_pixel_variables(kept) if fields else density
    return density.untied


def _has_kink(term: Term) -> bool:
    """As the paper's flow MRF has. It has no curvature for a metric to include."""
    nodes = (variable.owner for variable in ancestors([term.value]) if variable.owner)
    return any(isinstance(getattr(node.op, "scalar_op", None), Abs) for node in nodes)


def _is_tied(density: Density, value: Variable, terms: Sequence[Term]) -> bool:
    alone = Locality(density.translator, {value: density.pixel_axis(value)})
    reaches = (alone.reach(part) for term in terms for part in alone.terms(term.value))
    return any(reach and not reach.is_pixel for reach in reaches)


@dataclass(frozen=True)
class Roles:
    """
    Attributes
    ----------
    label : value variable or None
        The discrete pixel variable, with `classes` values.
    local : list
        Continuous pixel variables that move together, such as the Fermi parameters and the baseline.
    noise, spreads : list
        Pixel variables with no conjugate form that set only the likelihood's scale, or only a local variable's prior.
    fields, small : list
        The shared variables: continuous and slice-level. Class means and the delay are small.
    """

    label: Variable | None
    classes: int
    local: list[Variable]
    noise: list[Variable]
    spreads: list[Variable]
    fields: list[Variable]
    small: list[Variable]

    @classmethod
    def of(
        cls, density: Density, parameters: Parameters, free: Collection[Variable], exact: Collection[Variable]
    ) -> "Roles":
        """Of the `free` variables. Those in `exact` have conjugate draws."""
        model, parents = density.model, density.locality.parents
        in_scale, in_data = set(), set()
        for rv in (rv for rv in model.observed_RVs if rv in density.logps):
            pair = location_and_scale(parameters, rv)
            in_data |= parents(pair[0] if pair else density.logps[rv])
            in_scale |= parents(pair[1]) if pair else set()
        per_pixel = [value for value in density.pixel_variables if value in free]
        in_priors = {
            parent
            for value in per_pixel
            if is_continuous(value) and (rv := model.values_to_rvs[value]) in density.logps
            for parent in parents(density.logps[rv]) - {value}
        }
        local, noise, spreads = [], [], []
        for value in (value for value in per_pixel if is_continuous(value) and value not in exact):
            if value in in_data or value not in in_scale | in_priors:
                local.append(value)
            else:
                (spreads if value in in_priors else noise).append(value)
        labels = [(value, k) for value in per_pixel if (k := density.class_count(model.values_to_rvs[value]))]
        sizes = {
            value: density.positions[value].size
            for value in density.variables
            if value in free and is_continuous(value) and value not in density.pixel_variables
        }
        fields = [value for value, size in sizes.items() if LARGEST_SMALL < size <= LARGEST_FIELD]
        small = [value for value, size in sizes.items() if size <= LARGEST_SMALL]
        label, classes = labels[0] if labels else (None, 1)
        return cls(label, classes, local, noise, spreads, fields, small)
