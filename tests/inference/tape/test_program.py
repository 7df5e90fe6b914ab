import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import i0e, i1e
from scipy import special

from cardiobayes.inference.graph.density import Density, gradients
from cardiobayes.inference.tape import Program, Reference, Translator
from cardiobayes.models import ZOO


def assert_matches_pytensor(example, point, outputs, rtol=1e-9):
    """Record at one point and play at another, so that nothing can have been frozen by mistake."""
    program, reference = Program(Translator(example), outputs), Reference(point)
    program(*(np.ravel(value).astype(float) for value in point.values()))
    for part, output in zip(program.parts, outputs, strict=True):
        np.testing.assert_allclose(part, reference[output], rtol=rtol, atol=1e-9)


MOVES = [
    lambda a, b: a + b,
    lambda a, b: a - 2.5 * b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b**2),
    lambda a, b: pt.switch(a > 0.123, a, b),
    lambda a, b: pt.maximum(a, b + 0.01) - pt.minimum(a, 0.3),
    lambda a, b: pt.log(pt.exp(pt.tanh(a)) * (1 + b**2)),
    lambda a, b: pt.sigmoid(a) + pt.softplus(b),
    lambda a, b: pt.log1p(abs(a)) * pt.sqrt(1 + b**4) ** -3,
    lambda a, b: a.sum(axis=0, keepdims=True) * b / 7,
    lambda a, b: a.mean(axis=1, keepdims=True) - b.sum() / 99,
    lambda a, b: a[::-1] * b[:, 0][:, None],
    lambda a, b: pt.concatenate([a[:, :1], a[:, :-1]], axis=1) + b,
    lambda a, b: pt.dot(pt.tanh(a), b[0])[:, None] / 50,
    lambda a, b: a.clip(-0.5, 0.7) * ((a > 0.1) & ~(b < -0.1)),
    lambda a, b: pt.erf(a) * pt.gammaln(1 + abs(b.mean(axis=0))) + pt.erfc(b) * pt.erfcx(abs(a)),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    rows, columns = [(3, 5), (700, 4), (6, 6), (2, 1100)][seed % 4]
    whole, row, column, label = pt.dmatrix(), pt.dvector(), pt.dvector(), pt.lvector()

    def draw():
        values = [rng.normal(size=shape) for shape in [(rows, columns), rows, columns]]
        return dict(zip([whole, row, column], values, strict=True)) | {label: rng.integers(-2, 2, rows)}

    pool = [
        whole,
        row[:, None],
        column[None],
        column[label][:, None],
        row[rng.integers(rows, size=rows)][:, None],
    ]
    for _ in range(8):
        a, b = (pool[i] + pt.zeros_like(whole) for i in rng.integers(len(pool), size=2))
        pool.append(MOVES[rng.integers(len(MOVES))](a, b))
    cost = sum(value.sum() for value in pool[-3:])
    gradients = pt.grad(cost, [whole, row, column], disconnected_inputs="ignore")
    assert_matches_pytensor(draw(), draw(), [pool[-1], cost, *gradients], rtol=1e-7)


@pytest.mark.parametrize(("symbolic", "numeric"), [(pt.exp, np.exp), (pt.log, np.log), (pt.log1p, np.log1p)])
def test_exp_and_log_have_full_precision_and_the_usual_edge_cases(symbolic, numeric):
    x, rng = pt.dvector(), np.random.default_rng(0)
    special = [0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, -800, 800]
    values = np.concatenate(
        [special, rng.uniform(-700, 700, 2000), 10 ** rng.uniform(-300, 300, 2000), rng.random(999)]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            Program(Translator({x: values}), [symbolic(x)])(values), numeric(values), rtol=2e-15
        )


def test_bessel_functions():
    x, values = pt.dvector(), np.append(np.linspace(-30, 30, 999), np.geomspace(1e-3, 1e9, 999))
    result = Program(Translator({x: values}), [i0e(x), i1e(x)])(values)
    np.testing.assert_allclose(
        result, np.append(special.i0e(values), special.i1e(values)), rtol=1e-10, atol=1e-11
    )


@pytest.mark.parametrize("name", ZOO)
def test_every_model_and_its_gradient(study, name):
    model, rng = ZOO[name].build(study), np.random.default_rng(1)
    start = model.initial_point()
    example = {value: start[value.name] for value in model.value_vars}
    point = {
        value: x + rng.normal(0, 0.02, x.shape) if x.dtype.kind == "f" else rng.integers(0, 2, x.shape)
        for value, x in example.items()
    }
    logps = [logp.sum() for logp in model.logp(sum=False)]
    assert_matches_pytensor(example, point, [*logps, *pt.grad(sum(logps), model.continuous_value_vars)])


def test_a_program_survives_pickling_after_use():
    x = pt.dvector()
    program = Program(Translator({x: np.ones(3)}), [pt.gammaln(x) + pt.dot(x, np.ones((3, 3)))])
    expected = program(np.array([1.0, 2, 3])).copy()
    program(np.ones(3))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(program))(np.array([1.0, 2, 3])), expected)


def test_shapes_that_change_with_the_point(caplog):
    x = pt.dvector()
    program = Program(Translator({x: np.array([1.0, -1, -1])}), [x[x > 0].mean()])
    assert program(np.array([1.0, 3, -1])) == 2
    assert program(np.array([5.0, -3, -1])) == 5
    assert caplog.text.count("PyTensor will compile") == 1


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: pt.constant([2.0, 3, 4])[x > 0].sum(), 5),
        (lambda x: x[x > 0].size, 2),
        (lambda x: x[: (x > 0).sum()].sum(), 4),
    ],
)
def test_a_selection_that_starts_empty_is_not_taken_for_a_constant(build, expected):
    x = pt.dvector()
    assert Program(Translator({x: -np.ones(3)}), [build(x)])(np.array([1.0, 3, -1])) == expected


def test_the_reciprocal_of_a_whole_number_is_not_rounded():
    x = pt.dvector()
    assert Program(Translator({x: np.ones(1)}), [x * pt.reciprocal(20)])(np.ones(1)) == pytest.approx(
        0.05, rel=1e-7
    )


def test_the_log_of_a_product_of_two_negatives():
    x, y = pt.dvector(), pt.dvector()
    program = Program(Translator({x: np.ones(2), y: np.ones(3)}), [pt.log(x[:, None] * y)])
    np.testing.assert_allclose(
        program(np.array([-1.0, -2]), np.array([-1.0, -1, -3])), np.log([1, 1, 3, 2, 2, 6])
    )


def test_an_operation_that_the_tape_cannot_hold_goes_to_pytensor(caplog):
    x = pt.dvector()
    assert Program(Translator({x: np.ones(1)}), [abs(x + 4j)])(np.array([3.0])) == pytest.approx(5)
    assert "PyTensor will compile" in caplog.text


def test_densities_stay_finite_far_into_the_tails():
    with pm.Model(coords={"pixel": range(2)}) as model:
        x = pm.Flat("x", dims="pixel")
        pm.Bernoulli("yes", logit_p=x, observed=[0, 1])
        pm.Categorical("which", logit_p=pt.stack([30 * x, 0 * x], axis=1), observed=[1, 0])
        pm.Mixture("either", [0.5, 0.5], [pm.Normal.dist(x, 1), pm.Normal.dist(2 * x, 1)], observed=[0.0, 0])
    density = Density(model)
    program = density.program([density.logp, *gradients(density.logp, density.variables)])
    each = -40 - 1200 - 800 + np.log(0.5) - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(program(density.flatten({"x": np.array([40.0, -40])})), [2 * each, -71, 71])
    assert not density.mixed_terms


def test_the_tape_matches_the_pytensor_backend_on_a_perfusion_model(tiny):
    densities = [Density(ZOO["fermi-hbm"].build(tiny), backend=backend) for backend in ("tape", "pytensor")]
    state = densities[0].start.copy()
    state[6:-1] += np.random.default_rng(0).normal(0, 0.02, len(state) - 7)  # all but the labels
    state[densities[0].indices(v for v in densities[0].variables if v.name == "mbf_mu")] = 1, 0.5
    taped, compiled = (d.program([d.logp, d.per_pixel])(state) for d in densities)
    assert np.isfinite(taped).all()
    np.testing.assert_allclose(taped, compiled, rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_large_constant_matrix_loses_no_precision(order, precision):
    rng, x, y = np.random.default_rng(0), pt.dvector(), pt.dvector()
    matrix = np.asarray(rng.normal(size=(103, 201)).astype(precision), float, order=order)
    example, point = ({x: rng.normal(size=103), y: rng.normal(size=201)} for _ in range(2))
    program = Program(Translator(example), [pt.dot(x, matrix), pt.dot(matrix, y)])
    expected = np.append(point[x] @ matrix, matrix @ point[y])
    np.testing.assert_allclose(program(*point.values()), expected, rtol=0, atol=1e-12)
