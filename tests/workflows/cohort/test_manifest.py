import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiobayes.imaging import InputError
from cardiobayes.workflows.cohort.manifest import read_manifest


def read(folder, text):
    (folder / "m.csv").write_text(text, encoding="utf-8")
    return read_manifest(folder / "m.csv", folder / "out", 7)


def test_a_spreadsheets_manifest(tmp_path):
    first, second, third = read(
        tmp_path,
        "\ufeffStress study;;;;;;;;\n;;;;;;;;\n"
        "ID;Command;Series;Myocardium;Blood pool;Delay;Insertion;relative;Age\n"
        "007;Perfusion;scans\\a.nii;m.mat:wall;m.mat:pool;1,5;10,20;yes;61\n"
        "#2;track;b;;;;;no;58\n"
        "3;track;c;;m.nii;;;;\n",
    )
    options = first.options
    assert (options.out, options.series) == (tmp_path / "out" / "007", str(tmp_path / "scans" / "a.nii"))
    assert (options.delay, options.insertion, options.relative, options.seed) == (1.5, [(10, 20)], True, 7)
    assert (second.id, second.options.command) == ("#2", "track")
    assert "line 6: unrecognized arguments: --blood-pool" in third.problem


def test_a_perfusion_study_needs_only_its_series(tmp_path):
    (job,) = read(tmp_path, "id,command,series,rest heart rate\na,perfusion,dicom,61")
    assert (job.problem, job.options.myocardium, job.options.rest) == (None, None, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,series\na,b", "needs a header"),
        ("id,command,series\n", "has 0 studies"),
        ("id,command,series\na,track,b\nA,track,c", "line 3 repeats the id"),
        ("id,command,series\n,track,b", "line 2 has no id"),
        ("id,command,series,modle\na,track,b,c", "did you mean model"),
        ("id,command,series,rv_insertion_point\na,track,b,c", "did you mean insertion"),
        ("id,command,series,roi\na,track,b,m.csv", "would go unused"),
    ],
)
def test_a_faulty_manifest_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text("./\\ab:=<é ", min_size=1).filter(str.strip))
def test_no_id_leads_out_of_the_results_folder(tmp_path_factory, name):
    folder = tmp_path_factory.getbasetemp()
    with (folder / "m.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "command", "series"], [name, "track", "a"]])
    (job,) = read_manifest(folder / "m.csv", folder / "out", 0)
    assert job.options.out.resolve().parent == (folder / "out").resolve()
    assert not job.folder.startswith(".")
