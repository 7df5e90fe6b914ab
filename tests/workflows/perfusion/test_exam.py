import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from cardiobayes.imaging.formats.dicom_exam import find_exam
from cardiobayes.models import simulate_scanner
from cardiobayes.workflows.cli import main

from ...imaging.writers import IDENTIFIERS, short_axis_affine, write_dicom


def write_series(folder, number, description, series=None, times=None, **options):
    def describe(data, *_):
        data.SeriesDescription = f"{IDENTIFIERS[0]} {description}"

    if series is None:
        series, times = np.ones((6, 6, 1, 2)), [0, 1]
    write_dicom(folder, series, times, number=number, start=1000.0 * number, edit=describe, **options)


def test_a_folder_with_stress_and_rest_gives_one_report(tmp_path):
    for number, state, flow, deficit in (4, "REST", 1.0, 0), (9, "Stress", 2.5, 0.5):
        phantom = simulate_scanner(11, deficit=deficit, flow=flow, pixels=260, frames=36, breathing=1)
        affine = short_axis_affine(pixel=(phantom.pixel_size,) * 2)
        write_series(
            tmp_path / "exam", number, state, phantom.series[:, :, None], phantom.times, affine=affine
        )
    write_series(tmp_path / "exam", 12, "stress cine")
    out = tmp_path / "out"
    quick = ["--chains=2", "--tune=100", "--draws=60", "--cores=1", "--quiet", "--saturation-time=100"]
    assert main(["perfusion", str(tmp_path / "exam"), "--out", str(out), *quick]) == 0
    summary = json.loads((out / "summary.json").read_text())
    assert summary["reserve_whole_heart"] == pytest.approx(2.2, rel=0.2)
    table = pd.read_csv(out / "territories.csv").query("quantity == 'reserve' and layer == 'whole'")
    assert list(table["segment"]) == ["LAD", "RCA", "LCx", "whole heart"]
    assert nib.load(out / "rest" / "myocardium.nii.gz").get_fdata().sum() == pytest.approx(260, rel=0.2)
    report = (out / "report.html").read_text()
    assert report.count("<img") == 3 and IDENTIFIERS[0] not in report
    assert main(["report", str(out)]) == 0 and (out / "report.html").read_text().count("<img") == 3


def test_a_series_per_slice_is_joined_and_corrected_copies_are_passed_over(tmp_path):
    for number, description in enumerate(["stress", "stress moco", "rest"]):
        for index in range(2):
            affine = short_axis_affine()
            affine[:, 3] += index * affine[:, 2]
            write_series(tmp_path, 10 * number + index + 1, description, affine=affine)
    assert find_exam(tmp_path) == {"stress": f"{tmp_path}:1,2", "rest": f"{tmp_path}:21,22"}


@pytest.mark.parametrize(
    "descriptions", [("perf", "perf"), ("stress", "stress", "rest"), ("stress/rest", "rest")]
)
def test_an_ambiguous_folder_is_asked_about(tmp_path, capsys, descriptions):
    for number, description in enumerate(descriptions, 1):
        write_series(tmp_path / "exam", number, description)
    assert main(["perfusion", str(tmp_path / "exam"), "--out", str(tmp_path / "out")]) == 2
    assert "FOLDER:STRESS --rest FOLDER:REST" in capsys.readouterr().err
