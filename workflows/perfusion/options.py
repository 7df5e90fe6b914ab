"""The options of `cardiobayes perfusion`. This module imports nothing heavy, for `--help`."""

import argparse
from pathlib import Path

from ..options import count, number, positive, whole_number, whole_numbers

#: The options that are the fields of `SaturationRecovery`.
SEQUENCE_OPTIONS = {
    "saturation_time": ("MS", positive, "from the saturation pulse to the centre of k-space"),
    "flip_angle": ("DEGREES", positive, "of the spoiled gradient-echo readout"),
    "repetition_time": ("MS", positive, "between the readout's pulses"),
    "pulses_to_centre": ("N", count, "readout pulses before the centre of k-space"),
    "t1_blood": ("MS", positive, "before contrast (default 1600)"),
    "t1_myocardium": ("MS", positive, "before contrast (default 1000)"),
    "aif_saturation_time": ("MS", positive, "of a separate input-function series or table"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rest", metavar="SERIES", help="the rest scan, if SERIES is the stress scan of an exam"
    )
    masks = parser.add_argument_group("masks (default: found in the images)")
    masks.add_argument("--myocardium", metavar="MASK", help="a mask, a label map[:LABEL] or QMass contours")
    add = masks.add_mutually_exclusive_group().add_argument
    add("--blood-pool", metavar="MASK", help="where to measure the input function")
    add("--aif", metavar="CSV", help="the input function: time and value, in the series' unit")

    add = parser.add_argument_group("preparing").add_argument
    add("--mask-frame", metavar="N", type=whole_number, help="the masks' frame, from 0 (default: best fit)")
    add("--baseline-frames", metavar="N", type=count, help="frames before the bolus (default: found)")
    add("--delay", metavar="S", type=number, help="from blood pool to wall (default: inferred)")
    add("--no-motion-correction", action="store_true", help="leave every frame where it is")
    add("--no-shading-correction", action="store_true", help="leave the coil's gain in the signal")
    add("--pixel-size", metavar="MM", type=positive, help="default: the header's, or from the wall's size")
    add("--linear", action="store_true", help="the signal is linear in concentration, so flow is absolute")
    add("--relative", action="store_true", help="give relative flow even where it could be absolute")

    add = parser.add_argument_group("signal to concentration, for saturation recovery").add_argument
    for name, (metavar, kind, purpose) in SEQUENCE_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", metavar=metavar, type=kind, help=purpose)

    add = parser.add_argument_group("model and sampler").add_argument
    add(
        "--model", metavar="NAME", default="fermi-lesion", help="default fermi-lesion; see cardiobayes models"
    )
    add("--kinetics", metavar="NAME", help="the tissue's response (default: the model's own)")
    add("--likelihood", choices=("normal", "student-t", "rician"), help="default normal")
    add("--lesion-probability", metavar="P", type=_share, help="of a lesion, before the data (default 0.5)")
    add(
        "--lesion-deficit", metavar="SHARE", type=_share, help="of flow that a lesion has lost (default 0.25)"
    )
    add(
        "--threshold",
        metavar="P",
        type=_threshold,
        default=0.05,
        help="a pixel is uncertain if its lesion probability is from P to 1 - P (default 0.05)",
    )
    add("--quick", action="store_true", help="a preview from a Gaussian approximation, without sampling")
    add("--chains", metavar="N", type=count)
    add("--tune", metavar="N", type=count, help="warm-up draws per chain")
    add("--draws", metavar="N", type=count, help="kept draws per chain (default: until converged)")


def add_mask_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of `cardiobayes masks`."""
    add = parser.add_argument
    add("series", metavar="SERIES", help="a first-pass scan, in any format that perfusion reads")
    add("--out", metavar="DIR", type=Path, required=True, help="folder for the masks and their picture")
    add(
        "--mask-frame",
        metavar="N",
        type=whole_number,
        help="the frame to fit, from 0 (default: a typical one)",
    )
    add("--slices", metavar="N,N", type=whole_numbers, help="from 0 (default: all)")
    add("--axes", metavar="ORDER", help="a bare array's axes as stored, such as tyx or yxzt")
    add("--no-motion-correction", action="store_true", help="leave every frame where it is")


def _share(text: str) -> float:
    if not 0 < (value := number(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not strictly between 0 and 1")
    return value


def _threshold(text: str) -> float:
    if not 0 <= (value := number(text)) <= 0.5:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 0.5")
    return value
