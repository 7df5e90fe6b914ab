import gzip
import json
import re
import shutil

import arviz as az
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from cardiobayes import inference
from cardiobayes.models import Lesion
from cardiobayes.workflows.cli import main

from ...imaging.writers import (
    IDENTIFIERS,
    short_axis_affine,
    small_scan,
    write_dicom,
    write_nifti,
    write_times,
)

# In the usual display the septum is towards -x, so this is the inferolateral segment.
WEAK = Lesion(angle=30, width=56, deficit=0.5)
SERIES, TIMES, WALL, POOL = small_scan(lesions=[WEAK], contrast_to_noise=20)
CENTRE = np.argwhere(POOL).mean(axis=0)
INSERTION = CENTRE + 12 * np.array([np.cos(np.radians(-120)), np.sin(np.radians(-120))])
SQUARE = short_axis_affine(pixel=(1.5, 1.5))
QUICK = ["--chains=2", "--tune=100", "--draws=100", "--cores=1", "--quiet", "--linear"]


def perfusion(folder, out, *words, series=SERIES, wall=WALL, pool=POOL, affine=SQUARE):
    files = {"series": series, "wall": wall, "pool": pool}
    series, wall, pool = (
        str(write_nifti(folder / f"{name}.nii", values[:, :, None], affine)) for name, values in files.items()
    )
    times = str(write_times(folder / "times.csv", TIMES))
    masks = ["--myocardium", wall, "--blood-pool", pool]
    return main(["perfusion", series, *masks, "--times", times, "--out", str(folder / out), *QUICK, *words])


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Two slices of DICOM, through the default model."""
    folder = tmp_path_factory.mktemp("perfusion")
    dicom = write_dicom(folder / "<img src=x>", np.stack([SERIES] * 3, axis=2), TIMES, affine=SQUARE)
    labels = str(
        write_nifti(folder / "labels.nii", np.dstack([2 * WALL + POOL] * 3).astype(np.uint8), SQUARE)
    )
    words = ["--myocardium", labels, "--blood-pool", labels, "--slices=1,2", "--levels=mid,basal"]
    words += ["--insertion={},{}".format(*INSERTION), "--out", str(folder / "out")]
    assert main(["perfusion", str(dicom), *words, *QUICK]) == 0
    return folder / "out"


def test_a_quick_result_says_that_it_is_a_preview(tmp_path, capsys):
    assert perfusion(tmp_path, "out", "--quick") == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["preview"] and not summary["converged"] and summary["lesion_probability"] > 0.99
    assert summary["finding"].startswith("This is a preview")
    assert "importance weights" in (tmp_path / "out/report.html").read_text()
    assert perfusion(tmp_path, "other", "--quick", "--model=fermi-hbm") == 2
    assert "--quick: only the model fermi-lesion" in capsys.readouterr().err


def test_maps_lie_on_the_inputs_grid(result):
    lower, mean, upper, lesion = (
        nib.load(result / f"{name}.nii.gz")
        for name in ("mbf_lower", "mbf", "mbf_upper", "lesion_probability")
    )
    np.testing.assert_allclose(mean.affine, SQUARE, atol=1e-3)
    inside = np.dstack([0 * WALL, WALL, WALL]).astype(bool)
    assert np.array_equal(mean.get_fdata() > 0, inside)
    assert (lower.get_fdata() < upper.get_fdata())[inside].all()
    assert np.median(mean.get_fdata()[inside]) == pytest.approx(3, rel=0.2)
    assert lesion.get_fdata()[inside].mean() == pytest.approx(56 / 360, abs=0.04)


def test_the_table_and_the_finding_name_the_weak_segment(result):
    table = pd.read_csv(result / "segments.csv")
    assert not table.duplicated(["slice", "segment", "layer", "quantity"]).any()
    flow = table.query("quantity == 'mbf' and layer == 'whole'").sort_values("mean")
    assert set(flow["segment"][:2]) == {"mid inferolateral", "basal inferolateral"}
    assert (flow["lower"] < flow["mean"]).all()
    summary = json.loads((result / "summary.json").read_text())
    assert re.search("A lesion was found.*mid inferolateral", summary["finding"])
    assert summary["mbf_unit"] == "mL/min/g"
    assert all(summary[key] for key in ("priors", "step_plan", "sampling_s", "mbf_max_rhat", "mbf_min_ess"))


def test_no_identifier_reaches_any_file(result):
    for path in result.iterdir():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for text in (*IDENTIFIERS, "20200517", str(result.parent)):
            assert text.encode() not in content, path.name


def test_the_report_is_self_contained_and_redraws_without_sampling(result, tmp_path, monkeypatch):
    page = (result / "report.html").read_text(encoding="utf-8")
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "not for diagnosis" in page
    assert "img src=x" not in page  # part of an input's file name
    assert page.index("A lesion was found") < page.index('class="trust') < page.index("<img src=")
    copy = shutil.copytree(result, tmp_path / "copy", ignore=shutil.ignore_patterns("report.html"))
    monkeypatch.setattr(inference, "sample", None)
    assert main(["report", str(copy)]) == 0
    assert (copy / "report.html").read_text(encoding="utf-8") == page
    summary = json.loads((copy / "summary.json").read_text())
    summary["settings"]["series"] = "<img src=x>"
    (copy / "summary.json").write_text(json.dumps(summary))
    assert main(["report", str(copy)]) == 0
    assert "&lt;img src=x&gt;" in (copy / "report.html").read_text(encoding="utf-8")


def test_the_posterior_reopens_in_arviz(result):
    with az.from_netcdf(result / "posterior.nc") as saved:
        assert az.ess(saved["slice_1"], var_names="mbf")["mbf"].size == WALL.sum()


def test_a_turned_and_mirrored_image_names_the_same_segment(tmp_path):
    def turn(image):
        return image[::-1].swapaxes(0, 1)[::-1]

    point = np.zeros(WALL.shape, bool)
    point[tuple(np.round(INSERTION).astype(int))] = True
    words = ["--insertion={},{}".format(*np.argwhere(turn(point))[0]), "--model=fermi-hbm"]
    images = {"series": turn(SERIES), "wall": turn(WALL), "pool": turn(POOL)}
    assert perfusion(tmp_path, "out", *words, **images, affine=np.eye(4)) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["slices"][0]["weakest_segment"] == "mid inferolateral"
    assert "splits every wall in two" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_reserve(tmp_path, capsys):
    rest = small_scan(lesions=[], flow=1.0, contrast_to_noise=20)[0]
    model = "--model=fermi-hbm-unlabeled"
    assert perfusion(tmp_path, "stress", model) == perfusion(tmp_path, "rest", model, series=rest) == 0
    assert "low throughout" in json.loads((tmp_path / "rest" / "summary.json").read_text())["finding"]
    assert not (tmp_path / "rest" / "lesion_probability.nii.gz").exists()
    words = ["reserve", str(tmp_path / "stress"), str(tmp_path / "rest"), "--out"]
    assert main([*words, str(tmp_path / "reserve")]) == main(["report", str(tmp_path / "reserve")]) == 0
    table = pd.read_csv(tmp_path / "reserve" / "reserve.csv").query(
        "quantity == 'reserve' and layer == 'whole'"
    )
    np.testing.assert_allclose(table["mean"][:6], [3, 3, 3, 3, 1.6, 3], rtol=0.25)  # inferolateral
    assert main([*words, str(tmp_path / "rest")]) == 2
    assert "would be lost" in capsys.readouterr().err


def test_an_interrupt_keeps_the_earlier_result(result, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    out = shutil.copytree(result, tmp_path / "out")
    monkeypatch.setattr(inference, "sample", interrupt)
    assert perfusion(tmp_path, "out") == 130
    assert {p.name: p.read_bytes() for p in out.iterdir()} == {
        p.name: p.read_bytes() for p in result.iterdir()
    }
