import json
import shutil
from dataclasses import replace
from pathlib import Path

import arviz as az
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from cardiobayes.inference.tagging import point_draws, strain_table
from cardiobayes.models.tagging import simulate_tagged
from cardiobayes.workflows.cli import main
from cardiobayes.workflows.tagging.pipeline import redraw

QUICK = ["--chains", "2", "--draws", "32", "--quiet"]
CINES = [
    simulate_tagged(
        size=56, frames=8, spacing=5, radius=radius, thickness=8, weak_angle=150, weakness=0.8, random_seed=0
    )
    for radius in (13, 10)
]


def save(folder, cines):
    folder.mkdir()
    series = np.stack([np.moveaxis(cine.study.frames, 0, -1) for cine in cines], axis=2)
    mask = np.stack([cine.study.myocardium for cine in cines], axis=2).astype(np.uint8)
    for name, data in (("JaneDoe.nii", series), ("JaneDoe_wall.nii", mask)):
        nib.save(nib.Nifti1Image(data, np.eye(4)), folder / name)
    pd.DataFrame(cines[0].wall_points(), columns=["x", "y"]).to_csv(folder / "JaneDoe.csv", index=False)
    return ["track", str(folder / "JaneDoe.nii"), "--myocardium", str(folder / "JaneDoe_wall.nii"), *QUICK]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("track") / "JaneDoe"
    extra = ["--points", str(folder / "JaneDoe.csv"), "--prior", "coherence_sd=0.25 live_certainty=5,2"]
    assert main([*save(folder, CINES[:1]), *extra, "--out", str(folder / "out")]) == 0
    return folder / "out"


def test_points_file_holds_the_motion(out):
    points = pd.read_csv(out / "points.csv")
    assert list(points) == ["frame", "point", "x", "y", "x_sd", "y_sd"]
    truth = CINES[0].positions(CINES[0].wall_points()).reshape(-1, 2)
    assert np.sqrt(np.mean((points[["x", "y"]].to_numpy() - truth) ** 2)) < 0.15


def test_summary_records_the_priors_as_edited(out):
    summary = json.loads((out / "summary.json").read_text())
    assert summary["priors"]["quilt"]["coherence_sd"] == 0.25
    assert summary["priors"]["quilt"]["live_certainty"] == [5, 2]
    assert summary["peak_circumferential_strain_upper"] < 0 < summary["sampling_s"]


def test_saved_tracks_reopen_in_arviz_and_give_the_same_strain(out):
    tracks = az.from_netcdf(out / "tracks.nc")
    assert az.ess(tracks, var_names="peak_radial_strain")["peak_radial_strain"] > 20
    np.testing.assert_allclose(
        strain_table(tracks)["mean"], pd.read_csv(out / "strain.csv")["mean"], atol=1e-5
    )


def test_the_report_redraws_from_the_files(out):
    page = (out / "report.html").read_text()
    (out / "report.html").unlink()
    redraw(out)
    again = (out / "report.html").read_text()
    assert again.count("<img") == page.count("<img") == 5
    assert again.partition("<img")[0] == page.partition("<img")[0]


def test_no_output_names_the_patient(out):
    assert not [path.name for path in out.iterdir() if b"JaneDoe" in path.read_bytes()]


def test_several_slices_name_the_weak_segment(tmp_path):
    # The insertion is at 180 degrees and the septum beyond it, so the anterior wall spans 120 to 180.
    layout = ["--insertion", "8,28", "--right-ventricle", "20,3", "--levels", "basal,mid"]
    assert main([*save(tmp_path / "in", CINES), *layout, "--out", str(tmp_path / "out")]) == 0
    table = pd.read_csv(tmp_path / "out" / "strain.csv").query(
        "quantity == 'circumferential_strain' and layer == 'whole' and frame == 3"
    )
    weakest = table.set_index("segment").groupby("slice")["mean"].idxmax().tolist()
    assert weakest == ["basal anterior", "mid anterior"]
    assert set(az.from_netcdf(tmp_path / "out" / "tracks.nc").children) == {"slice_0", "slice_1"}


def test_a_result_of_the_first_release_opens_whole_and_redraws(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("saved-by-0.1.0.zip"), tmp_path)
    saved, tracks = pd.read_csv(tmp_path / "strain.csv"), az.from_netcdf(tmp_path / "tracks.nc")
    again = saved.merge(
        strain_table(tracks), on=["segment", "layer", "frame", "quantity"], suffixes=("", "_again")
    )
    assert len(again) == len(saved)
    for name in ("mean", "lower", "upper"):
        np.testing.assert_allclose(again[name], again[f"{name}_again"], atol=1e-4)
    assert np.isfinite(point_draws(tracks, [[28, 18]])).all()
    assert main(["report", str(tmp_path)]) == 0
    peak = json.loads((tmp_path / "summary.json").read_text())["peak_circumferential_strain"]
    assert f"−{-peak:.3f}" in (tmp_path / "report.html").read_text()


def placed(path, cines, axes, flip=False):
    """Save the cines as a stack whose x, y and slice axes lie along these directions in the patient."""
    series, affine = np.stack([np.moveaxis(cine.study.frames, 0, -1) for cine in cines], axis=2), np.eye(4)
    affine[:3, :3] = np.transpose(axes) * [1.4, -1.4 if flip else 1.4, 20]
    image = nib.Nifti1Image(series[:, ::-1] if flip else series, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 0.8 / series.shape[-1]
    nib.save(image, path)
    return str(path)


APEX = np.array([-1, 1, -1]) / np.sqrt(3)
ACROSS = np.array([1, 1, 0]) / np.sqrt(2)
SHORT_AXIS = [ACROSS, np.cross(APEX, ACROSS), APEX]  # x turns to y anticlockwise, as seen from the apex
EXAM = {"size": 72, "frames": 10, "spacing": 5, "radius": 12, "thickness": 7, "random_seed": 0}


def test_an_exam_gives_global_strain_twist_and_the_sixteen_segments(tmp_path):
    # The right ventricle lies towards -x, so the lateral wall is towards +x.
    stack = [simulate_tagged(**EXAM, twist=twist, weak_angle=0, scanner=["organs"]) for twist in (-4, 2, 9)]
    lines = [simulate_tagged(**EXAM | {"radius": 10}, view="long-axis", lines=family) for family in (0, 1)]
    series = [placed(tmp_path / "JaneDoe.nii", stack, SHORT_AXIS)]
    series += [
        placed(tmp_path / f"JaneDoe{k}.nii", [cine], np.roll(SHORT_AXIS, -1, 0))
        for k, cine in enumerate(lines)
    ]
    assert main(["track", *series, *QUICK, "--out", str(tmp_path / "out")]) == 0
    summary = json.loads(text := (tmp_path / "out" / "summary.json").read_text())
    assert "JaneDoe" not in text
    assert [each["view"] for each in summary["slices"]] == 3 * ["short-axis"] + ["long-axis"]
    places = [cine.positions(cine.wall_points())[4] @ [1, 1j] for cine in (stack[2], stack[0])]
    twist = np.angle((places[0] - places[0].mean()) / (places[1] - places[1].mean()), deg=True).mean()
    assert summary["peak_twist"] == pytest.approx(twist, abs=0.6)
    assert summary["peak_torsion"] == pytest.approx(twist / 4, abs=0.15)
    assert (
        -0.25 < summary["peak_longitudinal_engineering_strain"] < summary["peak_longitudinal_strain"] < -0.08
    )
    segments = pd.read_csv(tmp_path / "out" / "segments.csv").query("quantity == 'circumferential_strain'")
    assert len(segments) == 16
    assert all("lateral" in name for name in segments.nlargest(3, "mean")["segment"])


def test_rotation_keeps_its_sign_when_a_converter_reverses_the_rows(tmp_path):
    for flip in (False, True):
        series = placed(tmp_path / "cine.nii", CINES[:1], SHORT_AXIS, flip)
        assert main(["track", series, *QUICK, "--out", str(tmp_path / "out")]) == 0
        summary = json.loads((tmp_path / "out" / "summary.json").read_text())
        assert summary["slices"][0]["rotation_positive"] == "anticlockwise from the apex"
        assert summary["peak_rotation"] == pytest.approx(7, abs=0.7)


def test_a_cine_that_ends_early_says_so_first(tmp_path, capsys):
    short = replace(CINES[0], study=replace(CINES[0].study, frames=CINES[0].study.frames[:3]))
    arguments = [word for word in save(tmp_path / "in", [short]) if word != "--quiet"]
    assert main([*arguments, "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith("Do not use")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert not summary["checks_passed"]
    assert "peak_circumferential_strain" not in summary


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--prior", "stiffness=2"], "there is no 'stiffness'"),
        (["--prior", "coherence_sd"], "NAME=VALUE"),
        (["--prior", "coherence_sd=-1"], "must be positive"),
        (["--centre", "1,2,3,4,5,6"], "3 points for 2 slices"),
        (["--centre", "100,2"], "outside the 56 x 56 image"),
        (["--points", "any.csv"], "choose it with --slices"),
    ],
)
def test_bad_options_get_one_line_and_no_output(tmp_path, capsys, extra, message):
    assert main([*save(tmp_path / "in", CINES), *extra, "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
