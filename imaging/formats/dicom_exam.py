"""Which of a DICOM folder's series are the stress and the rest scan of a perfusion exam."""

from pathlib import Path

from .dicom_files import open_files
from .dicom_frames import read_frames
from .dicom_stacks import Stack, by_place, find_stacks, without_input_functions

STATES = ("stress", "rest")
OTHER_SCANS = {"cine", "tag", "grid", "localizer", "localiser", "scout", "aif"}


def find_exam(path: Path) -> dict[str, str] | None:
    """The `FOLDER:NUMBERS` of each state's scan, or None unless their descriptions tell them apart.

    The order of the scans and their heart rates decide nothing: protocols differ in which comes first, and a fast
    heart is often imaged at every other beat.
    """
    with open_files(path) as files:
        stacks = find_stacks(read_frames(files))
    passes = without_input_functions(
        [s for s in stacks if s.length > 1 and not OTHER_SCANS & set(s.first.words)]
    )
    by_state: dict[tuple[str, ...], list[Stack]] = {}
    for stack in passes:
        by_state.setdefault(tuple(state for state in STATES if state in stack.first.words), []).append(stack)
    chosen = {state: _one_scan(by_state.get((state,), [])) for state in STATES}
    if not all(chosen.values()):
        return None
    return {state: f"{path}:{','.join(stack.label for stack in scan)}" for state, scan in chosen.items()}


def _one_scan(stacks: list[Stack]) -> list[Stack]:
    """These series, if they are the slices of one scan. A scanner's motion-corrected copy yields to its original."""
    stacks = [stack for stack in stacks if "moco" not in stack.first.words] or stacks
    slices = [frames[0] for stack in stacks for frames in stack.slices]
    alike = len({frame.shape for frame in slices}) == 1
    return stacks if alike and len(by_place(slices)) == len(slices) else []
