"""The segments of a perfusion run: from the user's points, or else from those that were found."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

from ...imaging import PerfusionStudy
from ...imaging.segments import Segmentation, UnknownLevels, cavity_centre, plan_segments


def plan_run(options: argparse.Namespace, studies: list[PerfusionStudy]) -> list[Segmentation]:
    walls = [study.wall for study in studies]
    numbers = sorted([*(study.geometry.index for study in studies), *studies[0].left_out])

    def kept(given: Any) -> Any:
        """Without the entries for slices that were left out."""
        if not isinstance(given, list) or len(given) != len(numbers):
            return given
        return [each for each, index in zip(given, numbers, strict=True) if index not in studies[0].left_out]

    plan = partial(
        plan_segments,
        [cavity_centre(wall) for wall in walls],
        [study.geometry for study in studies],
        right_ventricle=kept(options.right_ventricle) or [study.right_ventricle for study in studies],
        levels=kept(options.levels),
        walls=walls,
    )
    found = [study.insertion for study in studies if study.insertion]
    if options.insertion or not found:
        return plan(insertion=kept(options.insertion))
    try:
        plans = plan(insertion=found)
    except UnknownLevels:
        return [replace(each, note=each.note.replace("--insertion", "--levels")) for each in plan()]
    return [replace(each, note=f"{each.note} The insertion point was found in the images.") for each in plans]
