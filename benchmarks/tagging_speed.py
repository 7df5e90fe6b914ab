"""Times `track` beside itk-elastix, and how its time and memory grow with the quads and the frames.

python benchmarks/tagging_speed.py [--quads 50 100 300 1000] [--cores 2] [--seed N] [--cases FOLDER ...]

Times are elapsed seconds, compilation apart, and both programs get the same cores. Each cine is freshly
simulated. A FOLDER holds a series.nii.gz, and a myocardium.nii.gz unless the wall is to be found.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import itk
import numpy as np
from scipy import ndimage
from tabulate import tabulate

from cardiobayes.imaging import TaggedStudy
from cardiobayes.imaging.tagging.load import load_tagged_slices
from cardiobayes.inference.tagging import track
from cardiobayes.models.tagging import SimulatedCine, simulate_tagged

SPACING = 5.5
REPEATS = 3  # of a run that takes less than two seconds; the best is kept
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
    times = []
    while len(times) < REPEATS and min(times, default=0) < 2:
        start, result = time.perf_counter(), work()
        times.append(time.perf_counter() - start)
    return min(times), result


def elastix_chain(frames: np.ndarray, points: np.ndarray, cores: int = 1) -> np.ndarray:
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
        method.SetNumberOfThreads(cores)
        method.Update()
        transform = method.GetCombinationTransform()
        path.append(np.array([transform.TransformPoint(point.tolist()) for point in path[-1]]))
    return np.array(path)


def simulated(quads: int, frames: int, rng: np.random.Generator) -> SimulatedCine:
    # The wall grows with the image, while its motion stays a few pixels.
    outer = SPACING * np.sqrt(quads / (0.75 * np.pi)) - 0.7 * SPACING
    return simulate_tagged(
        size=max(96, int(2.4 * outer)),
        frames=frames,
        spacing=SPACING,
        radius=0.5 * outer,
        thickness=0.5 * outer,
        contraction=min(0.3, 10 / outer),
        twist=min(8, 240 / outer),
        random_seed=rng,
    )


def compared(study: TaggedStudy, truth: np.ndarray, cores: int) -> dict[str, float]:
    """`truth` is the (frame, point, 2) path of some points, or their first place alone."""
    points = truth[0] if len(truth) > 1 else None
    ours = partial(track, study, points=points, cores=cores, random_seed=0, progressbar=False)
    (seconds, tracks), (peer, path) = (
        timed(ours),
        timed(partial(elastix_chain, study.frames, truth[0], cores)),
    )
    row = {"quads": tracks["quilt"].sizes["node"], "frames": len(study.frames), "`track` (s)": seconds}
    row |= {"elastix (s)": peer, "ratio": seconds / peer}
    if points is not None:
        for name, found in ("RMS error (px)", tracks["points"]["position"].values), ("elastix's", path):
            row[name] = np.sqrt(np.mean(np.sum((found - truth)[1:] ** 2, axis=2)))
        tracemalloc.start()
        ours()
        row["peak allocated (MB)"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return row


def show(rows: list[dict]) -> None:
    print(tabulate(rows, "keys", "github", floatfmt=".2f"), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quads", type=int, nargs="+", default=[50, 100, 300, 1000])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--cases", type=Path, nargs="+", default=[])
    options = parser.parse_args()
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(options.cores)
    warm = simulate_tagged(size=64, frames=4, random_seed=0)
    track(warm.study, progressbar=False)
    elastix_chain(warm.study.frames[:2], warm.wall_points())

    rng, rows = np.random.default_rng(options.seed), {}
    for size in [*((quads, 20) for quads in options.quads), (options.quads[0], 200)]:
        cine = simulated(*size, rng)
        rows[size] = compared(cine.study, cine.positions(cine.wall_points()), options.cores)
    show(list(rows.values()))
    seconds = {size: row["`track` (s)"] for size, row in rows.items()}
    show(
        [
            {"quads, frames": small, "tenfold": large, "times the time": seconds[large] / seconds[small]}
            for small in rows
            for large in ((10 * small[0], small[1]), (small[0], 10 * small[1]))
            if large in rows
        ]
    )
    real = []
    for case in options.cases:
        study = load_tagged_slices(case / "series.nii.gz", next(case.glob("myocardium.nii.gz"), None))[0]
        facts = {"case": case.name, "wall": "found" if study.myocardium is None else "given"}
        real.append(facts | compared(study, np.zeros((1, 1, 2)), options.cores))
    show(real)


if __name__ == "__main__":
    main()
