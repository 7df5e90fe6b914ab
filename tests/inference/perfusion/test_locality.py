import numpy as np
import pytensor.tensor as pt
import pytest

from cardiobayes.inference.graph.locality import Locality
from cardiobayes.inference.tape import Translator

x, k, shared = pt.dvector("x"), pt.lvector("k"), pt.dvector("shared")
LEFT, RIGHT, SQUARE = np.array([0, 1, 2]), np.array([1, 2, 3]), np.arange(16.0).reshape(4, 4)


def kinds(expression):
    locality = Locality(
        Translator({x: np.arange(4.0), k: np.zeros(4, int), shared: np.ones(4)}), {x: 0, k: 0}
    )
    reaches = [locality.reach(term) for term in locality.terms(expression)]
    return ["none" if not r else "pixel" if r.is_pixel else "edge" if r.is_edge else "mixed" for r in reaches]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (shared.sum() * x.shape[0], ["none"]),
        (pt.exp(x) * shared[k], ["pixel"]),
        (pt.dot(x[:, None] * shared, SQUARE)[:, 1:].sum(axis=1), ["pixel"]),
        (-2 * (x**2).sum() + shared[0] - abs(x[LEFT] - x[RIGHT]).sum() / 3, ["pixel", "none", "edge"]),
        (x[1:] - x[:-1], ["edge"]),
        (x.mean() ** 2, ["mixed"]),
        (x - x.mean(), ["mixed"]),
        (x * x[[1, 2, 3, 0]], ["edge"]),
        (pt.exp(x[[0, 0, 1, 3, 3]]), ["pixel"]),
        (pt.special.softmax(x), ["mixed"]),
        (pt.dot(SQUARE, x), ["mixed"]),
        (x[:, None] * x[None], ["mixed"]),
        (x[k], ["mixed"]),
        (pt.cumsum(x), ["mixed"]),
        (x[LEFT] * x[LEFT[::-1]], ["mixed"]),  # an edge from a pixel to itself
        (x[LEFT] * x[RIGHT] * x[LEFT[::-1]], ["mixed"]),
        (1 / x.sum(), ["mixed"]),
    ],
)
def test_terms_are_local_only_where_the_graph_proves_it(expression, expected):
    assert kinds(expression) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s[1:] * s[:-1],
        lambda s: s * (pt.roll(s, 1, 0) + pt.roll(s, 1, 1)),
        lambda s: pt.eq(s[:, 1:], s[:, :-1]).sum() / 3,
    ],
)
def test_an_images_neighbours_are_edges_with_the_same_total(build):
    image = pt.lmatrix()
    translator = Translator({image: np.random.default_rng(0).integers(0, 2, (3, 4))})
    locality, expression = Locality(translator, {image: None}), build(2.0 * image - 1)
    terms = list(locality.terms(expression))
    assert all(locality.reach(term).is_edge for term in terms)
    assert sum(translator.reference[term].sum() for term in terms) == pytest.approx(
        translator.reference[expression].sum()
    )
