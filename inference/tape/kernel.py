"""The Numba kernel that plays a tape. Its callees live here too, so that an edit refreshes its cache."""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from scipy import special

(COPY, ADD, MULTIPLY, MULTIPLY_ADD, RECIPROCAL, SQRT, EXP, LOG, LOG1P, I0E, I1E, ABS, SIGN) = range(13)
(LESS, LESS_EQUAL, EQUAL, MAXIMUM, SWITCH, GATHER, SCATTER, SUM_ROWS, SUM_COLUMNS) = range(13, 22)
DOT_ROWS = 22  # SUM_ROWS of a product

TILE = 320  # columns; a tile's temporaries stay in the first-level cache
OPERANDS = 4  # the output, then up to three inputs; each is an address, a row stride and a column stride
WIDTH = 2 + 3 * OPERANDS  # led by the opcode and the size of the table that GATHER or SCATTER indexes
SCRATCH = OPERANDS * TILE  # reserved at the start of memory, for broadcasting scalars

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "cache": True}
_exact = numba.njit(fastmath={"contract"}, forceinline=True, **_OPTIONS)

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(tuple(1 / math.factorial(power + k) for k in range(4)) for power in (9, 5, 1))
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
_BESSEL_MIDDLE = 4.5


def _bessel_series(function: Any) -> tuple[float, ...]:
    """``function(x) * sqrt(1 + x)`` for all x >= 0, as a polynomial in ``(x - middle) / (x + middle)``."""

    def smooth(t: Any) -> Any:
        x = _BESSEL_MIDDLE * (1 + t) / (1 - t)
        return function(x) * np.sqrt(1 + x)

    return tuple(
        np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(smooth, 33))[::-1].tolist()
    )


_I0E_SERIES, _I1E_SERIES = _bessel_series(special.i0e), _bessel_series(special.i1e)


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    target = types.uint64 if value == types.float64 else types.float64
    return target(value), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(target)
    )


# LLVM does not vectorise the C library's exp and log, so these are branch-free series of full precision.
@_exact
def _exp(x: float) -> float:
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    square, total = rest * rest, 0.0
    for a, b, c, d in _EXP_SERIES:  # four terms at a time, since each step waits for the last
        total = total * (square * square) + (a + b * rest + (c + d * rest) * square)
    scale = _reinterpret((_reinterpret(rounded) + np.uint64(1023)) << np.uint64(52))  # pyright: ignore
    return 0.0 if x < -708 else np.inf if x > 709.4 else (1 + rest * total) * scale


@_exact
def _log(x: float) -> float:
    tiny = x < 1e-300
    bits = _reinterpret(x * (2.0**100 * math.sqrt(2) if tiny else math.sqrt(2)))  # pyright: ignore
    biased = bits >> np.uint64(52)
    doublings = _reinterpret(biased | np.uint64(0x4330000000000000)) - (2.0**52 + 1023)  # pyright: ignore
    scale = _reinterpret((np.uint64(2046) - biased) << np.uint64(52))  # pyright: ignore
    mantissa = (x * 2.0**100 if tiny else x) * scale
    ratio = (mantissa - 1) / (mantissa + 1)
    square, total = ratio * ratio, 0.0
    for term in _LOG_SERIES:
        total = total * square + term
    result = total * ratio + (doublings - 100 if tiny else doublings) * math.log(2)
    return -np.inf if x == 0 else np.nan if x < 0 else np.inf if x > 6e307 else result


@_exact
def _bessel(
    out: np.ndarray, a: np.ndarray, scratch: np.ndarray, series: tuple[float, ...], odd: bool
) -> None:
    n = len(out)
    for i in range(n):
        scratch[i], out[i] = 1 - 2 * _BESSEL_MIDDLE / (abs(a[i]) + _BESSEL_MIDDLE), 0.0
    for k in range(0, len(series), 2):  # term by term, since a whole series is too long to vectorise
        first, second = series[k], series[k + 1]
        for i in range(n):
            out[i] = (out[i] * scratch[i] + first) * scratch[i] + second
    for i in range(n):
        out[i] *= (-1 if odd and a[i] < 0 else 1) / np.sqrt(1 + abs(a[i]))


@numba.njit(fastmath={"reassoc"}, **_OPTIONS)
def _total(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@_exact
def _start(instruction: np.ndarray, operand: int, row: int, column: int) -> int:
    at = 2 + 3 * operand
    address, row_stride, column_stride = instruction[at], instruction[at + 1], instruction[at + 2]
    # A temporary has a negative address and holds only the current tile.
    return -address if address < 0 else address + row * row_stride + column * column_stride


@_exact
def _tile(memory: np.ndarray, instruction: np.ndarray, operand: int, row: int, column: int, n: int) -> int:
    """Where an input's tile lies contiguously: in scratch space, if it is broadcast or strided."""
    start, stride = _start(instruction, operand, row, column), instruction[4 + 3 * operand]
    if stride == 1:
        return start
    scratch = memory[operand * TILE : operand * TILE + n]
    if stride == 0:
        value = memory[start]
        for i in range(n):
            scratch[i] = value
    else:
        for i in range(n):
            scratch[i] = memory[start + i * stride]
    return operand * TILE


@_exact
def _unary(opcode: int, out: np.ndarray, a: np.ndarray) -> None:
    n = len(out)
    if opcode == RECIPROCAL:
        for i in range(n):
            out[i] = 1 / a[i]
    elif opcode == SQRT:
        for i in range(n):
            out[i] = np.sqrt(a[i])
    elif opcode == EXP:
        for i in range(n):
            out[i] = _exp(a[i])
    elif opcode == LOG:
        for i in range(n):
            out[i] = _log(a[i])
    elif opcode == LOG1P:
        for i in range(n):
            rounded = 1 + a[i]
            lost = (a[i] - (rounded - 1)) / rounded
            out[i] = _log(rounded) + (lost if abs(a[i]) < 0.5 else 0.0)
    elif opcode == ABS:
        for i in range(n):
            out[i] = abs(a[i])
    else:
        for i in range(n):
            out[i] = 1.0 if a[i] > 0 else -1.0 if a[i] < 0 else a[i]


@_exact
def _binary(opcode: int, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    n = len(out)
    if opcode == ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif opcode == MULTIPLY:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif opcode == LESS:
        for i in range(n):
            out[i] = 1.0 if a[i] < b[i] else 0.0
    elif opcode == LESS_EQUAL:
        for i in range(n):
            out[i] = 1.0 if a[i] <= b[i] else 0.0
    elif opcode == EQUAL:
        for i in range(n):
            out[i] = 1.0 if a[i] == b[i] else 0.0
    else:
        for i in range(n):
            out[i] = a[i] if a[i] > b[i] or a[i] != a[i] else b[i]


@_exact
def _play_tile(memory: np.ndarray, instruction: np.ndarray, row: int, column: int, n: int) -> None:
    opcode, size = instruction[0], instruction[1]
    start = _start(instruction, 0, row, column)
    out = memory[start : start + n]
    a = memory[_tile(memory, instruction, 1, row, column, n) :]
    if row == 0 and (opcode == SUM_ROWS or opcode == DOT_ROWS):
        out[:] = 0.0
    if opcode == COPY:
        if instruction[4] == 1:
            for i in range(n):
                out[i] = a[i]
        else:
            for i in range(n):
                memory[start + i * instruction[4]] = a[i]
    elif opcode == I0E or opcode == I1E:
        _bessel(out, a, memory, _I0E_SERIES if opcode == I0E else _I1E_SERIES, opcode == I1E)
    elif RECIPROCAL <= opcode <= SIGN:
        _unary(opcode, out, a)
    elif opcode == SUM_ROWS:
        for i in range(n):
            out[i] += a[i]
    elif opcode == DOT_ROWS and instruction[10] == 0:
        scalar = memory[_start(instruction, 2, row, column)]
        for i in range(n):
            out[i] += a[i] * scalar
    elif opcode == SUM_COLUMNS:
        memory[start] = _total(a[:n]) + (memory[start] if column else 0.0)
    elif opcode == GATHER:
        table = instruction[8]
        for i in range(n):
            at = np.int64(a[i] + size if a[i] < 0 else a[i])
            out[i] = memory[np.uint64(table + at)] if 0 <= at < size else np.nan
    elif opcode <= MULTIPLY_ADD and instruction[10] == 0:  # the commonest broadcast gets no copy
        scalar = memory[_start(instruction, 2, row, column)]
        if opcode == ADD:
            for i in range(n):
                out[i] = a[i] + scalar
        elif opcode == MULTIPLY:
            for i in range(n):
                out[i] = a[i] * scalar
        else:
            c = memory[_tile(memory, instruction, 3, row, column, n) :]
            for i in range(n):
                out[i] = a[i] * scalar + c[i]
    else:
        b = memory[_tile(memory, instruction, 2, row, column, n) :]
        if opcode == MULTIPLY_ADD or opcode == SWITCH:
            c = memory[_tile(memory, instruction, 3, row, column, n) :]
            if opcode == SWITCH:
                for i in range(n):
                    chosen, other = b[i], c[i]
                    out[i] = chosen if a[i] != 0 else other
            else:
                for i in range(n):
                    out[i] = a[i] * b[i] + c[i]
        elif opcode == DOT_ROWS:
            for i in range(n):
                out[i] += a[i] * b[i]
        elif opcode == SCATTER:
            if row == 0 and column == 0:
                memory[start : start + size] = 0.0
            for i in range(n):
                at = np.int64(a[i] + size if a[i] < 0 else a[i])
                if 0 <= at < size:
                    memory[np.uint64(start + at)] += b[i]
        else:
            _binary(opcode, out, a, b)


@numba.njit(fastmath={"contract"}, **_OPTIONS)
def play(memory: np.ndarray, instructions: np.ndarray, loops: np.ndarray) -> None:
    """Run each loop, a row of (first instruction, end, rows, columns), tile by tile."""
    for loop in range(len(loops)):
        first, end, rows, columns = loops[loop]
        for column in range(0, columns, TILE):
            for row in range(rows):
                for k in range(first, end):
                    _play_tile(memory, instructions[k], row, column, min(TILE, columns - column))
