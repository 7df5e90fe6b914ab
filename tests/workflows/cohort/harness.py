"""A cohort of small studies, and a Dask cluster of real processes on loopback to kill."""

import csv
import json
import subprocess
import sys
import time
from contextlib import contextmanager

import nibabel as nib
import numpy as np
import psutil
import xarray as xr

from cardiobayes.models import simulate_perfusion, simulate_tagged

COLUMNS = ["id", "command", "series", "myocardium", "blood_pool", "times", "model", "chains", "draws", "tune"]
COLUMNS += ["sweeps", "burn_in"]


def write_study(folder, number, command, simulation=None):
    """Save a simulated study, and return its row. Without the simulator's options it is tiny, and fitted briefly."""
    quick = simulation is None

    def save(part, values):
        nib.save(
            nib.Nifti1Image(values[:, :, None].astype(np.float32), np.eye(4)), folder / f"{number}{part}.nii"
        )
        return f"{number}{part}.nii"

    row = {"id": f"s{number:02d}", "command": command}
    if command == "track":
        study = simulate_tagged(
            random_seed=number, **{"size": 56, "frames": 4, "contraction": 0.1} if quick else simulation
        ).study
        row |= {
            "series": save("", np.moveaxis(study.frames, 0, 2)),
            "myocardium": save("wall", study.myocardium),
        }
        return row | ({"sweeps": 30, "burn_in": 10, "chains": 2, "draws": 12} if quick else {})
    phantom = simulate_perfusion(number, **{"pixels": 100, "frames": 30} if quick else simulation)
    np.savetxt(folder / f"{number}.csv", phantom.times)
    row |= {"series": save("", phantom.series), "times": f"{number}.csv"}
    row |= {"myocardium": save("wall", phantom.myocardium), "blood_pool": save("pool", phantom.blood_pool)}
    return row | ({"model": "fermi-hbm-unlabeled", "chains": 2, "draws": 50, "tune": 50} if quick else {})


def write_manifest(folder, rows):
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(rows)
    return folder / "manifest.csv"


def read_table(out):
    with (out / "cohort.csv").open(newline="", encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def finished(out):
    """When each finished study's summary was written."""
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("[!.]*/summary.json")}


def draws_of(folder):
    tree = xr.load_datatree(next(folder.glob("*.nc")), engine="h5netcdf")
    return tree["posterior"].to_dataset().drop_attrs()


def wait_for(condition, running, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        assert running.poll() is None, "the process ended first"
        time.sleep(0.05)


@contextmanager
def process(*words):
    """A Python process that is ended on leaving, with its children."""
    child = psutil.Popen(
        [sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        yield child
    finally:
        if child.poll() is None:
            for member in [*child.children(recursive=True), child]:
                member.kill()
        child.wait()


def driver(*words):
    return process(
        "-c", "from cardiobayes.workflows.cli import main; raise SystemExit(main())", "cohort", *words
    )


def survive_kills(folder, rows):
    """Run the cohort through a killed worker and a killed driver. Gives the status, and what was done."""
    manifest, out, contact = write_manifest(folder, rows), folder / "out", folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", contact]
    worker = ["-m", "dask", "worker", *local, "--nthreads", 1, "--no-nanny", "--local-directory", folder]
    with (
        process("-m", "dask", "scheduler", *local, "--port", 0),
        process(*worker) as victim,
        process(*worker),
    ):
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"), victim)
        words = [manifest, "--out", out, "--scheduler", json.loads(contact.read_text())["address"]]
        with driver(*words) as first:
            wait_for(
                lambda: len(finished(out)) >= 1 and any(out.glob(f".unfinished-*-{victim.pid}-*")), first
            )
            victim.kill()
            victim.wait()
            wait_for(lambda: len(finished(out)) >= len(rows) // 2, first)
            first.kill()
        before = finished(out)
        with driver(*words) as second:
            return second.wait(600), before
