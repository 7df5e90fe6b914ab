"""Which DICOM images form a series, which series is meant, and which gives its input function."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError, SeveralSeries
from ..limits import describe_shape
from .dicom_frames import DAY, Frame

SAME_PLACE_MM = 1.0


@dataclass(frozen=True, eq=False)
class Stack:
    """The images of one series that differ only in place and time, slice by slice.

    `apart` says what sets it apart from the series' other stacks.
    """

    slices: list[list[Frame]]
    apart: tuple[str, ...] = ()
    label: str = ""

    @property
    def first(self) -> Frame:
        return self.slices[0][0]

    @property
    def length(self) -> int:
        return max(map(len, self.slices))

    def __str__(self) -> str:
        facts = [describe_shape(self.first.shape), f"{len(self.slices)} slices", f"{self.length} frames"]
        return f"{self.label} ({', '.join([*facts, *self.first.words, *self.apart])})".replace(
            " 1 slices", " 1 slice"
        )


def find_stacks(frames: list[Frame]) -> list[Stack]:
    groups: dict[tuple, list[Frame]] = defaultdict(list)
    for frame in frames:
        groups[frame.number, frame.series, frame.shape].append(frame)
    stacks = [stack for key in sorted(groups) for stack in _split(Stack(by_place(groups[key])))]
    shared, seen = Counter(stack.first.number for stack in stacks), Counter()
    for k, stack in enumerate(stacks):
        seen[number := stack.first.number] += 1
        stacks[k] = replace(stack, label=f"{number}.{seen[number]}" if shared[number] > 1 else str(number))
    return stacks


def _split(stack: Stack) -> list[Stack]:
    """One stack for each value of any further dimension, such as the echo."""
    for name in stack.first.settings:
        if not any(_is_dimension([frame.settings[name] for frame in frames]) for frames in stack.slices):
            continue
        groups: dict[object, list[Frame]] = defaultdict(list)
        for frame in (frame for frames in stack.slices for frame in frames):
            groups[frame.settings[name]].append(frame)
        parts = []
        for k, value in enumerate(sorted(groups, key=lambda value: (value is None, value)), 1):
            shown = f"{name} {value:g}" if isinstance(value, float) else f"{name} {k}"
            parts += _split(Stack(by_place(groups[value]), (*stack.apart, shown)))
        return parts
    return [stack]


def _is_dimension(values: list[object]) -> bool:
    """Along a dimension, values recur alike. A few proton-density frames, or a value per frame, make none."""
    counts = sorted(Counter(values).values(), reverse=True)
    return len(counts) > 1 and counts[1] >= max(counts[0] / 2, len(counts))


def by_place(frames: list[Frame]) -> list[list[Frame]]:
    """Group images into slices, ordered along the first one's normal."""
    slices: list[list[Frame]] = []
    for frame in frames:
        for members in slices:
            if _same_place(frame, members[0]):
                members.append(frame)
                break
        else:
            slices.append([frame])
    directions = frames[0].directions

    def height(members: list[Frame]) -> float:
        if directions is None or members[0].position is None:
            return members[0].location or 0.0
        return float(np.cross(*directions) @ members[0].position)

    return sorted(slices, key=height)


def _same_place(one: Frame, other: Frame) -> bool:
    if one.position is None or other.position is None or one.directions is None or other.directions is None:
        return one.location == other.location
    near = np.abs(one.position - other.position).max() < SAME_PLACE_MM
    return bool(near and np.abs(one.directions - other.directions).max() < 0.01)


def choose_stacks(path: Path, stacks: list[Stack], choices: list[str]) -> tuple[list[Stack], list[Stack]]:
    """The one dynamic series or those that `choices` lists, and any input-function series listed with them."""
    menu = (
        f"write FOLDER:NUMBER with one of: {'; '.join(map(str, stacks))}. FOLDER:20,21,22 joins series into one "
        "stack, and track also takes several, as in FOLDER:20,21,22 FOLDER:30"
    )
    if not choices:
        dynamic = without_input_functions([stack for stack in stacks if stack.length > 1] or stacks)
        if len(dynamic) > 1:
            raise SeveralSeries(f"{path}: holds {len(stacks)} series; {menu}")
        return dynamic, []
    listed = []
    for label in dict.fromkeys(choices[0].split(",")):
        found = without_input_functions([s for s in stacks if label in (s.label, str(s.first.number))])
        if len(found) != 1:
            raise InputError(f"{path}: has {len(found) or 'no'} series numbered {label}; {menu}")
        listed += found
    coarse = [one for one in listed if any(_is_coarser(one, other) for other in listed)]
    chosen = [stack for stack in listed if stack not in coarse]
    if len({stack.first.shape for stack in chosen}) > 1 or len(coarse) > 1:
        raise InputError(f"{path}: series {choices[0]} differ in image size")
    return chosen, coarse


def without_input_functions(stacks: list[Stack]) -> list[Stack]:
    return [one for one in stacks if not any(_is_input_function(one, other) for other in stacks)]


def find_input_function(path: Path, stacks: list[Stack], main: Stack) -> Stack | None:
    """The coarse slice that a dual sequence took alongside `main`, if it has one."""
    partners = [stack for stack in stacks if _is_input_function(stack, main)]
    if not partners:
        return None
    # Of a dual-echo input function, the first echo has lost least to T2*.
    partner = min(partners, key=lambda s: [s.first.settings[name] or 0 for name in ("echo", "echo time")])
    if _taken_together(partner, main) or partner.first.series == main.first.series:
        return partner
    rivals = {stack.first.series for stack in stacks if _is_input_function(partner, stack)}
    if len(rivals) > 1 or len({stack.first.series for stack in partners}) > 1:
        raise InputError(
            f"{path}: no clock shows which input function belongs to series {main.label}; name both, as in "
            f"FOLDER:{main.label},NUMBER with one of: {'; '.join(map(str, partners))}"
        )
    return partner


def _is_input_function(stack: Stack, main: Stack) -> bool:
    if not _is_coarser(stack, main):
        return False
    if (together := _taken_together(stack, main)) is not None:
        return together
    states = {"stress", "rest"} & {*stack.first.words, *main.first.words}
    return stack.first.series == main.first.series or ("aif" in stack.first.words and len(states) < 2)


def _is_coarser(stack: Stack, main: Stack) -> bool:
    """Whether `stack` is one slice of fewer pixels, with about as many frames."""
    coarse = max(stack.first.shape) * 1.3 <= max(main.first.shape)
    return coarse and len(stack.slices) == 1 and 0.8 <= stack.length / main.length <= 1.25


def _taken_together(one: Stack, other: Stack) -> bool | None:
    """None where no clock runs in both, as after an anonymiser has blanked or frozen it."""
    for clock in ("AcquisitionDateTime", "AcquisitionTime"):
        stamps = [[f.clocks[clock] for f in s.slices[0] if clock in f.clocks] for s in (one, other)]
        if all(len(set(readings)) > 1 for readings in stamps):
            gaps = np.abs(np.subtract.outer(*stamps))
            return bool(np.minimum(gaps, DAY - gaps).min() < 5)
    return None
