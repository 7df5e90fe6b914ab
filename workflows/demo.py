"""`cardiobayes demo`: simulate two scans, and analyse them as a user would."""

import argparse
import shlex
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from .. import models
from .cli import build_parser, run_command
from .output import write_csv

PIXEL_MM, SLICE_MM = 1.4, 8.0


def run(options: argparse.Namespace) -> None:
    inputs = options.out / "simulated"
    inputs.mkdir(parents=True, exist_ok=True)
    shared = [f"--seed={options.seed}", *["--quiet"] * options.quiet]
    if options.cores:
        shared.append(f"--cores={options.cores}")
    for words in (_perfusion(inputs, options.seed), _tagging(inputs, options.seed)):
        out = options.out / words[0]
        words += [*shared, "--out", str(out)]
        print("$ cardiobayes", shlex.join(words), flush=True)
        run_command(build_parser().parse_args(words))
        print(f"Open {out / 'report.html'}\n")


def _perfusion(inputs: Path, seed: int) -> list[str]:
    phantom = models.simulate_scanner(seed)
    assert phantom.sequence is not None and phantom.pixel_size is not None
    write_csv(inputs / "perfusion_times.csv", pd.DataFrame({"time_s": phantom.times}))
    _save(inputs / "perfusion_true_mbf.nii.gz", phantom.mbf, phantom.pixel_size)
    return [
        *("perfusion", _save(inputs / "perfusion.nii.gz", phantom.series, phantom.pixel_size)),
        *("--times", str(inputs / "perfusion_times.csv")),
        *("--saturation-time", f"{phantom.sequence.saturation_time:g}"),
    ]


def _tagging(inputs: Path, seed: int) -> list[str]:
    study = models.simulate_tagged(random_seed=seed).study
    assert study.myocardium is not None
    write_csv(inputs / "tagged_times.csv", pd.DataFrame({"time_s": study.times}))
    return [
        *("track", _save(inputs / "tagged.nii.gz", np.moveaxis(study.frames, 0, 2))),
        *("--myocardium", _save(inputs / "tagged_myocardium.nii.gz", study.myocardium)),
        *("--times", str(inputs / "tagged_times.csv")),
    ]


def _save(path: Path, values: np.ndarray, pixel_mm: float = PIXEL_MM) -> str:
    volume = values[:, :, None].astype(np.uint8 if values.dtype == bool else np.float32)
    image = nib.Nifti1Image(volume, np.diag([pixel_mm, pixel_mm, SLICE_MM, 1]))
    image.header.set_xyzt_units("mm")
    nib.save(image, path)
    return str(path)
