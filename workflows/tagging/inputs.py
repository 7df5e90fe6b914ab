"""The series that `cardiobayes track` was given, as one list of slices."""

import argparse
from dataclasses import replace

from ...imaging.errors import InputError
from ...imaging.tagging.lines import combine_lines, has_lines, partner_of
from ...imaging.tagging.load import load_tagged_slices
from ...imaging.tagging.study import TaggedStudy
from ..options import NO_INPUT


def load_exam(options: argparse.Namespace) -> list[TaggedStudy]:
    """Read every series, and join line tags with the later lines in their plane.

    The slices of several series are numbered from 0 in the order given, and `--slices` counts them so.
    """
    more, masks = options.more_series or [], options.more_myocardium or []
    if masks and len(masks) != len(more):
        raise InputError(f"--more-myocardium: is given {len(masks)} times for {len(more)} further series")
    if not more:
        return load_tagged_slices(
            options.series, options.myocardium, times=options.times, axes=options.axes, slices=options.slices
        )
    waiting = [
        study
        for series, mask in zip(
            [options.series, *more], [options.myocardium, *(masks or len(more) * [None])], strict=True
        )
        for study in load_tagged_slices(
            series, None if mask == NO_INPUT else mask, times=options.times, axes=options.axes
        )
    ]
    lined, studies, used = [study for study in waiting if has_lines(study)], [], []
    for study in waiting:
        if study not in lined:
            studies.append(study)
        elif study not in used:
            used += [
                study,
                partner := partner_of(study, [each for each in lined if each not in (study, *used)]),
            ]
            studies.append(
                combine_lines(*((study, partner) if partner.myocardium is None else (partner, study)))
            )
    if len(used) < len(waiting) or len(more) > 1:
        studies = [
            replace(study, geometry=replace(study.geometry, index=index, count=len(studies)))
            for index, study in enumerate(studies)
        ]
    for number in set(options.slices or ()) - {study.geometry.index for study in studies}:
        raise InputError(f"--slices: there is no slice {number} among these series' {len(studies)}")
    return [study for study in studies if not options.slices or study.geometry.index in options.slices]
