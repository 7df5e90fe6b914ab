"""Accept or reject every pixel's proposal in turn, each given what its neighbours have just done."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from .density import Density, Term, along_reach


class Neighbours:
    """The edge terms of a density, for each pair of choices between an old and a new state.

    Attributes
    ----------
    features : list
        The per-pixel quantities that the edge terms read, such as flow and label.
    edges : (2, edge) array
    """

    def __init__(self, density: Density, terms: Sequence[Term]) -> None:
        count, gathers = density.pixel_count, density.locality.gathers
        by_ends: dict[tuple[bytes, ...], Any] = {}
        for term in terms:
            assert term.reach
            ends = tuple(sorted(term.reach.indices))
            by_ends[ends] = along_reach(term) + by_ends.get(ends, 0)
        used = [v for v in ancestors(by_ends.values(), blockers=list(gathers)) if v in gathers]
        self.features = list(dict.fromkeys(gathers[gather][0] for gather in used))
        versions = [{feature: feature.type() for feature in self.features} for _ in ("old", "new")]
        index = {end: pt.constant(np.frombuffer(end, np.int64)) for ends in by_ends for end in ends}

        def energy(value: Any, version_at: dict[bytes, int]) -> Any:
            sources = {gather: gathers[gather] for gather in used if gathers[gather][1] in version_at}
            swaps = {
                g: versions[version_at[end]][feature][index[end]] for g, (feature, end) in sources.items()
            }
            return graph_replace(value, swaps, strict=False)

        tables = [
            energy(value, {left: left_is_new, right: right_is_new})
            for left_is_new in (0, 1)
            for right_is_new in (0, 1)
            for (left, right), value in by_ends.items()
        ]
        reference = density.translator.reference
        inputs = {
            stand_in: reference[feature] for version in versions for feature, stand_in in version.items()
        }
        self._tables = density.program_with(inputs, tables) if tables else None
        pairs = [[index[end].data for end in ends] for ends in by_ends]
        self.edges = np.concatenate([np.zeros((2, 0), np.int64), *pairs], axis=1)
        self.links = Links(self.edges, count)

    def tables(self, state: np.ndarray, old_features: np.ndarray, new_features: np.ndarray) -> np.ndarray:
        """(left is new, right is new, edge)."""
        if self._tables is None:
            return np.zeros((2, 2, 0))
        return self._tables(state, old_features.ravel(), new_features.ravel()).reshape(2, 2, -1)

    def accept(
        self, gains: np.ndarray, hurdles: np.ndarray, tables: np.ndarray, backwards: bool
    ) -> np.ndarray:
        """Which pixels end up moved, after a scan for each row of (scan, pixel) `hurdles`.

        At its turn, a pixel takes its candidate if that gains more than the hurdle, the edges' change included.
        """
        links = self.links
        return _accept(
            gains, hurdles, tables, links.starts, links.others, links.edge, links.is_right, backwards
        )


class Links:
    """Each pixel's edges: entries ``starts[pixel]`` up to ``starts[pixel + 1]`` of the other arrays."""

    def __init__(self, edges: np.ndarray, count: int) -> None:
        order = np.argsort(edges.ravel(), kind="stable")
        self.starts = np.searchsorted(edges.ravel()[order], np.arange(count + 1)).astype(np.uint64)
        self.others = edges[::-1].ravel()[order].astype(np.uint64)
        self.is_right, self.edge = (
            part.astype(np.uint64) for part in np.divmod(order, max(edges.shape[1], 1))
        )


@numba.njit(cache=True)
def _accept(
    gains: np.ndarray,
    hurdles: np.ndarray,
    tables: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    edge: np.ndarray,
    is_right: np.ndarray,
    backwards: bool,
) -> np.ndarray:
    count = len(gains)
    moved = np.zeros(count, np.uint8)
    flat, size = tables.ravel(), np.uint64(tables.shape[2])
    for scan in range(len(hurdles)):
        for turn in range(count):
            pixel = count - 1 - turn if backwards else turn
            margin = gains[pixel] - hurdles[scan, pixel]
            for link in range(starts[pixel], starts[pixel + 1]):
                own_step, other_step = (
                    size * (np.uint64(2) - is_right[link]),
                    size * (np.uint64(1) + is_right[link]),
                )
                staying = edge[link] + other_step * moved[others[link]]
                margin += flat[staying + own_step] - flat[staying]
            moved[pixel] = margin > 0  # NaN rejects
    return moved.view(np.bool_)
