"""The twins in Triton of examples/gallery, with the same parameters and the same algorithms."""

from collections.abc import Callable
from typing import Any, cast

import triton
import triton.language as tl

jit = cast("Callable[[Callable[..., None]], Any]", triton.jit)


@jit
def dropout(
    x: tl.tensor, y: tl.tensor, n: tl.tensor, p: tl.tensor, seed: tl.tensor, block: tl.constexpr
) -> None:
    i = tl.program_id(0) * block + tl.arange(0, block)
    kept = tl.rand(seed, i) >= p
    tl.store(y + i, tl.where(kept, tl.load(x + i, i < n) * (1 / (1 - p)), 0), i < n)


@jit
def rotary(
    x: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    heads: tl.tensor,
    most_heads: tl.constexpr,
    width: tl.constexpr,
) -> None:
    token, head = tl.program_id(0), tl.arange(0, most_heads)[:, None]
    at = x + token * heads * width + head * width + tl.arange(0, width)
    pairs = tl.load(at, head < heads).to(tl.float32).reshape(most_heads, width // 2, 2)
    even, odd = tl.split(pairs)
    angle = token * (width // 2) + tl.arange(0, width // 2)
    c, s = tl.load(cosines + angle), tl.load(sines + angle)
    tl.store(at, tl.interleave(even * c - odd * s, even * s + odd * c), head < heads)


@jit
def cross_entropy(
    logits: tl.tensor,
    targets: tl.tensor,
    losses: tl.tensor,
    classes: tl.tensor,
    block: tl.constexpr,
) -> None:
    row = logits + tl.program_id(0) * classes
    target = tl.load(targets + tl.program_id(0))
    counts = target >= 0
    peak, total = float("-inf"), 0.0
    for start in range(0, classes, block):
        i = start + tl.arange(0, block)
        x = tl.load(row + i, i < classes, float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    log_total = peak + tl.log(total)
    loss = tl.where(counts, log_total - tl.load(row + target, counts), 0)
    tl.store(losses + tl.program_id(0), loss)
    tl.debug_barrier()
    for start in range(0, classes, block):
        i = start + tl.arange(0, block)
        share = tl.exp(tl.load(row + i, i < classes) - log_total)
        tl.store(row + i, tl.where(counts, tl.where(i == target, share - 1, share), 0), i < classes)


@jit
def layer_norm_backward(
    dx: tl.tensor,
    dw: tl.tensor,
    db: tl.tensor,
    dy: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    locks: tl.tensor,
    n: tl.tensor,
    groups: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, i = tl.program_id(0), tl.arange(0, block)
    at, scale = row * n + i, tl.load(rstd + row)
    normal = tl.where(i < n, (tl.load(x + at, i < n, 0) - tl.load(mean + row)) * scale, 0)
    grad = tl.load(dy + at, i < n, 0).to(tl.float32)
    scaled = grad * tl.load(weight + i, i < n, 0)
    along, shift = tl.sum(normal * scaled) / n, tl.sum(scaled) / n
    tl.store(dx + at, (scaled - normal * along - shift) * scale, i < n)
    group = row % groups
    part = group * n + i
    while tl.atomic_cas(locks + group, 0, 1) == 1:
        pass
    tl.store(dw + part, tl.load(dw + part, i < n) + grad * normal, i < n)
    tl.store(db + part, tl.load(db + part, i < n) + grad, i < n)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


@jit
def topk_sampling(
    logits: tl.tensor,
    draws: tl.tensor,
    tokens: tl.tensor,
    n: tl.tensor,
    k: tl.constexpr,
    block: tl.constexpr,
) -> None:
    best = tl.full((k,), -(2**63), tl.int64)
    for start in range(0, n, block):
        i = start + tl.arange(0, block)
        x = tl.load(logits + tl.program_id(0) * n + i, i < n, float("-inf"))
        bits = x.to(tl.int32, bitcast=True)
        keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) << 32 | i
        best = tl.bitonic_merge(tl.maximum(best, tl.flip(tl.topk(keys, k), 0)), 0, descending=True)
    high = (best >> 32).to(tl.int32)
    top = (high ^ ((high >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)
    weights = tl.exp(top - tl.max(top))
    point = tl.load(draws + tl.program_id(0)) * tl.sum(weights)
    place = tl.minimum(tl.sum((tl.cumsum(weights, 0) <= point).to(tl.int32)), k - 1)
    token = tl.sum(tl.where(tl.arange(0, k) == place, best.to(tl.int32), 0))
    tl.store(tokens + tl.program_id(0), token)


@jit
def split_k_matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    size: tl.constexpr,
    depth: tl.constexpr,
    splits: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * size + tl.arange(0, size))[:, None]
    columns = tl.program_id(1) * size + tl.arange(0, size)
    total = tl.zeros((size, size), tl.float32)
    for start in range(tl.program_id(2) * depth, k, splits * depth):
        across = start + tl.arange(0, depth)
        down = across[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0)
        total = tl.dot(left, tl.load(b + down * n + columns, (down < k) & (columns < n), 0), total)
    tl.atomic_add(c + rows * n + columns, total, (rows < m) & (columns < n), sem="relaxed")


@jit
def persistent_matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    size: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    high, wide, inner = tl.cdiv(m, size), tl.cdiv(n, size), tl.arange(0, depth)
    for number in range(tl.program_id(0), high * wide, tl.num_programs(0)):
        i, j = tl.swizzle2d(number // wide, number % wide, high, wide, 8)
        rows, columns = (i * size + tl.arange(0, size))[:, None], j * size + tl.arange(0, size)
        left, right = a + rows * k + inner, b + inner[:, None] * n + columns
        total = tl.zeros((size, size), tl.float32)
        for step in range(tl.cdiv(k, depth)):
            inside = inner < k - step * depth
            first = tl.load(left, (rows < m) & inside, 0)
            total = tl.dot(first, tl.load(right, inside[:, None] & (columns < n), 0), total)
            left += depth
            right += depth * n
        tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@jit
def quantized_gemm(
    a: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    row_bytes: tl.tensor,
    k: tl.tensor,
    size: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * size + tl.arange(0, size))[:, None]
    columns = tl.program_id(1) * size + tl.arange(0, size)
    pairs = tl.program_id(1) * (size // 2) + tl.arange(0, size // 2)
    total = tl.zeros((size, size), tl.float32)
    for start in range(0, k, depth):
        across = start + tl.arange(0, depth)
        packed = tl.load(w + across[:, None] * row_bytes + pairs, pairs[None, :] < row_bytes, 0)
        scale = tl.load(scales + start // depth * n + columns, columns < n, 0)
        right = (tl.interleave(packed & 15, packed >> 4).to(tl.float16) - 8) * scale
        total = tl.dot(tl.load(a + rows * k + across, rows < m, 0), right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@jit
def grouped_gemm(
    lefts: tl.tensor,
    rights: tl.tensor,
    results: tl.tensor,
    sizes: tl.tensor,
    groups: tl.tensor,
    size: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    number, first = tl.program_id(0), 0
    for g in range(groups):
        m = tl.load(sizes + 3 * g)
        n = tl.multiple_of(tl.load(sizes + 3 * g + 1), 16)
        k = tl.multiple_of(tl.load(sizes + 3 * g + 2), 16)
        a = tl.multiple_of(tl.load(lefts + g).to(tl.pointer_type(tl.float16)), 16)
        b = tl.multiple_of(tl.load(rights + g).to(tl.pointer_type(tl.float16)), 16)
        c = tl.multiple_of(tl.load(results + g).to(tl.pointer_type(tl.float16)), 16)
        wide = tl.cdiv(n, size)
        end = first + tl.cdiv(m, size) * wide
        while number < end:
            rows = ((number - first) // wide * size + tl.arange(0, size))[:, None]
            columns = (number - first) % wide * size + tl.arange(0, size)
            total = tl.zeros((size, size), tl.float32)
            for start in range(0, k, depth):
                across = start + tl.arange(0, depth)
                down = across[:, None]
                left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0)
                right = tl.load(b + down * n + columns, (down < k) & (columns < n), 0)
                total = tl.dot(left, right, total)
            tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))
            number += tl.num_programs(0)
        first = end


@jit
def paged_decode(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    table: tl.tensor,
    lengths: tl.tensor,
    pages: tl.tensor,
    group: tl.tensor,
    scale: tl.tensor,
    page: tl.constexpr,
    block: tl.constexpr,
    width: tl.constexpr,
) -> None:
    sequence, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    member, length = tl.arange(0, 16)[:, None], tl.load(lengths + sequence)
    own = ((sequence * heads + head) * group + member) * width + tl.arange(0, width)
    queries, total = tl.load(q + own, member < group, 0), tl.zeros((16, width), tl.float32)
    peak, weight = tl.full((16, 1), float("-inf"), tl.float32), tl.zeros((16, 1), tl.float32)
    for start in range(0, length, block):
        n = start + tl.arange(0, block)
        down = n[:, None]
        exists = down < length
        slot = tl.load(table + sequence * pages + down // page, exists, 0) * page + down % page
        at = (slot * heads + head) * width + tl.arange(0, width)
        scores = tl.dot(queries, tl.trans(tl.load(keys + at, exists, 0))) * scale
        scores = tl.where(n < length, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shares, decay = tl.exp2(scores - higher), tl.exp2(peak - higher)
        weight = weight * decay + tl.sum(shares, 1, keep_dims=True)
        total = tl.dot(shares.to(tl.float16), tl.load(values + at, exists, 0), total * decay)
        peak = higher
    tl.store(out + own, total / weight, member < group)
