"""Named segments, which may overlap, as one label map."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError


@dataclass(frozen=True, eq=False)
class Segment:
    number: int
    name: str
    pixels: np.ndarray


def merge_segments(source: object, segments: list[Segment], choices: list[str]) -> np.ndarray:
    """The segments that `choices` lists by number or name, which it then loses, or else a map of all.

    Where segments overlap the smaller lies on top, so that a cavity cuts a hole in a filled outline.
    """
    if choices:
        wanted = choices.pop(0).casefold().split(",")
        keys = [{str(segment.number), segment.name.casefold()} for segment in segments]
        if missing := set(wanted).difference(*keys):
            listed = ", ".join(str(segment.number) for segment in segments)
            raise InputError(f"{source}: has no segment {missing.pop()!r}; its segments are {listed}")
        return np.any(
            [s.pixels for s, names in zip(segments, keys, strict=True) if names & set(wanted)], axis=0
        )
    labels = np.zeros(segments[0].pixels.shape, np.uint16)
    for segment in sorted(segments, key=lambda segment: -segment.pixels.sum()):
        labels[segment.pixels] = segment.number
    return labels
