"""The reversible-jump chain against the exact posterior of a four-node quilt."""

import itertools
from dataclasses import replace
from functools import cache
from math import factorial

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial import Delaunay

from cardiobayes.imaging.tagging.quads import CORNERS, Quads
from cardiobayes.inference.tagging import moves
from cardiobayes.inference.tagging.quilt import greedy_start, sample_quilt
from cardiobayes.models.tagging.prior import QuiltPrior
from cardiobayes.models.tagging.quilt import Lattice, Prediction, quilt_model

# The ends of the row are not neighbours, so some statuses are in two pieces.
INDICES = np.array([[0, 0], [1, 0], [2, 0], [1, 1]])
COVARIANCE = np.array([[[0.3, 0.1], [0.1, 0.2]], np.eye(2) / 4, [[0.15, -0.05], [-0.05, 0.4]], np.eye(2) / 5])
CENTRES = np.array([[0.1, -0.1], [0.65, 0.1], [1.35, -0.1], [2.1, 0.2], [1.2, 0.8]])
WIDTHS = np.array([0.9, 1.2, 0.7, 1.0, 1.1])  # upright squares, whose overlap has a closed form
CERTAINTY = np.array([0.7, 0.55, 0.6, 0.75, 0.4])
AREA = 2.0
PRIOR = QuiltPrior(
    coherence_sd=0.6,
    angle_limit=40,
    overlap_penalty=2.5,
    ising_coupling=0.3,
    live_log_odds=-0.4,
    one_piece=True,
)
PAIRS = [(i, j) for i, j in itertools.combinations(range(4), 2) if np.abs(INDICES[i] - INDICES[j]).max() == 1]
Z_LIMIT = 4.5  # about 40 comparisons, each with an estimated standard error


def small_model(prior=PRIOR):
    prediction = Prediction(INDICES.astype(float), np.tile(CORNERS, (4, 1, 1)), COVARIANCE)
    quads = Quads(CENTRES, CENTRES[:, None] + WIDTHS[:, None, None] * CORNERS, CERTAINTY)
    return quilt_model(Lattice(INDICES), prediction, quads, spacing=1.0, area=AREA, prior=prior)


def is_one_piece(indices, live):
    image = np.zeros(indices.max(axis=0) + 1)
    image[tuple(indices[live].T)] = 1
    return ndimage.label(image, np.ones((3, 3)))[1] <= 1


def angles_allowed(centres, predicted, pairs, limit):
    """Equation 1's third factor, for (..., node) complex centres."""
    allowed = np.ones(centres.shape[:-1], dtype=bool)
    for apex in range(len(predicted)):
        around = [j if i == apex else i for i, j in pairs if apex in (i, j)]
        for j, k in itertools.combinations(around, 2):
            now, then = (
                np.angle((c[..., j] - c[..., apex]) / (c[..., k] - c[..., apex]))
                for c in (centres, predicted)
            )
            allowed &= np.cos(now - then) > np.cos(np.radians(limit))
    return allowed


def mapping_weights(mapping, rng, samples):
    """Unbiased estimates of a mapping's weight; dead centres are drawn from the Gaussian factors."""
    live, dead = mapping >= 0, np.repeat(mapping < 0, 2)
    precision = np.zeros((4, 2, 4, 2))
    for i in range(4):
        precision[i, :, i] = np.linalg.inv(COVARIANCE[i])
    for i, j in PAIRS:
        coupling = np.eye(2) / PRIOR.coherence_sd**2 / np.abs(INDICES[i] - INDICES[j]).sum()
        for a, b, sign in ((i, i, 1), (j, j, 1), (i, j, -1), (j, i, -1)):
            precision[a, :, b] += sign * coupling
    covariance = np.linalg.inv(precision.reshape(8, 8))
    known = (CENTRES[mapping] - INDICES).ravel()[~dead]
    weight = stats.multivariate_normal(cov=covariance[~dead][:, ~dead]).pdf(known) if live.any() else 1.0
    free = rng.standard_normal((samples, 8)) @ np.linalg.cholesky(covariance).T
    kriging = np.linalg.solve(covariance[~dead][:, ~dead], covariance[~dead])
    centres = INDICES + (free + (known - free[:, ~dead]) @ kriging).reshape(-1, 4, 2)

    weight = weight * angles_allowed(centres @ [1, 1j], INDICES @ [1, 1j], PAIRS, PRIOR.angle_limit)
    widths = np.where(live, WIDTHS[mapping], 1.0)
    for i, j in PAIRS:
        sides = np.clip(
            (widths[i] + widths[j]) / 2 - np.abs(centres[:, i] - centres[:, j]), 0, widths[[i, j]].min()
        )
        weight = weight * np.exp(
            PRIOR.ising_coupling * (live[i] == live[j]) - PRIOR.overlap_penalty * sides.prod(axis=1)
        )
    clutter, taken = len(CENTRES) - live.sum(), np.isin(np.arange(len(CENTRES)), mapping)
    betas = np.where(
        taken,
        stats.beta.pdf(CERTAINTY, *PRIOR.live_certainty),
        stats.beta.pdf(CERTAINTY, *PRIOR.clutter_certainty),
    )
    return (
        weight * betas.prod() * AREA**-clutter * factorial(clutter) * np.exp(PRIOR.live_log_odds * live.sum())
    )


def features(mappings):
    """Indicators of each node's quad, and of each pattern of statuses."""
    holds = mappings[..., None] == np.arange(-1, len(CENTRES))
    pattern = ((mappings >= 0) @ 2 ** np.arange(4))[..., None] == np.arange(16)
    return np.concatenate([holds.reshape(*mappings.shape[:-1], -1), pattern], axis=-1)


@cache
def exact_frequencies(one_piece=True, repeats=40):
    rng = np.random.default_rng(0)
    every = np.array(list(itertools.product(range(-1, len(CENTRES)), repeat=4)))
    allowed = np.array(
        [
            m
            for m in every
            if len(set(m[m >= 0])) == (m >= 0).sum() and (not one_piece or is_one_piece(INDICES, m >= 0))
        ]
    )
    samples = [repeats * (1000 if (m < 0).sum() > 1 else 100) for m in allowed]
    weights = np.array(
        [
            mapping_weights(m, rng, n).reshape(repeats, -1).mean(axis=1)
            for m, n in zip(allowed, samples, strict=True)
        ]
    )
    return (weights / weights.sum(axis=0)).T @ features(allowed)


def largest_z(model, block_share, run_sweeps=moves.run_sweeps, sweeps=100_000, one_piece=True):
    """The worst gap between the chain's frequencies and the exact ones, in Monte Carlo standard errors."""
    rng = np.random.default_rng(1)
    start = greedy_start(small_model(), rng)
    mappings, _ = run_sweeps(model.nodes, model.quads, model.constants, *start, sweeps, block_share, rng)
    batches, exact = (
        features(mappings).reshape(40, sweeps // 40, -1).mean(axis=1),
        exact_frequencies(one_piece),
    )
    # Rare states can be missed by every batch, so the error is at least that of independent draws.
    variance = (batches.var(axis=0, ddof=1) + exact.var(axis=0, ddof=1)) / 40 + (
        exact.mean(axis=0) + 1e-6
    ) / sweeps
    return np.max(np.abs(batches.mean(axis=0) - exact.mean(axis=0)) / np.sqrt(variance))


@pytest.mark.parametrize("block_share", [0.0, 0.2, 1.0], ids=["single nodes", "mixed", "blocks only"])
def test_frequencies_match_the_exact_posterior(block_share):
    assert largest_z(small_model(), block_share) < Z_LIMIT


def test_frequencies_match_when_the_quilt_may_lie_in_pieces():
    assert largest_z(small_model(replace(PRIOR, one_piece=False)), 0.1, one_piece=False) < Z_LIMIT


@pytest.mark.parametrize("block_share", [0.0, 1.0], ids=["single nodes", "blocks only"])
@pytest.mark.parametrize(
    "removed",
    [
        {"overlap_penalty": 0},
        {"ising_coupling": 0},
        {"angle_limit": 180},
        {"coherence_sd": 1e6},
        {"live_log_odds": 0},
        {"one_piece": False},
        {"live_certainty": PRIOR.clutter_certainty},
    ],
    ids=lambda removed: next(iter(removed)),
)
def test_the_comparison_fails_without_a_term(removed, block_share):
    assert largest_z(small_model(replace(PRIOR, **removed)), block_share, sweeps=40_000) > 2 * Z_LIMIT


def random_model(rng):
    """A ragged lattice with holes, noisy quads and clutter, under a prior loose enough for much traffic."""
    indices = np.argwhere(rng.random((7, 6)) < 0.75)
    centres = np.vstack([indices + rng.normal(0, 0.15, indices.shape), rng.uniform(0, 6, (15, 2))])
    quads = Quads(centres, centres[:, None] + CORNERS, rng.uniform(0.1, 0.7, len(centres)))
    size = len(indices)
    prediction = Prediction(
        indices.astype(float), np.tile(CORNERS, (size, 1, 1)), np.tile(np.eye(2) / 4, (size, 1, 1))
    )
    prior = QuiltPrior(coherence_sd=0.4, ising_coupling=0.0, live_log_odds=rng.uniform(-2, 1), one_piece=True)
    return quilt_model(Lattice(indices), prediction, quads, spacing=1.0, area=30.0, prior=prior)


@pytest.mark.parametrize("seed", range(8))
def test_no_move_breaks_the_piece_the_mapping_or_an_angle(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    indices, (state, claims) = model.lattice.indices, greedy_start(model, rng)
    accepted, centres = 0, []
    for _ in range(300):
        live = state["quad"] >= 0
        assert is_one_piece(indices, live)
        assert sorted(state["quad"][live]) == list(np.flatnonzero(claims["taken"]))
        assert np.array_equal(state["centre"][live], model.quads["centre"][state["quad"][live]])
        centres.append(state["centre"].copy())
        accepted += moves.run_sweeps(model.nodes, model.quads, model.constants, state, claims, 1, 0.1, rng)[
            1
        ][1]
    pairs = np.argwhere(np.triu(np.abs(indices[:, None] - indices).max(axis=2) == 1))
    assert angles_allowed(np.array(centres), indices @ [1, 1j], pairs, 45).all()
    assert np.all(accepted[[moves.BIRTH, moves.DEATH, moves.DEAD_SHIFT, moves.BLOCK]] > 10)


@pytest.mark.parametrize("seed", range(4))
def test_a_death_is_refused_exactly_at_articulation_points(seed):
    model = random_model(np.random.default_rng(seed))
    live, state = (
        model.lattice.largest_piece(np.arange(len(model.nodes)) % 3 > 0),
        np.zeros(len(model.nodes), moves.STATE),
    )
    state["group"], search = -1, np.empty((3, len(live)), np.int32)
    for node in np.flatnonzero(live):
        rest = live & (np.arange(len(live)) != node)
        state["quad"] = np.where(rest, 0, -1)
        whole = moves._stays_whole(model.nodes, state, np.array([node], np.int32), int(rest.sum()), search)
        assert whole == is_one_piece(model.lattice.indices, rest)


def test_block_moves_free_a_quilt_that_sits_one_tag_off():
    indices, centres = np.argwhere(np.ones((5, 5))), np.argwhere(np.ones((8, 5))) - [1.0, 0.0]
    quads = Quads(centres, centres[:, None] + CORNERS, np.full(len(centres), 0.9))
    prediction = Prediction(
        np.add(indices, [0.3, 0]), np.tile(CORNERS, (25, 1, 1)), np.tile(np.eye(2) / 6, (25, 1, 1))
    )
    model = quilt_model(Lattice(indices), prediction, quads, spacing=1.0, area=40.0, prior=QuiltPrior())
    right = np.arange(25) + 5

    def share_right(block_share):
        state, claims = np.zeros(25, moves.STATE), np.zeros(40, moves.CLAIM)
        state["quad"], state["centre"], state["group"] = right + 5, model.quads["centre"][right + 5], -1
        claims["taken"][right + 5] = True
        arguments = model.nodes, model.quads, model.constants, state, claims, 300, block_share
        return np.mean(moves.run_sweeps(*arguments, np.random.default_rng(0))[0][-1] == right)

    assert share_right(0.0) == 0
    assert share_right(0.02) > 0.9
    assert np.array_equal(sample_quilt(model, random_seed=0).mode, right)


@pytest.mark.parametrize("seed", range(5))
def test_shared_area_matches_point_counting(seed):
    rng = np.random.default_rng(seed)
    first, second = CORNERS + rng.uniform(-0.2, 0.2, (2, 4, 2))
    offset, points = rng.uniform(-0.8, 0.8, 2), rng.uniform(-1, 1, (100_000, 2))
    both = (
        np.mean([Delaunay(quad).find_simplex(points) >= 0 for quad in (first, second + offset)], axis=0) == 1
    )
    area = moves.shared_area(first @ [1, 1j], second @ [1, 1j], complex(*offset), np.empty((2, 16), complex))
    assert area == pytest.approx(4 * both.mean(), abs=4 * 4 * stats.sem(both) + 1e-4)
