"""Times the detector, the quilt's sampler, `track`, strain and the command beside itk-elastix.

python benchmarks/tagging_speed.py [--quads 50 100 300 1000 3000] [--seed N]

Times are processor seconds on one thread, compilation apart. Each cine is freshly simulated. The command
runs in a new process, and its times are elapsed ones.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import itk
import nibabel as nib
import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from cardiobayes.imaging import TaggedStudy
from cardiobayes.imaging.tagging import Quads, detect_quads, find_grid
from cardiobayes.imaging.tagging.grid import lattice_nodes
from cardiobayes.imaging.tagging.quads import CORNERS
from cardiobayes.inference.tagging import sample_quilt, strain_table, track
from cardiobayes.models.tagging import (
    Lattice,
    Prediction,
    QuiltPrior,
    SimulatedCine,
    quilt_model,
    simulate_tagged,
)
from cardiobayes.models.tagging.quilt import prediction_covariance

SPACING = 5.5
LARGEST_WALL = 150  # quads; inputs this small are timed three times, and the best is kept
LARGEST_COMMAND = 1000  # quads
ELASTIX = {
    "NumberOfResolutions": "2",
    "GridSpacingSchedule": "2 1",
    "FinalGridSpacingInPhysicalUnits": "8",
    "MaximumNumberOfIterations": "100",
    "NumberOfSpatialSamples": "1024",
    "Registration": "MultiResolutionRegistration",
    "Metric": "AdvancedNormalizedCorrelation",
    "WriteResultImage": "false",
}


def timed[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def elastix_chain(frames: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Follow points by B-spline registration of each high-passed frame to the next.

    These settings are about twenty times quicker than elastix's defaults.
    """
    detail = (frames - ndimage.gaussian_filter(frames, 3, axes=(1, 2))).astype(np.float32)
    images = [itk.image_from_array(np.ascontiguousarray(frame.T)) for frame in detail]
    parameters = itk.ParameterObject.New()
    settings = parameters.GetDefaultParameterMap("bspline")
    for name, value in ELASTIX.items():
        settings[name] = value.split()
    parameters.AddParameterMap(settings)
    path = [points]
    for fixed, moving in pairwise(images):
        method = itk.ElastixRegistrationMethod.New(fixed, moving, parameter_object=parameters)
        method.SetNumberOfThreads(1)
        method.Update()
        transform = method.GetCombinationTransform()
        path.append(np.array([transform.TransformPoint(point.tolist()) for point in path[-1]]))
    return np.array(path)


def sweep_seconds(study: TaggedStudy, rng: np.random.Generator, repeats: int) -> float:
    """One sweep of one chain on frame 1, with the greedy start and the summary shared out."""
    grid = find_grid(study)
    indices, centres = lattice_nodes(study.frames[0], grid, study.myocardium)
    corners = np.tile(CORNERS @ grid.edges, (len(centres), 1, 1))
    prediction = Prediction(centres, corners, prediction_covariance(0 * centres, grid.spacing, QuiltPrior()))
    quads, area = detect_quads(study.frames[1], grid), study.frames[1].size
    model = quilt_model(
        Lattice(indices), prediction, quads, spacing=grid.spacing, area=area, prior=QuiltPrior()
    )
    return (
        min(timed(partial(sample_quilt, model, doublings=0, random_seed=rng))[0] for _ in range(repeats))
        / 1200
    )


def child(*arguments: object) -> tuple[float, float]:
    """A fresh process's elapsed seconds, and its peak memory in MB as Linux reports it."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    code, *rest = map(str, arguments)
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}", *rest], check=True, capture_output=True
    )
    return time.perf_counter() - start, int(output.stdout.split(b"VmHWM:")[1].split()[0]) / 1024


def command(study: TaggedStudy) -> tuple[float, float, float]:
    """The command's elapsed seconds, those that were not sampling, and its peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        series, mask, out = (Path(scratch, name) for name in ("series.nii", "mask.nii", "out"))
        nib.save(nib.Nifti1Image(np.moveaxis(study.frames, 0, -1)[:, :, None], np.eye(4)), series)
        nib.save(nib.Nifti1Image(study.myocardium[..., None].astype(np.uint8), np.eye(4)), mask)
        code = "from cardiobayes.workflows.cli import main; raise SystemExit(main())"
        seconds, memory = child(code, "track", series, "--myocardium", mask, "--out", out, "--quiet")
        return seconds, seconds - json.loads((out / "summary.json").read_text())["sampling_s"], memory


def simulated(quads: int, rng: np.random.Generator) -> SimulatedCine:
    # The wall grows with the image, while its motion stays a few pixels.
    outer = SPACING * np.sqrt(quads / (0.75 * np.pi)) - 0.7 * SPACING
    return simulate_tagged(
        size=max(96, int(2.4 * outer)),
        spacing=SPACING,
        radius=0.5 * outer,
        thickness=0.5 * outer,
        contraction=min(0.3, 10 / outer),
        twist=min(8, 240 / outer),
        random_seed=rng,
    )


def measure(quads: int, rng: np.random.Generator) -> dict[str, float]:
    cine, repeats = simulated(quads, rng), 3 if quads <= LARGEST_WALL else 1
    study, points = cine.study, cine.wall_points()
    ours = partial(track, study, points=points, random_seed=rng, progressbar=False)
    turns = [(timed(ours), timed(partial(elastix_chain, study.frames, points))) for _ in range(repeats)]
    (_, tracks), (_, path) = turns[0]

    def error(found: np.ndarray) -> float:
        return np.sqrt(np.mean(np.sum((found - cine.positions(points))[1:] ** 2, axis=2)))

    def detect() -> list[Quads]:
        grid = find_grid(study)
        return [detect_quads(frame, grid) for frame in study.frames]

    figures = {
        "quads": tracks["quilt"].sizes["node"],
        "track": min(mine[0] for mine, _ in turns),
        "peer": min(theirs[0] for _, theirs in turns),
        "error": error(tracks["points"]["position"].values),
        "peer_error": error(path),
        "detector": timed(detect)[0],
        "sweep": 1e6 * sweep_seconds(study, rng, repeats),
        "strain": timed(partial(strain_table, tracks))[0],
    }
    if quads <= LARGEST_COMMAND:
        figures |= zip(("command", "overhead", "memory"), command(study), strict=True)
    return figures | {"ratio": figures["track"] / figures["peer"]}


def print_table(columns: dict[str, str], rows: list[dict]) -> None:
    """`columns` gives each heading's format string."""
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    for row in rows:
        print("|", " | ".join(cell.format(**row) for cell in columns.values()), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quads", type=int, nargs="+", default=[50, 100, 300, 1000, 3000])
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    threadpool_limits(1)
    warm = simulate_tagged(size=64, frames=4, random_seed=0)
    track(warm.study, progressbar=False)
    elastix_chain(warm.study.frames[:2], warm.wall_points())

    rng = np.random.default_rng(options.seed)
    rows = {quads: measure(quads, rng) for quads in options.quads}
    parts = {"quads": "{quads}", "detector (s)": "{detector:.2f}", "sweep (µs)": "{sweep:.0f}"}
    parts |= {"strain table (s)": "{strain:.2f}", "`track` (s)": "{track:.2f}", "elastix (s)": "{peer:.2f}"}
    parts |= {"ratio": "{ratio:.2f}", "their RMS errors (px)": "{error:.2f}, {peer_error:.2f}"}
    print_table(parts, list(rows.values()))

    growth = {"from quads": "{start}", "times the quads": "{quads:.1f}", "detector": "{detector:.1f}"}
    growth |= {"sweep": "{sweep:.1f}", "`track`": "{track:.1f}"}
    pairs = [(small, rows[10 * quads]) for quads, small in rows.items() if 10 * quads in rows]
    print_table(
        growth, [{k: big[k] / small[k] for k in big} | {"start": small["quads"]} for small, big in pairs]
    )

    whole = {"quads": "{quads}", "command (s)": "{command:.1f}", "of it, not sampling (s)": "{overhead:.1f}"}
    print_table(whole | {"memory (MB)": "{memory:.0f}"}, [row for row in rows.values() if "command" in row])
    print(f"`import pymc` takes {min(child('import pymc')[0] for _ in range(3)):.1f} s.")


if __name__ == "__main__":
    main()
