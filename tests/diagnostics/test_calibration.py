import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

from cardiobayes.diagnostics import calibrate


def build(assumed_sd):
    """The simulator's noise is always 1."""
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.Normal("mean"),
            dist=lambda mean, size: pm.Normal.dist(mean, 1, size=size),
            logp=lambda value, mean: pm.logp(pm.Normal.dist(mean, assumed_sd), value),
            observed=np.zeros(5),
        )
    return model


def test_a_density_that_disagrees_with_its_simulator_is_flagged():
    right, wrong = (
        calibrate(lambda sd=sd: build(sd), 25, draws=40, chains=1, random_seed=1, progressbar=False)
        for sd in (1, 0.3)
    )
    assert right.passed and not wrong.passed
    assert wrong.table.loc["mean", "verdict"] == "the posterior is too narrow"
    assert len(wrong.plot().axes) == 2
    plt.close("all")
