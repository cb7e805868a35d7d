"""Reads from the arguments of FBGEMM's lookups where the tables are in their flat buffer."""

import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from serra import _core
from serra.errors import ArgumentError
from serra.torch._fbgemm.routing import require

Numbers = tuple[int, ...]

# By FBGEMM's number for a type: Serra's name, the bits of a weight, and what the buffer is read as.
STORED_TYPES = {
    0: ("fp32", 32, torch.float32),
    1: ("fp16", 16, torch.float16),
    2: ("int8", 8, torch.int8),
    3: ("int4", 4, torch.int8),
}
_SCALE_AND_BIAS = 4

_copies = WeakIdKeyDictionary()


class Feature(NamedTuple):
    """The fields of `serra::FlatFeature`."""

    start: int
    rows: int
    width: int
    pitch: int = 0
    first_row: int = 0
    is_elsewhere: bool = False


Features = tuple[Feature, ...]


def numbers(vector: Tensor) -> Numbers:
    """Of a module's small buffer. One on a GPU is read once, since that waits."""
    if vector.is_cpu:
        return tuple(vector.tolist())
    version = 0 if vector.is_inference() else vector._version
    if vector not in _copies or _copies[vector][0] != version:
        _copies[vector] = version, tuple(vector.tolist())
    known: Numbers = _copies[vector][1]
    return known


def _extents(starts: Numbers, end: int) -> list[int]:
    """How far each is from the next larger one."""
    following = dict(itertools.pairwise([*sorted(set(starts)), end]))
    return [following[start] - start for start in starts]


def _widths(columns: Numbers, *by_feature: Numbers) -> list[int]:
    if any(len(each) != len(columns) - 1 for each in by_feature):
        raise ArgumentError(
            f"the tables' layout does not fit the {len(columns) - 1} features of D_offsets"
        )
    return [end - start for start, end in itertools.pairwise(columns)]


@functools.lru_cache(maxsize=256)
def float_features(starts: Numbers, columns: Numbers, first_rows: Numbers, size: int) -> Features:
    firsts = first_rows[:-1]
    widths, extents = _widths(columns, starts, firsts), _extents(starts, size)
    rows = _extents(firsts, first_rows[-1])
    # An empty table has the start and the first row of the one after it.
    fits = [rows[at] * width == extents[at] for at, width in enumerate(widths)]
    require(set(itertools.compress(starts, fits)) == set(starts), "tables that lie end to end")
    return tuple(
        Feature(starts[at], rows[at] * fits[at], width, 0, firsts[at])
        for at, width in enumerate(widths)
    )


@functools.lru_cache(maxsize=256)
def stored_features(
    starts: Numbers, columns: Numbers, types: Numbers, size: int, alignment: int
) -> dict[int, Features]:
    """For each type that the tables have, the features as seen in a buffer of that type."""
    require(set(types) <= STORED_TYPES.keys(), "fp32, fp16, int8 and int4 tables")
    widths, extents = _widths(columns, starts, types), _extents(starts, size)

    def feature(at: int, seen_as: int) -> Feature:
        _, bits, dtype = STORED_TYPES[types[at]]
        used = (widths[at] * bits + 7) // 8 + (_SCALE_AND_BIAS if bits <= 8 else 0)
        pitch = -(-used // alignment) * alignment
        require(starts[at] % 4 == pitch % 4 == 0, "rows at multiples of 4 bytes")
        unit = dtype.itemsize
        return Feature(
            starts[at] // unit,
            extents[at] // pitch,
            widths[at],
            pitch // unit,
            0,
            types[at] != seen_as,
        )

    return {kind: tuple(feature(at, kind) for at in range(len(types))) for kind in set(types)}


@functools.lru_cache(maxsize=256)
def flat_tables(
    features: Features, copies: int, pooling: int, precision: str, bounds: int, device: torch.device
) -> object:
    """With each feature repeated `copies` times. It holds no table, so any module may share it."""
    repeated = tuple(feature for feature in features for _ in range(copies))
    return _core.make_flat(
        torch.empty(0, dtype=torch.float32, device=device),
        repeated,
        str(pooling),
        precision,
        str(bounds),
    )
