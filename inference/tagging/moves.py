"""The reversible-jump moves on one frame's quilt. docs/tracker.md derives the acceptance ratios.

Every move draws a node from its Gaussian conditional, or from the free potential quads weighted by that
Gaussian. It is accepted in two stages (Christen and Fox, 2005): first on the cheap terms, then on the
angles, the overlap and connectedness. All compiled callees stay in this file, because Numba's cache
does not notice an edit in another.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ...models.tagging.quilt import Constants

type Table = Any  # structured arrays, whose fields Numba reads as attributes

allocating_kernel = njit(cache=True, error_model="numpy", nogil=True)
# Calls between the other kernels, and counting references to their tables, would outweigh the arithmetic.
_INLINED: dict[str, Any] = {"forceinline": True, "_nrt": False}
kernel = njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"}, **_INLINED)

MOVES = ("birth", "death", "live displacement", "dead displacement", "block")
BIRTH, DEATH, LIVE_SHIFT, DEAD_SHIFT, BLOCK = range(len(MOVES))
LARGEST_BLOCK = 64

# `quad` is negative for a dead node; `pending` marks the nodes that a block move has yet to place.
STATE = np.dtype(
    [("centre", "c16"), ("quad", "i4"), ("pending", "?"), ("in_block", "?"), ("group", "i4")], align=True
)
# A potential quad's owner, and its weight in the proposal that is being drawn.
CLAIM = np.dtype([("weight", "f8"), ("taken", "?")], align=True)


class Gaussian(NamedTuple):
    mean: complex
    xx: float  # precision
    xy: float
    yy: float


@kernel
def _conditional(nodes: Table, state: Table, i: int) -> Gaussian:
    """The first two factors of equation 1 as a density for node i, given its placed neighbours."""
    node, pull, total = nodes[i], 0j, 0.0
    for slot in range(node.degree):
        j = node.neighbours[slot]
        if not state[j].pending:
            gap = state[j].centre - nodes[j].predicted
            pull += complex(node.coupling[slot] * gap.real, node.coupling[slot] * gap.imag)
            total += node.coupling[slot]
    xx, xy, yy = node.precision[0] + total, node.precision[1], node.precision[2] + total
    shift = complex(yy * pull.real - xy * pull.imag, xx * pull.imag - xy * pull.real)
    return Gaussian(node.predicted + shift * (1 / (xx * yy - xy * xy)), xx, xy, yy)


@kernel
def _quadratic(xx: float, xy: float, yy: float, z: complex) -> float:
    return 0.5 * (xx * z.real**2 + yy * z.imag**2) + xy * z.real * z.imag


@kernel
def _peak_density(g: Gaussian) -> float:
    return np.sqrt(g.xx * g.yy - g.xy**2) / (2 * np.pi)


@kernel
def _draw(g: Gaussian, rng: np.random.Generator) -> complex:
    y = rng.standard_normal() / np.sqrt(g.yy - g.xy**2 / g.xx)
    return g.mean + complex(rng.standard_normal() / np.sqrt(g.xx) - y * g.xy / g.xx, y)


@kernel
def _weight(quad: Table, g: Gaussian) -> float:
    """A potential quad's Gaussian density times its beta odds."""
    energy = _quadratic(g.xx, g.xy, g.yy, quad.centre - g.mean)
    return _peak_density(g) * quad.odds * np.exp(-energy) if energy < 25 else 0.0


@kernel
def _weigh(node: Table, quads: Table, claims: Table, g: Gaussian) -> float:
    """Weigh the node's free candidates, and return the sum, Z."""
    total = 0.0
    for slot in range(node.candidate_count):
        p = node.candidates[slot]
        claims[p].weight = 0.0 if claims[p].taken else _weight(quads[p], g)
        total += claims[p].weight
    return total


@kernel
def _pick(node: Table, claims: Table, threshold: float) -> int:
    """The candidate at which the cumulative weight passes `threshold`, or -1."""
    for slot in range(node.candidate_count):
        threshold -= claims[node.candidates[slot]].weight
        if threshold < 0:
            return node.candidates[slot]
    return -1


@kernel
def _place(state: Table, claims: Table, i: int, quad: int, centre: complex) -> None:
    if state[i].quad >= 0:
        claims[state[i].quad].taken = False
    state[i].quad, state[i].centre = quad, centre
    if quad >= 0:
        claims[quad].taken = True


@kernel
def _live_factor(nodes: Table, state: Table, i: int, clutter: int, constants: Constants) -> float:
    """What making node i live gains in the Ising prior, the clutter density and the mapping's weight."""
    node, balance = nodes[i], 0
    for slot in range(node.degree):
        other = state[node.neighbours[slot]]
        if not other.pending:
            balance += 1 if other.quad >= 0 else -1
    return np.exp(constants.ising_coupling * balance) * constants.area / max(clutter, 1)


@kernel
def _turn(nodes: Table, state: Table, apex: int, j: int) -> complex:
    """A number whose argument is how far the edge from apex to j has turned from its prediction."""
    return (state[j].centre - state[apex].centre) * (nodes[j].predicted - nodes[apex].predicted).conjugate()


@kernel
def _edge_holds(nodes: Table, state: Table, apex: int, j: int, cos_limit: float) -> bool:
    turn = _turn(nodes, state, apex, j).conjugate()
    for slot in range(nodes[apex].degree):
        z = turn * _turn(nodes, state, apex, nodes[apex].neighbours[slot])
        if z.real * abs(z.real) < cos_limit * abs(cos_limit) * (z.real**2 + z.imag**2):
            return False
    return True


@kernel
def angles_hold(nodes: Table, state: Table, i: int, cos_limit: float) -> bool:
    """Whether every angle that involves node i is within the limit."""
    for slot in range(nodes[i].degree):
        j = nodes[i].neighbours[slot]
        if not (_edge_holds(nodes, state, i, j, cos_limit) and _edge_holds(nodes, state, j, i, cos_limit)):
            return False
    return True


@kernel
def _cross(a: complex, b: complex) -> float:
    return a.real * b.imag - a.imag * b.real


@kernel
def shared_area(first: np.ndarray, second: np.ndarray, offset: complex, polygon: np.ndarray) -> float:
    """Area common to two convex anticlockwise quads, the second moved by `offset` (Sutherland-Hodgman)."""
    count = 4
    for k in range(4):
        polygon[0, k] = first[k] - offset
    for side in range(4):
        source, kept = side & 1, 0
        origin, direction = second[side], second[(side + 1) & 3] - second[side]
        last = polygon[source, count - 1]
        last_depth = _cross(direction, last - origin)
        for k in range(count):
            point = polygon[source, k]
            depth = _cross(direction, point - origin)
            if (depth > 0) != (last_depth > 0):
                polygon[1 - source, kept] = last + (point - last) * (last_depth / (last_depth - depth))
                kept += 1
            if depth > 0:
                polygon[1 - source, kept] = point
                kept += 1
            last, last_depth = point, depth
        count = kept
        if count == 0:
            return 0.0
    area = _cross(polygon[0, count - 1], polygon[0, 0])
    for k in range(1, count):
        area += _cross(polygon[0, k - 1], polygon[0, k])
    return area / 2


@kernel
def _overlap(nodes: Table, quads: Table, state: Table, changed: np.ndarray, polygon: np.ndarray) -> float:
    """The area that the `changed` nodes share with their neighbours, each pair counted once."""
    area = 0.0
    for i in changed:
        own, state[i].pending = quads[state[i].quad].corners if state[i].quad >= 0 else nodes[i].corners, True
        for slot in range(nodes[i].degree):
            j = nodes[i].neighbours[slot]
            if not state[j].pending:
                other = quads[state[j].quad].corners if state[j].quad >= 0 else nodes[j].corners
                area += shared_area(own, other, state[j].centre - state[i].centre, polygon)
    for i in changed:
        state[i].pending = False
    return area


@kernel
def _stays_whole(nodes: Table, state: Table, changed: np.ndarray, live: int, search: np.ndarray) -> bool:
    """Whether the live nodes, one piece before the `changed` nodes were, still are.

    For one death this asks whether the node was an articulation point. Searches spread from all live nodes
    at the change, and stop once they have all met or one is shut in, so the cost seldom grows with the quilt.
    """
    queue, parent, frontier = search[0], search[1], search[2]
    end = inside = 0
    for i in changed:
        inside += state[i].quad >= 0
        for slot in range(-1, nodes[i].degree):
            j = i if slot < 0 else nodes[i].neighbours[slot]
            if state[j].quad >= 0 and state[j].group < 0:
                state[j].group, queue[end], parent[end], frontier[end] = end, j, end, 1
                end += 1
    groups, head = end, 0
    whole = end == 0 or end > inside or inside == live  # or else new live nodes touch none of the others
    while whole and groups > 1:
        i, head = queue[head], head + 1
        root = _root(parent, state[i].group)
        for slot in range(nodes[i].degree):
            j = nodes[i].neighbours[slot]
            if state[j].quad < 0:
                continue
            if state[j].group < 0:
                state[j].group, queue[end] = root, j
                end, frontier[root] = end + 1, frontier[root] + 1
            other = _root(parent, state[j].group)
            if other != root:
                parent[other], groups = root, groups - 1
                frontier[root] += frontier[other]
        frontier[root] -= 1
        whole = groups == 1 or frontier[root] > 0
    for k in range(end):
        state[queue[k]].group = -1
    return whole


@kernel
def _root(parent: np.ndarray, group: int) -> int:
    while parent[group] != group:
        parent[group] = parent[parent[group]]
        group = parent[group]
    return group


@kernel
def _gather(nodes: Table, state: Table, seed: int, block: np.ndarray) -> int:
    """Fill `block` with the nodes nearest to `seed` on the graph, breadth first; return their number."""
    block[0], state[seed].in_block = seed, True
    head, end = 0, 1
    while head < end < len(block):
        node, head = nodes[block[head]], head + 1
        for slot in range(node.degree):
            j = node.neighbours[slot]
            if not state[j].in_block and end < len(block):
                block[end], state[j].in_block = j, True
                end += 1
    for i in block[:end]:
        state[i].in_block = False
    return end


@kernel
def _lift(state: Table, claims: Table, block: np.ndarray) -> int:
    """Take the block off the quilt; return how many of its nodes were live."""
    live = 0
    for i in block:
        live += state[i].quad >= 0
        _place(state, claims, i, -1, state[i].centre)
        state[i].pending = True
    return live


@kernel
def _grow(
    nodes: Table,
    quads: Table,
    constants: Constants,
    state: Table,
    claims: Table,
    block: np.ndarray,
    clutter: int,
    retrace: Table,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Lift a block and place it node by node, at random or as in `retrace` if that is not empty.

    Returns the log of stage one's terms over the proposal (Rosenbluth's weight), and the clutter left.
    """
    log_weight, clutter = 0.0, clutter + _lift(state, claims, block)
    for k, i in enumerate(block):
        node, g = nodes[i], _conditional(nodes, state, i)
        total = _weigh(node, quads, claims, g)
        factor = _live_factor(nodes, state, i, clutter, constants)
        if len(retrace):
            quad, centre = retrace[k].quad, retrace[k].centre
        else:
            quad = _pick(node, claims, rng.random() * (total + 1 / factor))
            centre = quads[quad].centre if quad >= 0 else _draw(g, rng)
        _place(state, claims, i, quad, centre)
        state[i].pending, clutter = False, clutter - (quad >= 0)

        # The weight of being dead at the conditional mean, spread over the Gaussian, plus that of being live.
        shift = g.mean - node.predicted
        log_weight += np.log((1 + total * factor) / _peak_density(g))
        log_weight -= _quadratic(node.precision[0], node.precision[1], node.precision[2], shift)
        for slot in range(node.degree):
            j = node.neighbours[slot]
            if not state[j].pending:
                coupling, gap = node.coupling[slot], shift - state[j].centre + nodes[j].predicted
                log_weight += constants.ising_coupling * (state[j].quad < 0)
                log_weight -= _quadratic(coupling, 0.0, coupling, gap)
    return log_weight, clutter


@kernel
def _exchange(state: Table, claims: Table, changed: np.ndarray, spare: Table) -> None:
    """Swap the `changed` nodes' places with those in `spare`. Doing it again swaps them back."""
    for i in changed:
        if state[i].quad >= 0:
            claims[state[i].quad].taken = False
    for k, i in enumerate(changed):
        quad, centre, state[i].quad = state[i].quad, state[i].centre, -1
        _place(state, claims, i, spare[k].quad, spare[k].centre)
        spare[k].quad, spare[k].centre = quad, centre


@allocating_kernel
def grow_greedily(
    nodes: Table,
    quads: Table,
    constants: Constants,
    state: Table,
    claims: Table,
    seed: int,
) -> None:
    """Spread from `seed`, giving each node its best candidate where that birth raises the posterior."""
    order = np.empty(len(nodes), np.int32)
    order, clutter = order[: _gather(nodes, state, seed, order)], len(quads)
    _lift(state, claims, order)
    for i in order:
        g = _conditional(nodes, state, i)
        _weigh(nodes[i], quads, claims, g)
        best, to_beat = -1, 1 / _live_factor(nodes, state, i, clutter, constants)
        for p in nodes[i].candidates[: nodes[i].candidate_count]:
            if claims[p].weight > to_beat:
                best, to_beat = p, claims[p].weight
        _place(state, claims, i, best, quads[best].centre if best >= 0 else g.mean)
        state[i].pending, clutter = False, clutter - (best >= 0)


@allocating_kernel
def relax_dead(nodes: Table, state: Table, cos_limit: float) -> np.ndarray:
    """Move the dead nodes towards their conditional means; return which nodes then break an angle."""
    for _ in range(10):
        for i in range(len(nodes)):
            if state[i].quad < 0:
                state[i].centre = _conditional(nodes, state, i).mean
    return np.array([not angles_hold(nodes, state, i, cos_limit) for i in range(len(nodes))])


@kernel
def _propose_single(
    nodes: Table,
    quads: Table,
    constants: Constants,
    state: Table,
    claims: Table,
    i: int,
    clutter: int,
    proposal: Table,
    rng: np.random.Generator,
) -> tuple[int, bool]:
    """Propose another state for node i, by the states' weights (Liu's Metropolised Gibbs step, 1996).

    Returns the move, and whether its place, `proposal[0]`, passes stage one. A dead node that stays dead
    is displaced instead; the chance of that does not depend on where it lies.
    """
    g, own = _conditional(nodes, state, i), state[i].quad
    others = _weigh(nodes[i], quads, claims, g)
    dead = 1 / _live_factor(nodes, state, i, clutter + (own >= 0), constants)
    staying = _weight(quads[own], g) if own >= 0 else dead
    leaving = others + (dead if own >= 0 else 0.0)
    quad = _pick(nodes[i], claims, rng.random() * leaving)
    returning = leaving - (claims[quad].weight if quad >= 0 else dead) + staying
    move, passes = BIRTH if own < 0 else DEATH if quad < 0 else LIVE_SHIFT, rng.random() * returning < leaving
    if own < 0 and not (passes and quad >= 0):
        move, passes, quad = DEAD_SHIFT, True, -1
    if passes:
        proposal[0].quad, proposal[0].centre = quad, quads[quad].centre if quad >= 0 else _draw(g, rng)
    return move, passes


@kernel
def _propose_block(
    nodes: Table,
    quads: Table,
    constants: Constants,
    state: Table,
    claims: Table,
    block: np.ndarray,
    clutter: int,
    proposal: Table,
    saved: Table,
    rng: np.random.Generator,
) -> int:
    """Regrow a block on trial, and return how many nodes would change, or -1 if stage one refuses.

    Those nodes are moved to the front of `block`, and their new places are put in `proposal`.
    """
    for k, i in enumerate(block):
        saved[k] = state[i]
    new, clutter = _grow(nodes, quads, constants, state, claims, block, clutter, saved[:0], rng)
    same = True
    for k, i in enumerate(block):
        proposal[k] = state[i]
        same &= state[i].quad == saved[k].quad >= 0
    if same:
        return 0
    old, _ = _grow(nodes, quads, constants, state, claims, block, clutter, saved, rng)
    if np.log(rng.random()) >= new - old:
        return -1
    count = 0
    for k, i in enumerate(block):
        if not proposal[k].quad == state[i].quad >= 0:
            block[count], proposal[count] = i, proposal[k]
            count += 1
    return count


@allocating_kernel
def run_sweeps(
    nodes: Table,
    quads: Table,
    constants: Constants,
    state: Table,
    claims: Table,
    sweeps: int,
    block_share: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Advance `state` by sweeps of one move per node, of which `block_share` are block moves.

    Returns the (sweep, node) mapping after each sweep, and each move's proposed and accepted counts.
    """
    size, clutter = len(nodes), len(quads)
    for i in range(size):
        clutter -= state[i].quad >= 0
    mappings, tally = np.empty((sweeps, size), np.int32), np.zeros((2, len(MOVES)), np.int64)
    polygon, search = np.empty((2, 16), np.complex128), np.empty((3, size), np.int32)
    members, proposal, saved = np.empty(min(size, LARGEST_BLOCK), np.int32), state.copy(), state.copy()
    for sweep in range(sweeps):
        for visited in range(size):
            if rng.random() < block_share:
                seed, most = int(rng.random() * size), int(2 * ((len(members) + 1) / 2) ** rng.random())
                count = _gather(nodes, state, seed, members[:most])
                count = _propose_block(
                    nodes, quads, constants, state, claims, members[:count], clutter, proposal, saved, rng
                )
                move, passes = BLOCK, count >= 0
            else:
                move, passes = _propose_single(
                    nodes, quads, constants, state, claims, visited, clutter, proposal, rng
                )
                count, members[0] = 1, visited
                tally[0, BIRTH] += move == DEAD_SHIFT
            tally[0, move] += 1
            if not passes:
                continue

            changed, left, accept = members[:count], clutter, True
            _exchange(state, claims, changed, proposal)
            for k, j in enumerate(changed):
                left += (proposal[k].quad >= 0) - (state[j].quad >= 0)
                accept = accept and angles_hold(nodes, state, j, constants.cos_limit)
            if accept and constants.one_piece and move not in (LIVE_SHIFT, DEAD_SHIFT):
                accept = _stays_whole(nodes, state, changed, len(quads) - left, search)
            if accept:
                penalty = constants.overlap_penalty
                deficit = np.log(rng.random()) + penalty * _overlap(nodes, quads, state, changed, polygon)
                if deficit > 0:  # or else the move passes whatever the old overlap was
                    _exchange(state, claims, changed, proposal)
                    accept = deficit < penalty * _overlap(nodes, quads, state, changed, polygon)
                    _exchange(state, claims, changed, proposal)
            if accept:
                clutter, tally[1, move] = left, tally[1, move] + 1
            else:
                _exchange(state, claims, changed, proposal)
        for i in range(size):
            mappings[sweep, i] = state[i].quad
    return mappings, tally
