"""The options of `cardiobayes track`. This module imports nothing heavy, for `--help`."""

import argparse
from typing import Any

from ..options import count, number, points, whole_number, words


class _NoneIfEmpty(argparse.Action):
    def __call__(
        self, _: argparse.ArgumentParser, options: argparse.Namespace, values: Any, *__: Any
    ) -> None:
        setattr(options, self.dest, values or None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "more_series",
        metavar="MORE",
        nargs="*",
        action=_NoneIfEmpty,
        help="further series of the exam: other planes, or the line tags that cross an earlier series'",
    )
    add("--myocardium", metavar="MASK", help="the wall in frame 0 of SERIES (default: find it)")
    add(
        "--more-myocardium",
        metavar="MASK",
        action="append",
        help="the same for each further series in turn; 'auto' leaves one without a mask",
    )
    add("--points", metavar="CSV", help="columns x,y: pixels of frame 0 to follow, written to points.csv")
    add("--view", choices=("short-axis", "long-axis"), help="default: tell it from the wall and the header")
    add("--centre", metavar="X,Y", type=points, help="the cavity's centre; X,Y,X,Y,... gives one per slice")
    add = parser.add_argument_group("model and sampler").add_argument
    add(
        "--prior",
        metavar="NAME=VALUE",
        type=prior_edits,
        action="extend",
        help="change a field of QuiltPrior or MotionPrior, as in coherence_sd=0.3 or live_certainty=4,1.6",
    )
    add(
        "--sweeps",
        metavar="N",
        type=count,
        default=64,
        help="per frame and chain, doubled until they mix (default 64)",
    )
    add("--burn-in", metavar="N", type=whole_number, help="sweeps dropped (default: a quarter)")
    add("--chains", metavar="N", type=count, default=4, help="default 4")
    add("--draws", metavar="N", type=count, default=48, help="of the motion, per chain (default 48)")


def prior_edits(text: str) -> list[str]:
    """NAME=VALUE edits; spaces separate several, so that one manifest cell can hold them."""
    edits = text.split()
    for edit in edits:
        parse_edit(edit)
    return edits


def parse_edit(edit: str) -> tuple[str, float | tuple[float, ...]]:
    name, _, text = edit.partition("=")
    values = tuple(number(word) for word in words(text))
    if not name or not values:
        raise argparse.ArgumentTypeError(f"{edit!r} is not NAME=VALUE")
    return name.replace("-", "_"), values[0] if len(values) == 1 else values
