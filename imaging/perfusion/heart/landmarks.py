"""Which of the right ventricle's two insertions is the anterior one, in every slice of a stack."""

from typing import NamedTuple

import numpy as np

from ...geometry import Geometry
from ...segments import Point, septum_side
from .outline import Junctions

# The surroundings must give odds of 2 to 1. A heart with nothing around it gets even odds.
LEAST_LOG_ODDS = 0.7


class Landmarks(NamedTuple):
    """The anterior insertion point, and a point in the right ventricle."""

    insertion: Point
    right_ventricle: Point


def place_landmarks(
    junctions: list[Junctions | None], walls: list[np.ndarray], geometry: Geometry
) -> list[Landmarks] | None:
    """Landmarks for each wall, or None unless a right ventricle is seen and its front is known.

    The header's orientation says where the front is. Without one, the lung lies in front and the liver below.
    """
    seen = {index: found for index, found in enumerate(junctions) if found is not None}
    if not seen:
        return None
    log_odds = float(np.mean([found.log_odds for found in seen.values()]))
    side = septum_side(geometry)
    if side is None and abs(log_odds) < LEAST_LOG_ODDS:
        return None
    anterior = 0 if (side or log_odds) > 0 else 1
    centres = [np.argwhere(wall).mean(axis=0) for wall in walls]
    radii = [
        np.hypot(*(np.argwhere(wall) - centre).T).mean() for wall, centre in zip(walls, centres, strict=True)
    ]
    landmarks = []
    for index in range(len(walls)):
        # Near the apex the right ventricle can be out of sight, and the nearest slice lends its angles.
        source = min(seen, key=lambda other: abs(other - index))
        points = np.array([seen[source].insertions[anterior], seen[source].right_ventricle])
        points = centres[index] + (points - centres[source]) * radii[index] / radii[source]
        landmarks.append(Landmarks(*((x, y) for x, y in points.round(2).tolist())))
    return landmarks
