import subprocess
import sys

import pytest

from cardiobayes.workflows.cli import RUNNERS, main

from .cohort.harness import write_study

HEAVY = "{'pymc', 'pytensor', 'numba', 'numpy', 'pandas', 'matplotlib'}"


def imported_by(*words):
    script = (
        "import sys\nfrom cardiobayes.workflows.cli import main\n"
        f"try: sys.exit(main())\nfinally: print(*{HEAVY} & sys.modules.keys(), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize("command", ["", *RUNNERS])
def test_help_imports_nothing_heavy(command):
    assert not imported_by(*command.split(), "--help")


def test_tracking_and_its_redrawn_report_never_import_pymc(tmp_path):
    row = write_study(tmp_path, 0, "track")
    out = tmp_path / "out"
    assert "pymc" not in imported_by(
        "track", tmp_path / row["series"], "--sweeps=30", "--burn-in=5", "--out", out
    )
    (out / "report.html").unlink()
    assert "pymc" not in imported_by("report", out)
    assert (out / "report.html").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("perfusion a.nii --out out", "a.nii: no such file"),
        ("perfusion a.nii --myocardium m.nii --aif a.csv --out out", "m.nii: no such file"),
        ("perfusion a.nii --myocardium m.nii --aif a.csv --out out --model x", "choose from fermi"),
        (
            "perfusion a.nii --myocardium m.nii --aif a.csv --out out --flip-angle 12",
            "without --saturation-time",
        ),
        ("track a.nii --out out --seed -1", "not a whole number"),
        ("track a.nii --out out --insertion 3", "not X,Y"),
        ("cohort missing.csv --out out", "missing.csv"),
        ("report out", "summary.json"),
        ("reserve a b --out out", "summary.json"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())
