"""Which way round a mask lies that has no position of its own.

A PNG, a MATLAB array or a contour file counts its pixels as the program that drew it did. Converters reverse
the rows of a DICOM image, scripts swap its axes, and DICOM does not number its slices, so only the images can
show whether such a mask still fits.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .errors import InputError
from .formats.arrays import Stored
from .formats.qmass import Contours
from .masks import Mask, has_position
from .scan import Scan
from .segments import cavity_of

# On simulated scans no turn improves a right mask by over 1.07 times, and mirroring worsens one by 1.3 to 6.5.
CLEARLY_BETTER = 1.25


@dataclass(frozen=True)
class Turn:
    """What takes a stack of masks onto the images."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False
    reverse: bool = False

    def of_image(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.T if self.swap else pixels)[:: 1 - 2 * self.flip_x, :: 1 - 2 * self.flip_y]

    def apply(self, masks: list[Mask]) -> list[Mask]:
        return [replace(mask, pixels=self.of_image(mask.pixels)) for mask in masks[:: 1 - 2 * self.reverse]]

    def notes(self, part: str) -> list[str]:
        steps = ["transposed", "mirrored along x", "mirrored along y", "put in the opposite slice order"]
        taken = [step for step, on in zip(steps, vars(self).values(), strict=True) if on]
        return [f"The {part} mask has no position, and was {' and '.join(taken)} to fit."] if taken else []


def find_turn(drawn: Stored | Contours, walls: list[Mask], scans: list[Scan]) -> Turn:
    """The likeliest turn that no other clearly beats in fitting the walls to a first pass."""
    turns = _possible_turns(drawn, walls)
    if len(turns) == 1:
        return Turn()
    cavities = [Mask(cavity_of(wall.pixels)) if wall.pixels.any() else wall for wall in walls]

    def misfit(turn: Turn) -> float:
        slices = zip(scans, turn.apply(walls), turn.apply(cavities), strict=True)
        shares = [
            _misfit(scan, wall.pixels, cavity.pixels) for scan, wall, cavity in slices if wall.pixels.any()
        ]
        return float(np.exp(np.log(shares).mean()))

    misfits = {turn: misfit(turn) for turn in turns}
    best = next(turn for turn in turns if misfits[turn] <= CLEARLY_BETTER * min(misfits.values()))
    rival = replace(best, flip_y=not best.flip_y)
    if may_be_mirrored(drawn, scans[0]) and misfits[rival] < CLEARLY_BETTER * misfits[best]:
        pairs = zip(best.apply(walls), rival.apply(walls), strict=True)
        if not all(np.array_equal(one.pixels, other.pixels) for one, other in pairs):
            raise mirror_error(drawn, scans[0])
    return best


def follow_turn(marked: Stored | Contours, pools: list[Mask], walls: list[Mask], turn: Turn) -> Turn:
    """The blood pool's turn: the wall's, unless only another puts it in the cavities of the turned `walls`."""
    turns = _possible_turns(marked, walls)
    if len(turns) == 1:
        return Turn()
    cavities = np.array([cavity_of(wall.pixels) if wall.pixels.any() else wall.pixels for wall in walls])

    def inside(turn: Turn) -> float:
        return float(cavities[np.array([pool.pixels for pool in turn.apply(pools)])].mean())

    first = turn if turn in turns else Turn()
    best = max(turns, key=inside)
    return best if inside(best) > max(0.9, CLEARLY_BETTER * inside(first)) else first


def may_be_mirrored(drawn: Stored | Contours, scan: Scan) -> bool:
    """Whether the mask counts rows as DICOM does, and the series was converted with its rows reversed."""
    return scan.rows_reversed and (isinstance(drawn, Contours) or drawn.plane == "yx")


def mirror_error(drawn: Stored | Contours, scan: Scan) -> InputError:
    return InputError(
        f"{drawn.name}: has no position, and dcm2niix reversed the rows of {scan.source}, so it may be "
        "mirrored; give the DICOM that it was drawn on, or save it as NIfTI with the series' header"
    )


def _possible_turns(drawn: Stored | Contours, walls: list[Mask]) -> list[Turn]:
    """The likeliest first. An array in memory is laid out by its caller, but for the order of its slices."""
    if has_position(drawn):
        return [Turn()]
    flips = (False, True) if isinstance(drawn, Contours) or drawn.from_file else (False,)
    width, height = walls[0].pixels.shape
    stacked = len(walls) > 1 and all(wall.pixels.any() for wall in walls)
    choices = flips if width == height else (False,), flips, flips, (False, True)[: 1 + stacked]
    return [Turn(*choice) for choice in product(*choices)]


def _misfit(scan: Scan, wall: np.ndarray, cavity: np.ndarray) -> float:
    """The share of the heart's variance that one level for wall and one for cavity leave, at best."""
    if not cavity.any():
        return 1.0
    curves = [np.nan_to_num(scan.frames[mask].astype(float)) for mask in (wall, cavity, wall | cavity)]
    within = sum(len(part) * part.var(axis=0) for part in curves[:2])
    total = len(curves[2]) * curves[2].var(axis=0)
    return float(np.divide(within, total, out=np.ones_like(total), where=total > 0).min()) + 1e-6
