"""The images around the heart, and the corrections that apply to them."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
from scipy import ndimage

from ..masks import core_of
from ..segments import cavity_of
from .motion import find_motion, noise_ratios
from .shading import Shading, fit_shading
from .shifts import reach_of

# The right ventricle fills this long before the left, and its signal can spill into the septum.
LUNG_TRANSIT_S = 5.0


@dataclass(eq=False)
class Region:
    """The part of a slice around the heart, as it goes through the corrections.

    `frames` is (x, y, frame), `corner` is its first pixel's place in the image, and `notes` gathers a
    sentence for each correction.
    """

    frames: np.ndarray
    wall: np.ndarray
    pool: np.ndarray | None
    heart: np.ndarray
    corner: np.ndarray
    shifts: np.ndarray | None = None
    noise_ratio: np.ndarray | None = None
    gain: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def around(cls, frames: np.ndarray, wall: np.ndarray, pool: np.ndarray | None) -> "Region":
        heart = wall | cavity_of(wall)
        used = wall if pool is None else wall | pool
        inside, margin = np.argwhere(used), round(1.5 * reach_of(heart)) + 2
        low, high = np.maximum(inside.min(axis=0) - margin, 0), inside.max(axis=0) + margin + 1
        box = slice(low[0], high[0]), slice(low[1], high[1])
        cut = np.nan_to_num(np.array(frames[box], dtype=float, order="C"), copy=False, posinf=0, neginf=0)
        return cls(cut, wall[box], None if pool is None else pool[box], heart[box], low)

    @property
    def box(self) -> tuple[slice, slice]:
        """The region's place in the image."""
        (x, y), (width, height) = self.corner, self.wall.shape
        return slice(x, x + width), slice(y, y + height)

    def paste(self, mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """A mask of this region on the whole image's grid."""
        image = np.zeros(shape, bool)
        image[self.box] = mask
        return image

    def correct_breathing(self, mask_frame: int | None) -> None:
        motion, pixels = find_motion(self.frames, self.wall, self.heart, mask_frame), np.argwhere(self.wall)
        if most := np.linalg.norm(motion.follow(pixels) - pixels, axis=2).max():
            self.frames, self.shifts = motion.undo(self.frames), motion.shifts
            how = "shifted, turned and stretched" if motion.deforms else "shifted"
            self.notes.append(f"Breathing was corrected: frames were {how}, by up to {most:.1f} pixels.")
        else:
            self.notes.append("No breathing motion was found, so no frame was moved.")
        ratios = noise_ratios(self.frames[self.wall])
        if strays := (ratios > 1).sum():
            self.noise_ratio = ratios
            self.notes.append(
                f"In {strays} frame(s) the wall looks unlike its neighbours, so they weigh less."
            )

    def correct_shading(self, times: np.ndarray, baseline_frames: int) -> None:
        """Divide wall and blood pool by the same gain field, which keeps flow absolute."""
        early = int(np.searchsorted(times, times[baseline_frames] - LUNG_TRANSIT_S))
        count = max(early, (baseline_frames + 1) // 2)
        curves = self.frames[self.wall]
        shading = fit_shading(np.argwhere(self.wall), curves[:, :count], float(np.ptp(curves.mean(axis=0))))
        if shading is None:
            self.notes.append("The baseline frames show no coil shading, so none was corrected.")
            return
        self._divide(shading, count)
        self.gain = shading.at(np.argwhere(self.wall))
        ratio = self.gain.max() / self.gain.min()
        self.notes.append(f"Coil shading of {ratio:.2f} to 1 across the wall was corrected.")

    def _divide(self, shading: Shading, baseline_count: int) -> None:
        used = self.heart if self.pool is None else self.heart | self.pool
        places = np.argwhere(used)[:, None]
        if self.shifts is not None:  # the coil stays put while the heart moves
            places = places + self.shifts - self.shifts[:baseline_count].mean(axis=0)
        self.frames[used] /= shading.at(places)

    def blood_curve(self) -> np.ndarray | None:
        """The mean of the blood pool's mask, or else of the middle of the cavity."""
        pool = core_of(self.heart & ~self.wall) if self.pool is None else self.pool
        return self.frames[pool].mean(axis=0) if pool.any() else None

    def mean_image(self, stored: np.ndarray, baseline_frames: int) -> np.ndarray:
        """The whole image's mean after the contrast's arrival, with this region's corrections in it."""
        image = np.nan_to_num(stored[:, :, baseline_frames:].mean(axis=2, dtype=float))
        image[self.box] = self.frames[:, :, baseline_frames:].mean(axis=2)
        return image

    def find_right_ventricle(self, baseline_frames: int) -> tuple[float, float] | None:
        """The centre of what lies against the wall and enhances like blood before the wall does."""
        blood = self.blood_curve()
        if blood is None:
            return None
        rise = blood - blood[:baseline_frames].mean()
        crest = max(int(np.argmax(rise > 0.8 * rise.max())), baseline_frames)
        early = self.frames[:, :, max(baseline_frames - 3, 1) : crest + 1].mean(axis=2) - self.frames[:, :, 0]
        distance = cast(np.ndarray, ndimage.distance_transform_edt(~self.heart))
        beside = (distance > 1) & (distance <= reach_of(self.heart))
        early = ndimage.gaussian_filter(early * ~self.heart, 1) * beside
        if early.max() < 0.25 * rise.max():
            return None
        pieces, _ = cast(tuple[np.ndarray, int], ndimage.label(early > 0.5 * early.max()))
        sizes = np.bincount(pieces.ravel())[1:]
        if sizes.max() < 0.03 * beside.sum():
            return None
        x, y = np.argwhere(pieces == 1 + sizes.argmax()).mean(axis=0) + self.corner
        return float(x), float(y)
