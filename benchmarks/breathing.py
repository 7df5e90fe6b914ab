"""Breathing correction beside elastix and SimpleITK, on simulated scans whose true motion is known.

    python benchmarks/breathing.py [--hearts 4] [--no-peers]

Every method aligns the same crop to the frame in which the wall is brightest, and is given the heart's mask there.
"""

import argparse
import tempfile
import time

import numpy as np
from scipy import ndimage
from tabulate import tabulate

from cardiobayes.imaging.perfusion.motion import find_motion
from cardiobayes.imaging.perfusion.region import Region
from cardiobayes.imaging.perfusion.shifts import find_shifts
from cardiobayes.models import simulate_scanner

AMPLITUDES_MM = (12, 6, 9, 3)  # each way from the middle of the breath


def ours(region, reference):
    return find_motion(region.frames, region.wall, region.heart, reference).follow(np.argwhere(region.wall))


def shift_alone(region, reference):
    return (
        np.argwhere(region.wall) + find_shifts(region.frames, region.wall, region.heart, reference)[:, None]
    )


def window(region):
    return ndimage.binary_dilation(region.heart, iterations=5).T.astype(np.uint8, order="C")


def elastix(region, reference):
    """Translation, affine and B-spline stages with mutual information."""
    import itk

    stages = itk.ParameterObject.New()
    for name in "translation", "affine", "bspline":
        stage = stages.GetDefaultParameterMap(name, 2, 24.0)
        stage["MaximumNumberOfIterations"], stage["NumberOfSpatialSamples"] = ["100"], ["512"]
        stage["WriteResultImage"], stage["AutomaticTransformInitialization"] = ["false"], ["false"]
        stages.AddParameterMap(stage)
    images = [itk.image_from_array(frame.astype(np.float32, order="C")) for frame in region.frames.T]
    mask, places = itk.image_from_array(window(region)), []
    for image in images:
        method = itk.ElastixRegistrationMethod.New(images[reference], image, parameter_object=stages)
        method.SetFixedMask(mask)
        method.SetNumberOfThreads(1)
        with tempfile.TemporaryDirectory() as scratch:
            method.SetOutputDirectory(scratch)
            method.Update()
        transform = method.GetCombinationTransform()
        places.append([list(transform.TransformPoint(point)) for point in np.argwhere(region.wall) * 1.0])
    return np.array(places)


def simple_itk(region, reference):
    """A translation and then an affine map, with mutual information."""
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    images, places = [sitk.GetImageFromArray(frame.astype(np.float32)) for frame in region.frames.T], []

    def register(image, start, shrink):
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricFixedMask(sitk.GetImageFromArray(window(region)))
        method.SetOptimizerAsRegularStepGradientDescent(1.0, 0.02, 100)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetShrinkFactorsPerLevel(shrink)
        method.SetSmoothingSigmasPerLevel([0.7 * factor for factor in shrink])
        method.SetInitialTransform(start)
        return method.Execute(images[reference], image)

    for image in images:
        shift = register(image, sitk.TranslationTransform(2), [4, 2, 1]).GetParameters()
        start = sitk.AffineTransform([1, 0, 0, 1], shift, np.argwhere(region.heart).mean(axis=0).tolist())
        affine = register(image, start, [1])
        places.append([affine.TransformPoint(point) for point in (np.argwhere(region.wall) * 1.0).tolist()])
    return np.array(places)


def measure(seed, millimetres, methods):
    """Each method's error at the wall in every frame, in pixels, and its processor time."""
    pixel_size = simulate_scanner(seed, frames=8, breathing=0).pixel_size
    phantom = simulate_scanner(seed, breathing=millimetres / pixel_size)
    still = simulate_scanner(seed, breathing=0)
    reference = int(still.series[still.myocardium].mean(axis=0).argmax())
    origins = phantom.breathing.origin(np.tensordot([1, 1j], np.indices(phantom.wall.shape), 1), reference)
    wall = ndimage.map_coordinates(phantom.wall * 1.0, [origins.real, origins.imag], order=1) > 0.5
    region = Region.around(phantom.series, wall, None)
    for method in methods:
        start = time.process_time()
        places = (method(region, reference) + region.corner) @ [1, 1j]
        seconds = time.process_time() - start
        misses = [phantom.breathing.origin(at, frame) - origins[wall] for frame, at in enumerate(places)]
        yield np.sqrt(np.mean(np.abs(misses) ** 2, axis=1)), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hearts", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    methods = [ours, shift_alone] + [elastix, simple_itk] * (not options.no_peers)
    hearts = [list(measure(options.seed + k, AMPLITUDES_MM[k % 4], methods)) for k in range(options.hearts)]
    rows = []
    for method, results in zip(methods, zip(*hearts, strict=True), strict=True):
        errors, seconds = zip(*results, strict=True)
        rms = [np.sqrt(np.mean(frames**2)) for frames in errors]
        rows.append(
            [method.__name__, np.mean(rms), max(rms), np.median(np.concatenate(errors)), np.median(seconds)]
        )
    print(tabulate(rows, ["method", "RMS px", "worst heart", "median frame", "seconds"], "github", ".2f"))


if __name__ == "__main__":
    main()
