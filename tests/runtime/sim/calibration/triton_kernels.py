"""Small Triton kernels, whose PTX calibrates the simulator. They are compiled, never run here."""

from collections.abc import Callable
from typing import Any, cast

import triton
import triton.language as tl

jit = cast("Callable[[Callable[..., None]], Any]", triton.jit)


@jit
def elementwise(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    index = tl.program_id(0) * 512 + tl.arange(0, 512)
    a = tl.load(x + index, index < n)
    b = tl.load(y + index, index < n)
    tl.store(out + index, tl.where(a > b, a * b + 1, tl.exp(a) - b), index < n)


@jit
def reduce(x: tl.tensor, sums: tl.tensor, peaks: tl.tensor, places: tl.tensor) -> None:
    rows = tl.arange(0, 16)
    columns = tl.arange(0, 64)
    tile = tl.load(x + rows[:, None] * 64 + columns[None, :])
    tl.store(sums + columns, tl.sum(tile, 0))
    tl.store(peaks + rows, tl.max(tile, 1))
    tl.store(places + rows, tl.argmin(tile, 1))


@jit
def scan(x: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    index = tl.arange(0, 512)
    tl.store(out + index, tl.cumsum(tl.load(x + index, index < n, 0), 0), index < n)


@jit
def transpose(x: tl.tensor, out: tl.tensor) -> None:
    rows = tl.arange(0, 32)[:, None]
    columns = tl.arange(0, 64)[None, :]
    tl.store(out + columns * 32 + rows, tl.load(x + rows * 64 + columns))


@jit
def atomics(
    bins: tl.tensor, x: tl.tensor, sums: tl.tensor, peaks: tl.tensor, counts: tl.tensor
) -> None:
    index = tl.program_id(0) * 128 + tl.arange(0, 128)
    place = tl.load(bins + index)
    value = tl.load(x + index)
    tl.atomic_add(sums + place, value)
    tl.atomic_max(peaks + place, value)
    tl.atomic_add(counts + place, 1, sem="relaxed")


@jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    transpose_a: tl.constexpr,
    transpose_b: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    columns = (tl.program_id(1) * block_n + tl.arange(0, block_n))[None, :]
    total = tl.zeros((64, block_n), c.dtype.element_ty)
    for start in range(0, k, block_k):
        across = start + tl.arange(0, block_k)[None, :]
        down = start + tl.arange(0, block_k)[:, None]
        a_at = across * m + rows if transpose_a else rows * k + across
        b_at = columns * k + down if transpose_b else down * n + columns
        left = tl.load(a + a_at, (rows < m) & (across < k), 0.0)
        right = tl.load(b + b_at, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision="tf32", out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    width = tl.arange(0, 32)[None, :]
    queries = tl.load(q + rows * 32 + width, rows < n, 0.0)
    peak = tl.full((64,), float("-inf"), tl.float32)
    weight = tl.zeros((64,), tl.float32)
    total = tl.zeros((64, 32), tl.float32)
    for start in range(0, n, 32):
        others = start + tl.arange(0, 32)
        keys = tl.load(k + others[:, None] * 32 + width, others[:, None] < n, 0.0)
        values = tl.load(v + others[:, None] * 32 + width, others[:, None] < n, 0.0)
        scores = tl.where(others[None, :] < n, tl.dot(queries, tl.trans(keys)), float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares = tl.exp2(scores - higher[:, None])
        decay = tl.exp2(peak - higher)
        weight = weight * decay + tl.sum(shares, 1)
        total = tl.dot(shares.to(values.dtype), values, total * decay[:, None])
        peak = higher
    tl.store(out + rows * 32 + width, (total / weight[:, None]).to(queries.dtype), rows < n)


@jit
def tensor_maps(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    block_k: tl.constexpr,
    specialize: tl.constexpr,
) -> None:
    block_m: tl.constexpr = 128 if specialize else 64
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [block_m, block_k])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [block_k, 32])
    out = tl.make_tensor_descriptor(c, [m, n], [n, 1], [block_m, 32])
    row, column = tl.program_id(0) * block_m, tl.program_id(1) * 32
    total = tl.zeros((block_m, 32), tl.float32)
    for start in tl.range(0, k, block_k, warp_specialize=specialize):
        total = tl.dot(left.load([row, start]), right.load([start, column]), total)
    out.store([row, column], total)


@jit
def tensor_sums(terms: tl.tensor, sums: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> None:
    out = tl.make_tensor_descriptor(sums, [rows, columns], [columns, 1], [16, 32])
    index = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    out.atomic_add([tl.program_id(0) * 8, 0], tl.load(terms + tl.program_id(0) * 512 + index))


@jit
def convert_fp8(x: tl.tensor, e4m3: tl.tensor, e5m2: tl.tensor, back: tl.tensor) -> None:
    index = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + index)
    first, second = value.to(tl.float8e4nv), value.to(tl.float8e5)
    tl.store(e4m3 + index, first)
    tl.store(e5m2 + index, second)
    tl.store(back + 2 * index, first.to(tl.float16))
    tl.store(back + 2 * index + 1, second.to(tl.float16))


@jit
def waits(
    lock: tl.tensor,
    counts: tl.tensor,
    words: tl.tensor,
    longs: tl.tensor,
    doubles: tl.tensor,
    narrow: tl.tensor,
) -> None:
    index = tl.arange(0, 128)
    value = (index * 37 + tl.program_id(0)) % 32
    while tl.atomic_cas(lock, 0, 1, sem="acquire") == 1:
        pass
    bins = tl.arange(0, 32)
    tl.store(counts + bins, tl.load(counts + bins, volatile=True) + tl.histogram(value, 32))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem="release")
    tl.atomic_max(words, tl.max(value).to(tl.uint32) << 27)
    tl.atomic_min(words + 1, tl.max(value).to(tl.uint32) << 27)
    tl.atomic_max(longs, tl.max(value).to(tl.uint64) << 59)
    tl.atomic_min(longs + 1, tl.max(value).to(tl.uint64) << 59)
    tl.atomic_add(doubles, tl.load(narrow, volatile=True) + tl.load(doubles + 1, volatile=True))
    tl.atomic_add(
        doubles + 2, tl.load(narrow.to(tl.pointer_type(tl.int16)), volatile=True).to(tl.float64)
    )
