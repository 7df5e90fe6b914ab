"""What breathing and a scanner do to a slice's images, which are (x, y, frame) arrays."""

import numpy as np
from scipy import fft, ndimage, signal

from .anatomy import Anatomy

BEAT_VARIATION = 0.01  # of the heart's size


class Breathing:
    """The heart shifts by up to `shift` pixels. If it `deforms`, it also turns and stretches, and the chest stays."""

    def __init__(
        self, anatomy: Anatomy, times: np.ndarray, shift: float, deforms: bool, rng: np.random.Generator
    ) -> None:
        self._anatomy, self._deforms = anatomy, deforms
        self._path = shift * np.sin(2 * np.pi * times / rng.uniform(3.5, 5)) if shift else 0 * times
        self._direction = 0.45 + 0.89j
        if deforms:
            self._direction = np.exp(2j * np.pi * rng.random())
            # Rotation and dilation, shear, and two bends, each a share of the shift at the wall.
            self._strains = rng.normal(0, [[0.03, 0.06, 0.04, 0.04], [0.12, 0.06, 0.04, 0.04]]).T @ [1, 1j]
            self._beats = rng.normal(0, BEAT_VARIATION, len(times)) * (times > times[0])

    def origin(self, points: np.ndarray, frame: int) -> np.ndarray:
        """Where the tissue that `frame` shows at `points`, as x + iy, lies in frame 0."""
        if not self._deforms:
            return points - self._path[frame] * self._direction
        shift = self._path[frame] * self._direction
        z = self._anatomy.around(points - shift)
        with_heart = 1 / (1 + (abs(z) / 2.1) ** 10)
        z = z / np.sqrt(1 + (abs(z) / 1.6) ** 4)
        strain = sum(a * b for a, b in zip(self._strains, (z, z.conj(), z * z, z.conj() ** 2), strict=True))
        beat = self._beats[frame] * self._anatomy.outer * z
        return points - with_heart * (shift + self._path[frame] * strain + beat)

    def move(self, images: np.ndarray, fineness: int) -> np.ndarray:
        if not (self._deforms or self._path.any()):
            return images
        points, moved = self._anatomy.points(fineness), np.empty_like(images)
        for frame in range(images.shape[2]):
            at = (self.origin(points, frame) - points[0, 0]) * fineness
            ndimage.map_coordinates(images[..., frame], [at.real, at.imag], moved[..., frame], 1, "nearest")
        return moved


def measure_k_space(images: np.ndarray, fineness: int, shares: tuple[float, float]) -> np.ndarray:
    """Keep the middle `shares` of the pixel grid's k-space along x and y, so that edges blur and ring."""
    for axis, share in enumerate(shares):
        size = images.shape[axis]
        is_kept = fft.rfftfreq(size, 1 / fineness) <= share / 2
        spectrum = np.moveaxis(fft.rfft(images, axis=axis), axis, -1) * is_kept
        images = np.moveaxis(fft.irfft(spectrum, size)[..., fineness // 2 :: fineness], -1, axis)
    return images


def complex_noise(
    shape: tuple[int, ...], correlation: float, shares: tuple[float, float] | None, rng: np.random.Generator
) -> np.ndarray:
    """Of unit variance in each part, autoregressive in time, and limited to the measured `shares` of k-space."""
    parts = rng.standard_normal((2, *shape))
    parts[..., 1:] *= np.sqrt(1 - correlation**2)
    parts = np.asarray(signal.lfilter([1], [1, -correlation], parts))
    if shares:
        parts = np.array([measure_k_space(part, 1, shares) for part in parts])
        parts /= parts.std()
    return parts[0] + 1j * parts[1]
