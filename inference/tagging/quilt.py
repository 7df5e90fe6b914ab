"""Chains over one frame's quilt: greedy starts, sampling, and the restricted marginal modes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import entr

from ...imaging.tagging.threads import at_once
from ...models.tagging.quilt import DEAD, QuiltModel
from . import moves

BLOCK_SHARE = 0.002  # a block costs as much as a hundred or so single moves
RESILIENT_SHARE = 0.5
MOST_RHAT = 1.05
DOUBLINGS = 5  # of a run whose chains have not mixed


@dataclass(frozen=True, eq=False)
class QuiltDraws:
    """Draws of one frame's quilt.

    Attributes
    ----------
    mappings : (chain, draw, node) array
        The potential quad that each node holds, or -1 where it is dead.
    summaries : (chain, draw, 3) array
        What R-hat judges: the number of live nodes, and their mean departure from prediction in x and y.
    sweeps : int
        How many each chain ran.
    mode : (node,) array
        The restricted marginal mode, in the same form.
    probability : (node,) array
        The share of draws in which a node holds its quad in `mode`; 0 where that is dead.
    chains_agree : (node,) array
        False where two chains mostly hold different quads. A chain that leaves the node dead abstains.
    proposed, accepted : (move,) arrays
        Counts for birth, death, live displacement, dead displacement and block moves.
    """

    mappings: np.ndarray
    summaries: np.ndarray
    sweeps: int
    mode: np.ndarray
    probability: np.ndarray
    chains_agree: np.ndarray
    proposed: np.ndarray
    accepted: np.ndarray

    @property
    def has_mixed(self) -> bool:
        return not (split_rhat(self.summaries) > MOST_RHAT).any()


def sample_quilt(
    model: QuiltModel,
    *,
    sweeps: int = 300,
    burn_in: int = 100,
    chains: int = 4,
    block_share: float = BLOCK_SHARE,
    doublings: int = DOUBLINGS,
    random_seed: int | np.random.Generator | None = None,
) -> QuiltDraws:
    """Sample one frame's quilt by reversible jump.

    Each chain starts from a greedy quilt grown from another node. A sweep proposes one move per node;
    `block_share` of them regrow a whole patch, and the others are the paper's four. While R-hat is above
    1.05 the chains run on, twice as long each time up to `doublings` times, and are thinned to
    the same number of draws.
    """
    streams = np.random.default_rng(random_seed).spawn(chains)
    starts, tally = [greedy_start(model, rng) for rng in streams], np.zeros((2, len(moves.MOVES)), int)
    runs = np.empty((chains, 0, len(model.nodes)), np.int32)
    thinning = 1
    while True:
        # Slow mixing means rival modes, and only block moves cross between those.
        more, blocks = (
            sweeps * thinning - runs.shape[1],
            max(block_share, min(block_share * thinning**2, 0.03)),
        )
        advance = partial(moves.run_sweeps, model.nodes, model.quads, model.constants)
        legs = at_once(advance, *zip(*starts, strict=True), [more] * chains, [blocks] * chains, streams)
        added, tallies = zip(*legs, strict=True)
        runs, tally = np.concatenate([runs, added], axis=1), tally + np.sum(tallies, axis=0)
        mappings = runs[:, burn_in * thinning :: thinning]
        summaries = _summaries(model, mappings)
        if thinning >= 2**doublings or not (split_rhat(summaries) > MOST_RHAT).any():
            break
        thinning *= 2
    mode = restricted_modes(mappings.reshape(-1, len(model.nodes)), model)
    probability = (mappings == mode).mean(axis=(0, 1)) * (mode != DEAD)
    middle = np.sort(mappings, axis=1)[:, mappings.shape[1] // 2]  # a majority's value is the median
    held = np.where((mappings == middle[:, None]).mean(axis=1) > 0.5, middle, DEAD)
    agree = ((held == DEAD) | (held == held.max(axis=0))).all(axis=0)
    return QuiltDraws(mappings, summaries, runs.shape[1], mode, probability, agree, *tally)


def _summaries(model: QuiltModel, mappings: np.ndarray) -> np.ndarray:
    live = mappings != DEAD
    departures = (np.append(model.quads["centre"], 0)[mappings] - model.nodes["predicted"]) * live
    shift = departures.mean(axis=-1)
    return np.stack([live.sum(axis=-1), shift.real, shift.imag], axis=-1).astype(np.float32)


def split_rhat(draws: np.ndarray) -> np.ndarray:
    """ArviZ's split R-hat of (chain, draw, ...) values, without the time that importing it takes.

    It is NaN where all draws are the same, and infinite where only the chains differ.
    """
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]], dtype=float)
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt((half - 1) / half + between / within)


def greedy_start(model: QuiltModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A state and its claims on the potential quads, grown greedily and pruned until the prior allows it."""
    nodes, lattice = model.nodes, model.lattice
    state, claims = np.zeros(len(nodes), moves.STATE), np.zeros(len(model.quads), moves.CLAIM)
    state["centre"], state["quad"], state["group"] = nodes["predicted"], DEAD, -1
    # Of a few random nodes, start from the one whose nearest potential quad is most certain.
    seeds = rng.integers(len(nodes), size=4)
    best = model.quads["odds"][nodes["candidates"][seeds, 0]].argmax() if len(model.quads) else 0
    moves.grow_greedily(nodes, model.quads, model.constants, state, claims, seeds[best])

    torn = np.zeros(len(nodes), dtype=bool)
    for reach in range(len(nodes) + 1):
        live = _allowed((state["quad"] != DEAD) & ~torn, model)
        state["quad"][~live] = DEAD
        torn = moves.relax_dead(nodes, state, model.constants.cos_limit)
        if not torn.any():
            break
        for _ in range(reach):
            torn = lattice.with_neighbours(torn)
    else:
        state["centre"], state["quad"] = nodes["predicted"], DEAD
    claims["taken"] = False
    claims["taken"][state["quad"][state["quad"] != DEAD]] = True
    return state, claims


def _allowed(live: np.ndarray, model: QuiltModel) -> np.ndarray:
    return model.lattice.largest_piece(live) if model.constants.one_piece else live


def restricted_modes(mappings: np.ndarray, model: QuiltModel) -> np.ndarray:
    """Summarise (draw, node) mappings as one quilt, as in section 3 of the paper.

    Nodes that are live in most draws take their commonest quad, those with the lowest entropy first and
    only if it is still free. Under `one_piece`, the largest connected piece of the result is kept.
    """
    size, base, live = len(model.nodes), mappings.max() + 2, mappings != DEAD
    # Nodes seldom change their quad, so it is quicker to count runs than draws.
    keys = (np.arange(size) * base + mappings + 1).T.ravel()
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    pairs, pair_of_run = np.unique(keys[starts], return_inverse=True)
    counts = np.bincount(pair_of_run, np.diff(starts, append=len(keys)))
    node, quad = np.divmod(pairs, base)
    node, quad, counts = node[quad > 0], quad[quad > 0] - 1, counts[quad > 0]
    entropy = np.bincount(node, entr(counts / live.sum(axis=0)[node]), size)
    commonest = np.full(size, DEAD)
    by_count = np.argsort(counts, kind="stable")
    commonest[node[by_count]] = quad[by_count]

    resilient = np.flatnonzero(live.mean(axis=0) > RESILIENT_SHARE)
    in_order = resilient[np.argsort(entropy[resilient], kind="stable")]
    assigned = np.zeros(size, dtype=bool)
    assigned[in_order[np.unique(commonest[in_order], return_index=True)[1]]] = True
    return np.where(_allowed(assigned, model), commonest, DEAD)
