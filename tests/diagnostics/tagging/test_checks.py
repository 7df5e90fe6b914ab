import arviz as az
import numpy as np
import pytest
import xarray as xr

from cardiobayes.diagnostics.tagging import quilt_convergence, tracking_checks


def result(centre=(0, 0), **fit):
    counts = np.random.default_rng(0).integers(30, 35, (4, 200, 3))
    counts[:, :, 0], counts[0, :, 2] = 30, counts[0, :, 2] + 10
    agree = np.ones((3, 20), dtype=bool)
    agree[2, :5] = False
    good = {"aligned_share": [1, 1, 1], "folded_share": [0, 0, 0], "largest_step": [0, 0.2, 0.2]}
    tree = xr.DataTree.from_dict(
        {
            "quilt": xr.Dataset(
                {
                    "live_quads": (("chain", "draw", "frame"), counts),
                    "chains_agree": (("frame", "node"), agree),
                }
            ),
            "fit": xr.Dataset({name: ("frame", values) for name, values in (good | fit).items()}),
            "constant_data": xr.Dataset(
                {
                    "wall": (("x", "y"), [[False, True]]),
                    "cavity": (("x", "y"), [[True, False]]),
                    "centre": ("axis", list(centre)),
                }
            ),
        }
    )
    tree.attrs["wall_source"] = "mask"
    return tree


def test_convergence_matches_arviz_and_sees_a_stray_chain():
    found, counts = quilt_convergence(result()), result()["quilt"]["live_quads"].values
    assert np.isnan(found["rhat"][0])
    assert found["rhat"][1] == pytest.approx(az.rhat(counts[..., 1], method="split"))
    assert found["rhat"][2] > 2
    assert found["agreement"].values.tolist() == [1, 1, 0.75]


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        ({"aligned_share": [1, 0.2, 0.3]}, "not followed in frames 1 to 2"),
        ({"folded_share": [0.1, 0, 0.1]}, "collapses in frames 0, 2"),
        ({"centre": (0, 1)}, "not in a cavity"),
        ({"largest_step": [0, 1.9, 0]}, "at once in frame 1"),
        ({"stray_share": [0, 0, 0.2]}, "usual path in frame 2"),
    ],
)
def test_each_fault_is_named_with_its_frames(fit, words):
    disagreement, fault = (check.sentence for check in tracking_checks(result(**fit)) if not check.passed)
    assert "in frame 2" in disagreement
    assert words in fault
