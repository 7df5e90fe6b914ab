import argparse
import csv
import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cardiobayes.imaging import InputError
from cardiobayes.workflows.output import (
    output_folder,
    read_summary,
    require_own_folder,
    write_csv,
    write_summary,
)

OPTIONS = argparse.Namespace(command="track", seed=3, series="/data/Jane Roe/cine.nii")


def write_result(out, text, names=("strain.csv",), then=None):
    with output_folder(out) as folder:
        for name in names:
            (folder / name).write_text(text)
        write_summary(folder, OPTIONS, rhat=np.float32("nan"), ess=np.int64(4))
        if then:
            raise then


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_a_rerun_replaces_the_result_and_keeps_the_users_files(tmp_path):
    write_result(tmp_path / "out", "old", ("strain.csv", "points.csv"))
    (tmp_path / "out" / "notes.txt").write_text("mine")
    write_result(tmp_path / "out", "new")
    found = contents(tmp_path / "out")
    assert found.keys() == {"strain.csv", "summary.json", "notes.txt"}
    assert (found["strain.csv"], found["notes.txt"]) == (b"new", b"mine")


def test_the_summary_is_strict_json_without_file_names(tmp_path):
    write_result(tmp_path, "")
    text = (tmp_path / "summary.json").read_text()
    summary = json.loads(text, parse_constant=pytest.fail)
    assert (summary["rhat"], summary["ess"], summary["seed"]) == (None, 4, 3)
    assert summary["settings"] == {"series": "given"}


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_a_failed_run_leaves_nothing_and_harms_nothing(tmp_path, fault):
    with pytest.raises(fault):
        write_result(tmp_path / "out", "new", then=fault)
    assert not contents(tmp_path)
    write_result(tmp_path, "old")
    before = contents(tmp_path)
    with pytest.raises(fault):
        write_result(tmp_path, "new", then=fault)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("step", range(4))
def test_an_interrupt_at_any_step_of_publishing_restores_the_earlier_result(tmp_path, monkeypatch, step):
    write_result(tmp_path, "old")
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_result(tmp_path, "new")
    assert contents(tmp_path) == before


def test_what_a_killed_run_left_is_no_result_and_is_cleared(tmp_path):
    script = "import os, sys\nfrom cardiobayes.workflows.output import output_folder\n"
    script += "with output_folder(sys.argv[1]): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    with pytest.raises(InputError):
        read_summary(tmp_path / "out")
    write_result(tmp_path / "out", "new")
    assert contents(tmp_path).keys() == {"out"}


def test_an_input_in_the_way_is_never_overwritten(tmp_path):
    (tmp_path / "points.csv").write_text("x,y")
    for out, cause in ((tmp_path, "could be lost"), (tmp_path / "points.csv", "is a file")):
        with pytest.raises(InputError, match=cause):
            write_result(out, "new", ("points.csv",))
    assert contents(tmp_path) == {"points.csv": b"x,y"}


def test_another_commands_result_and_a_runs_own_inputs_are_never_replaced(tmp_path):
    write_result(tmp_path, "old", ("points.csv",))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="result of cardiobayes track"):
        require_own_folder(argparse.Namespace(command="perfusion", out=tmp_path))
    with pytest.raises(InputError, match="result of cardiobayes track"), output_folder(tmp_path) as folder:
        write_summary(folder, argparse.Namespace(command="perfusion"))
    with pytest.raises(InputError, match="is an input"):
        require_own_folder(argparse.Namespace(command="track", out=tmp_path, points=f"{tmp_path}/points.csv"))
    assert contents(tmp_path) == before


def test_a_file_that_cannot_grow_is_named(tmp_path):
    with pytest.raises(InputError, match=r"out.strain\.csv: cannot be written \(File too large"):
        write_result(tmp_path / "out", "text" * 999, then=OSError(errno.EFBIG, "File too large"))
    assert not contents(tmp_path)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", 'a,"b"\nc']
    write_csv(tmp_path / "t.csv", pd.DataFrame({"id": names, "mean": -0.5}))
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert rows == [[text, "-0.5"] for text in ("'=1+1", "' @SUM(A1)", "'-2", names[3])]
