import argparse
import os
import re

import numpy as np
import psutil
import xarray as xr
from scipy.io import savemat

from cardiobayes.workflows.cli import main
from cardiobayes.workflows.cohort import driver
from cardiobayes.workflows.cohort.manifest import read_manifest
from cardiobayes.workflows.cohort.table import without_paths
from cardiobayes.workflows.cohort.worker import run_study

from .harness import draws_of, finished, read_table, survive_kills, write_manifest, write_study


def test_a_cohort_survives_a_killed_worker_a_killed_driver_and_a_corrupt_study(tmp_path, capsys):
    rows = [write_study(tmp_path, number, "track") for number in range(9)]
    (tmp_path / "3.nii").write_bytes((tmp_path / "3.nii").read_bytes()[:900])
    status, before = survive_kills(tmp_path, rows)
    out = tmp_path / "out"
    table, after = read_table(out), finished(out)
    assert status == 1
    assert [name for name, row in table.items() if row["status"] != "done"] == ["s03"]
    assert table["s03"]["message"].startswith("series: cannot be read")
    assert 4 <= len(before) < 8
    assert len(after) == 8
    assert before.items() <= after.items()
    assert not list(out.glob(".*"))

    # Then, on a local cluster of one worker: only what changed is redone, and it comes out the same.
    earlier = draws_of(out / "s05")
    (out / "s05" / "strain.csv").unlink()
    write_study(tmp_path, 3, "track")
    os.utime(tmp_path / "0.nii")
    rows[1]["draws"] = 13
    assert main(["cohort", str(write_manifest(tmp_path, rows)), "--out", str(out), "--workers", "1"]) == 0
    assert "6 already done, 3 to run" in capsys.readouterr().out
    assert {name for name, _ in finished(out).items() - after.items()} == {"s01", "s03", "s05"}
    xr.testing.assert_identical(draws_of(out / "s05"), earlier)


def test_the_local_cluster_listens_on_loopback_only():
    with driver.connect(None, 1):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for member in family for socket in member.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_a_manifest_named_like_the_table_is_not_overwritten(tmp_path):
    text = "id,command,series\na,track,missing.nii\n"
    (tmp_path / "cohort.csv").write_text(text)
    assert main(["cohort", str(tmp_path / "cohort.csv"), "--out", str(tmp_path)]) == 2
    assert (tmp_path / "cohort.csv").read_text() == text


def test_ids_stay_text_and_bad_rows_are_explained(tmp_path):
    (tmp_path / "m.csv").write_text("id,command,series\n=1+1,track,missing.nii\nb,trak,missing.nii\n")
    assert main(["cohort", str(tmp_path / "m.csv"), "--out", str(tmp_path / "out")]) == 1
    table = read_table(tmp_path / "out")
    assert table["'=1+1"]["message"] == "series: no such file or folder"
    assert "line 3: the command is 'trak'" in table["b"]["message"]


def test_a_failed_row_names_no_file_or_folder(tmp_path):
    home = tmp_path / "Roe, Jane"
    (home / "dicom").mkdir(parents=True)
    (home / "dicom" / "Roe.dcm").write_bytes(bytes(128) + b"DICM" + b"\x02\x00\x00\x00UL")
    savemat(home / "Roe.mat", {"a": np.ones((9, 9, 4)), "b": np.ones((8, 8))})
    cells = [
        '"Roe, Jane/dicom/",,',
        '"Roe, Jane/Roe.mat",,',
        "/Roe/x.nii:2,,",
        '"Roe, Jane/dicom",,"Roe, Jane/p.png"',
    ]
    cells += ['"./Roe, Jane/Roe.mat:a","Roe, Jane/Roe.mat:b",']
    rows = [f"{number},track,{text}" for number, text in enumerate(cells)]
    (tmp_path / "m.csv").write_text("\n".join(["id,command,series,myocardium,blood_pool", *rows]))
    for job in (jobs := read_manifest(tmp_path / "m.csv", tmp_path / "out", 0)):
        message = job.problem or run_study(argparse.Namespace(**vars(job.options), fingerprint=""))
        assert "Roe" in message
        assert not re.search("Roe|Jane", without_paths(message, job)), without_paths(message, job)
    assert without_paths(message, jobs[-1]).startswith("series: is 9 x 9 x 4, and myocardium is 8 x 8")
