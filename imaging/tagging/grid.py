"""The tag grid's spacing, angle and quad positions, read from the first frames."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import fft, ndimage
from skimage.restoration import unwrap_phase

from ..errors import InputError
from .separable import blur
from .study import TaggedStudy

SPACING_RANGE = (2.8, 32.0)  # pixels
EARLY_FRAMES = 3  # the first frame can be faint, so the next two are consulted as well
LEAST_PROMINENCE = 5.0  # a tag peak over the median of its frequency ring; noise reaches about 3
LEAST_BALANCE = 0.2  # the weaker family of lines over the stronger


class LinesOnlyError(InputError):
    """A series has one family of tag lines, and needs its partner."""


@dataclass(frozen=True, eq=False)
class TagGrid:
    """Two families of tag lines, before the heart deforms them.

    Attributes
    ----------
    waves : (2, 2) array
        One wave vector per row, in cycles per pixel along x and y.
    first_clear_frame : int
        The first frame with at least a quarter of the best early tag contrast.
    """

    waves: np.ndarray
    first_clear_frame: int = 0

    @property
    def edges(self) -> np.ndarray:
        """The two edge vectors of an undeformed quad, one per row, in pixels."""
        return np.linalg.inv(self.waves).T

    @cached_property
    def spacing(self) -> float:
        """Mean distance between neighbouring tag lines, in pixels."""
        return float(np.mean(1 / np.linalg.norm(self.waves, axis=1)))

    @property
    def angle(self) -> float:
        """The grid's turn from the x axis, in degrees from 0 to 90."""
        return float(np.degrees(np.arctan2(self.waves[0, 1], self.waves[0, 0])) % 90)


def find_grid(study: TaggedStudy) -> TagGrid:
    """Find the two tag frequencies as the strongest pair of sharp spectral peaks.

    Raises
    ------
    InputError
        If the series has no tags, or lines in one direction only.
    """
    early = np.asarray(study.frames[:EARLY_FRAMES], dtype=float)
    window = np.outer(*(np.hanning(n + 2)[1:-1] ** 0.5 for n in early.shape[1:]))
    size = 256 * int(np.ceil(max(window.shape) / 128))
    detail = early - blur(early, SPACING_RANGE[1] / 4)
    spectra = np.abs(fft.fft2((detail * window).astype(np.float32), (size, size)))
    spectrum = np.sqrt(np.mean(spectra**2, axis=0, dtype=float))
    peaks = _sharp_peaks(spectrum, largest_spacing=min(SPACING_RANGE[1], min(window.shape) / 4))
    if not len(peaks):
        raise InputError(f"{study.source}: shows no tag grid in its first frames")

    waves = fft.fftfreq(size)[peaks]
    height, length = spectrum[tuple(peaks.T)], np.linalg.norm(waves, axis=1)
    crosses = np.abs(waves @ waves[0]) < 0.5 * length * length[0]
    similar = (np.abs(np.log(length / length[0])) < np.log(1.6)) & (height > LEAST_BALANCE * height[0])
    if not (crosses & similar).any():
        raise LinesOnlyError(
            f"{study.source}: has tag lines in one direction only; give the series with the crossing lines too"
        )
    pair = peaks[[0, np.argmax(crosses & similar)]]
    waves = np.array([_sub_bin_frequency(spectrum, peak) for peak in pair])
    waves[1] *= np.sign(np.linalg.det(waves))
    contrast = spectra[:, pair[:, 0], pair[:, 1]].min(axis=1)
    return TagGrid(waves, int(np.argmax(contrast >= contrast.max() / 4)))


def _sharp_peaks(spectrum: np.ndarray, largest_spacing: float) -> np.ndarray:
    """Indices of the maxima that stand out from their ring and along their ray, strongest first."""
    size = len(spectrum)
    frequency = fft.fftfreq(size)
    radius = np.hypot(frequency[:, None], frequency)
    candidate = spectrum == ndimage.maximum_filter(spectrum, 5, mode="wrap")
    candidate &= (radius > 1 / largest_spacing) & (radius < 1 / SPACING_RANGE[0]) & (spectrum > 1e-9)
    peaks = np.argwhere(candidate)[np.argsort(-spectrum[candidate])[:40]]
    turns = np.exp(1j * np.linspace(0, np.pi, 90))
    # A straight edge is a ridge through the origin: it stands out from its ring but not along its ray.
    stretches = np.r_[np.linspace(0.6, 0.85, 12), np.linspace(1.15, 1.4, 12)]
    wave = frequency[peaks] @ np.array([size, size * 1j])
    ring, ray = (
        np.median(
            spectrum[np.rint(np.real(z)).astype(int) % size, np.rint(np.imag(z)).astype(int) % size], axis=1
        )
        for z in (np.outer(wave, turns), np.outer(wave, stretches))
    )
    return peaks[spectrum[tuple(peaks.T)] > LEAST_PROMINENCE * np.maximum(ring, 0.7 * ray)]


def _sub_bin_frequency(spectrum: np.ndarray, peak: np.ndarray) -> np.ndarray:
    size = len(spectrum)
    before, after = (np.log(spectrum[tuple(((peak + s * np.eye(2, dtype=int)) % size).T)]) for s in (-1, 1))
    offset = 0.5 * (before - after) / (before + after - 2 * np.log(spectrum[tuple(peak)]))
    return fft.fftfreq(size)[peak] + offset / size


@lru_cache(maxsize=2)
def carriers(grid: TagGrid, shape: tuple[int, ...]) -> np.ndarray:
    """The (2, x, y) complex waves that cancel each family of undeformed tags."""
    return np.exp(-2j * np.pi * np.tensordot(grid.waves, np.indices(shape), 1)).astype(np.complex64)


def demodulate(images: np.ndarray, grid: TagGrid, width: float) -> np.ndarray:
    """Local complex amplitude of each tag family, (..., 2, x, y), in a window of sd `width` spacings."""
    waves, sd = carriers(grid, images.shape[-2:]), width * grid.spacing
    detail = (images - blur(images, grid.spacing / 2))[..., None, :, :]
    return blur(detail * np.real(waves), sd) + 1j * blur(detail * np.imag(waves), sd)


def lattice_nodes(image: np.ndarray, grid: TagGrid, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integer lattice indices and pixel positions, each (node, 2), of the quads centred in `region`.

    Quads are placed by the local phase of the tags, so a slightly bent grid is followed.
    """
    phase = np.angle(demodulate(image, grid, width=1.0))
    bend = np.array([unwrap_phase(family, rng=0) for family in phase]) / (2 * np.pi)
    pixels = np.argwhere(region)
    cycles = pixels @ grid.waves.T + bend[:, region].T
    miss = np.rint(cycles) - cycles
    order = np.argsort(np.abs(miss).max(axis=1))
    indices, first = np.unique(np.rint(cycles[order]).astype(int), axis=0, return_index=True)
    shift = miss[order[first]] @ grid.edges
    inside = np.abs(shift).max(axis=1) < 0.75
    return indices[inside], (pixels[order[first]] + shift)[inside]
