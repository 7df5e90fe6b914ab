import json
import shutil
from pathlib import Path

import arviz as az
import nibabel as nib
import numpy as np

from cardiobayes.diagnostics import lesion_probability
from cardiobayes.workflows.cli import main


def test_a_result_of_the_first_release_opens_whole_and_redraws(tmp_path):
    """Version 0.1.0 wrote this folder from `simulate_perfusion`, with its own default model."""
    shutil.unpack_archive(Path(__file__).with_name("saved-by-0.1.0.zip"), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["report", str(tmp_path)]) == 0
    assert all((tmp_path / name).read_bytes() == content for name, content in before.items())
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads(before["summary.json"])["finding"] in page and "Labelled lesion" in page
    with az.from_netcdf(tmp_path / "posterior.nc") as trace:
        assert {"mbf", "tissue", "lesion_step", "half_time"} <= set(trace["posterior"].data_vars)
        saved = nib.load(tmp_path / "lesion_probability.nii.gz").get_fdata().squeeze()
        where = trace["curves"]["x"].values, trace["curves"]["y"].values
        np.testing.assert_allclose(lesion_probability(trace), saved[where], atol=1e-6)
