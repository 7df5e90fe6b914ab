import numpy as np

from cardiobayes.imaging.tagging.quads import CORNERS, Quads
from cardiobayes.inference.tagging.quilt import restricted_modes, sample_quilt
from cardiobayes.models.tagging.prior import QuiltPrior
from cardiobayes.models.tagging.quilt import Lattice, Prediction, quilt_model

ROW = Lattice(np.array([[k, 0] for k in range(6)]))


def empty_model(**prior):
    prediction = Prediction(ROW.indices * 1.0, np.tile(CORNERS, (6, 1, 1)), np.tile(np.eye(2), (6, 1, 1)))
    none = Quads(np.empty((0, 2)), np.empty((0, 4, 2)), np.empty(0))
    return quilt_model(ROW, prediction, none, spacing=1.0, area=10.0, prior=QuiltPrior(**prior))


def test_modes_go_to_the_surest_claimant_and_the_largest_piece():
    columns = [
        [0] * 10,
        [1] * 10,
        [2] * 7 + [-1] * 3,  # never in doubt while live, so it is served first
        [3] * 3 + [7] * 3 + [2] * 4,
        [4] * 4 + [-1] * 6,  # not resilient
        [5] * 10,  # cut off from the rest
    ]
    assert restricted_modes(np.array(columns).T, empty_model(one_piece=True)).tolist() == [
        0,
        1,
        2,
        -1,
        -1,
        -1,
    ]
    assert restricted_modes(np.array(columns).T, empty_model()).tolist() == [0, 1, 2, -1, -1, 5]


def test_a_frame_without_quads_gives_a_dead_quilt():
    draws = sample_quilt(empty_model(), random_seed=0)
    assert (draws.mappings == -1).all()
    assert not draws.probability.any()
