"""A small U-Net (Ronneberger et al., 2015) that labels a view, evaluated in NumPy.

It has seen only simulated scenes. `benchmarks/heart_network/train.py` makes its weights.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from .view import channels_of

WEIGHTS = Path(__file__).with_name("weights.npz")
WIDTHS = (16, 32, 48, 64, 64)  # channels at each level, from the finest


class Labels(NamedTuple):
    """Each of a view's pixels' probability of being in a part."""

    heart: np.ndarray  # the left ventricle's wall and cavity
    cavity: np.ndarray  # with its papillary muscles and trabeculae
    right_ventricle: np.ndarray
    insertion: np.ndarray  # near either point where the right ventricle joins the wall
    anterior: np.ndarray  # on that side of the line through both ventricles
    lined: np.ndarray  # in a heart with trabeculae and soft borders; asking this sharpens the other answers


def u_net(image: Any, layer: Callable[..., Any], enlarge: Callable[[Any], Any]) -> Any:
    """The architecture, for any array library. `layer(name, image, width, ...)` is one convolution."""
    levels = []
    for level, width in enumerate(WIDTHS):
        image = layer(f"down{level}", image, width, stride=2 if level else 1)
        image = image + layer(f"mix{level}", image, width)
        levels.append(image)
    for level in reversed(range(len(WIDTHS) - 1)):
        image = levels[level] + enlarge(layer(f"narrow{level}", image, WIDTHS[level], size=1))
        image = layer(f"up{level}", image, WIDTHS[level])
    return layer("out", image, len(Labels._fields), size=1, last=True)


def label(phases: np.ndarray, thorough: bool = False) -> Labels:
    """Label a view's phases. `thorough` averages over the square's eight turns and reflections."""
    channels = np.moveaxis(channels_of(phases), 0, 2)
    answers = []
    for turn in range(8 if thorough else 1):
        flip = slice(None, None, -1 if turn >= 4 else 1)
        logits = u_net(np.rot90(channels, turn)[flip], _convolve, lambda x: x.repeat(2, 0).repeat(2, 1))
        answers.append(np.rot90(expit(logits)[flip], -turn))
    return Labels(*np.moveaxis(np.mean(answers, axis=0), 2, 0))


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        return {name: values.astype(np.float32) for name, values in stored.items()}


def _convolve(
    name: str, image: np.ndarray, width: int, size: int = 3, stride: int = 1, last: bool = False
) -> np.ndarray:
    padded = np.pad(image, [(size // 2, size // 2)] * 2 + [(0, 0)])
    patches = sliding_window_view(padded, (size, size, image.shape[2]))[::stride, ::stride, 0]
    result = np.tensordot(patches, _weights()[name], 3) + _weights()[f"{name}_bias"]
    return result if last else np.maximum(result, 0)
