import numpy as np
import pytest

from cardiobayes.imaging.perfusion.curves import Curves
from cardiobayes.imaging.perfusion.input_function import BloodCurve

from ..boluses import FINE, bolus


@pytest.mark.parametrize("seed", range(10))
def test_the_cavity_shows_a_table_at_the_wrong_scale_but_may_be_saturated(seed):
    times = np.arange(60.0)
    blood = np.interp(times, FINE, bolus(np.random.default_rng(seed))[1])

    def doubt(scale, cavity):
        curves = Curves(np.zeros((1, 60)), times, BloodCurve("table", times, scale * blood), 7.0)
        return curves.differs_from_cavity(0.2 + cavity)

    assert doubt(1, blood) is None
    assert doubt(1, 1 - np.exp(-blood)) is None
    assert "2 times" in doubt(0.5, blood)
    assert "0.5 times" in doubt(2, blood)
