"""Order instructions into fused loops, and give every buffer an address."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import kernel
from .recorder import Buffer, Call, Instruction

type Work = Instruction | Call

_ACCUMULATING = (kernel.SUM_ROWS, kernel.DOT_ROWS, kernel.SUM_COLUMNS, kernel.SCATTER)


@dataclass
class Layout:
    """`stages` run in turn: each is a `Call`, or an array of loops for the kernel."""

    memory: np.ndarray
    instructions: np.ndarray
    stages: list[Call | np.ndarray]
    addresses: dict[Buffer, int]


def lay_out(source: Buffer, result: Buffer) -> Layout:
    groups = _fuse(_needed(result))
    readers = Counter(buffer for group in groups for work in group for buffer in work.reads)
    slots = [_temporaries(group, readers) if isinstance(group[0], Instruction) else {} for group in groups]
    end = kernel.SCRATCH + kernel.TILE * max(
        (slot + 1 for used in slots for slot in used.values()), default=0
    )
    addresses = {
        buffer: -(kernel.SCRATCH + kernel.TILE * slot) for used in slots for buffer, slot in used.items()
    }
    end = _allocate(groups, (source, result), addresses, end)

    memory = np.zeros(end)
    for buffer, address in addresses.items():
        if buffer.constant is not None:
            memory[address : address + buffer.size] = buffer.constant
    rows: list[list[int]] = []
    stages: list[Call | list[list[int]]] = []
    for group in groups:
        if isinstance(first := group[0], Call):
            stages.append(first)
            continue
        if not stages or isinstance(stages[-1], Call):
            stages.append([])
        stages[-1].append([len(rows), len(rows) + len(group), first.rows, first.columns])  # pyright: ignore
        rows += [_encode(work, addresses) for work in group if isinstance(work, Instruction)]
    arrays = [stage if isinstance(stage, Call) else np.array(stage) for stage in stages]
    return Layout(memory, np.array(rows, dtype=np.int64).reshape(-1, kernel.WIDTH), arrays, addresses)


def _allocate(
    groups: Sequence[Sequence[Work]], lasting: Sequence[Buffer], addresses: dict[Buffer, int], end: int
) -> int:
    """Add the missing addresses from `end` on, and return the new end. Reusing memory keeps it in the cache."""
    uses = [dict.fromkeys(buffer for work in group for buffer in _buffers(work)) for group in groups]
    last_use = {buffer: i for i, used in enumerate(uses) for buffer in used}
    free: dict[int, list[int]] = defaultdict(list)
    for i, used in enumerate([dict.fromkeys(lasting), *uses], -1):
        reusable = dict.fromkeys(b for b in used if b not in lasting and _is_overwritten(b))
        for buffer in (buffer for buffer in used if buffer not in addresses):
            if buffer in reusable and free[_room(buffer)]:
                addresses[buffer] = free[_room(buffer)].pop()
            else:
                end += -end % min(_room(buffer), 8)
                addresses[buffer], end = end, end + _room(buffer)
        for buffer in reusable:
            if last_use[buffer] == i and addresses[buffer] >= 0:
                free[_room(buffer)].append(addresses[buffer])
    return end


def _room(buffer: Buffer) -> int:
    """Its size, rounded up by at most a quarter so that buffers of about one size can swap."""
    grain = 1 << max(buffer.size.bit_length() - 3, 0)
    return max(buffer.size + -buffer.size % grain, 1)


def _is_overwritten(buffer: Buffer) -> bool:
    """Whether it is large, and nothing relies on its first contents: a constant, or the zeros around a slice."""
    copied = [
        w.rows * w.columns for w in buffer.writers if isinstance(w, Instruction) and w.opcode == kernel.COPY
    ]
    return buffer.size > kernel.TILE and bool(buffer.writers) and (not copied or sum(copied) == buffer.size)


def _buffers(work: Work) -> list[Buffer]:
    written = [view.buffer for view in work.outputs] if isinstance(work, Call) else [work.operands[0][0]]
    return written + work.reads


def _needed(result: Buffer) -> list[Work]:
    found, stack = dict.fromkeys(result.writers), list(result.writers)
    while stack:
        for buffer in stack.pop().reads:
            for writer in buffer.writers:
                if writer not in found:
                    found[writer] = None
                    stack.append(writer)
    return list(found)


def _shares_loop(reader: Work, writer: Work) -> bool:
    """Whether the reader needs only the tile that the writer has just written."""
    if isinstance(reader, Call) or isinstance(writer, Call):
        return False
    if (reader.rows, reader.columns) != (writer.rows, writer.columns):
        return False
    if reader.rows * reader.columns == 1:
        return True
    out = writer.operands[0]
    same_elements = all(operand == out for operand in reader.operands[1:] if operand[0] is out[0])
    return same_elements and writer.opcode not in _ACCUMULATING and len(out[0].writers) == 1


def _fuse(works: Sequence[Work]) -> list[list[Work]]:
    """Run the smallest ready work first, so that each large loop gathers as many instructions as it can."""
    dependants: dict[Work, list[Work]] = defaultdict(list)
    waiting: dict[Work, int] = {}
    for work in works:
        writers = dict.fromkeys(writer for buffer in work.reads for writer in buffer.writers)
        waiting[work] = len(writers)
        for writer in writers:
            dependants[writer].append(work)

    ready: dict[tuple[int, int], list[Work]] = defaultdict(list)

    def release(work: Work) -> None:
        waiting[work] -= 1
        if waiting[work] <= 0:
            ready[(0, 0) if isinstance(work, Call) else (work.rows, work.columns)].append(work)

    for work in [work for work in works if not waiting[work]]:
        release(work)
    groups = []
    while shapes := [shape for shape, queue in ready.items() if queue]:
        shape = min(shapes, key=lambda shape: shape[0] * shape[1] or 1.5)
        group, after_loop = [], []
        while ready[shape] and not (group and shape == (0, 0)):
            group.append(work := ready[shape].pop())
            for dependant in dependants[work]:
                if _shares_loop(dependant, work):
                    release(dependant)
                else:
                    after_loop.append(dependant)
        groups.append(group)
        for dependant in after_loop:
            release(dependant)
    return groups


def _temporaries(group: Sequence[Work], readers: Counter[Buffer]) -> dict[Buffer, int]:
    """A reusable tile for each result that nothing outside the loop reads."""
    unread = Counter(buffer for work in group for buffer in work.reads)
    slots: dict[Buffer, int] = {}
    free: list[int] = []
    count = 0
    for work in group:
        assert isinstance(work, Instruction)
        out, _, _, stride = work.operands[0]
        if stride == 1 and out.size == work.rows * work.columns and 0 < unread[out] == readers[out]:
            slots[out], count = (free.pop(), count) if free else (count, count + 1)
        for buffer in work.reads:
            unread[buffer] -= 1
            if buffer in slots and not unread[buffer]:
                free.append(slots[buffer])
    return slots


def _encode(instruction: Instruction, addresses: dict[Buffer, int]) -> list[int]:
    row = [instruction.opcode, instruction.table_size]
    for buffer, offset, row_stride, column_stride in instruction.operands:
        row += [addresses[buffer] + offset, row_stride, column_stride]
    return row + [0] * (kernel.WIDTH - len(row))
