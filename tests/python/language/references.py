"""What each of forms.cpp must give, by NumPy or PyTorch."""

import math
from dataclasses import dataclass

import numpy as np
import torch

DTYPES = {
    "BOOL": torch.bool,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "F64": torch.float64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
SHAPE = (8, 32)
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    -2.0,
    3.0,
    -3.0,
    1e-20,
    -1e-20,
    1e30,
    math.inf,
    -math.inf,
    math.nan,
]
random = np.random.default_rng(0)


@dataclass
class Case:
    form: str
    inputs: list
    expected: list
    # A float may be off by this many of its last places, and by this much besides.
    units: float = 0
    slack: float = 0


def tensor(values, dtype=None):
    made = values if torch.is_tensor(values) else torch.from_numpy(np.array(values))
    return made.to(dtype or made.dtype).contiguous()


def floats(dtype=torch.float32, low=-4, high=4, shape=SHAPE, edges=()):
    values = random.uniform(low, high, shape)
    values.flat[: len(edges)] = edges
    return tensor(values, dtype)


def integers(dtype=np.int32, low=None, high=None, shape=SHAPE):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return random.integers(low, high, shape, dtype, endpoint=True)


def mask():
    return random.random(SHAPE) < 0.7


def case(form, inputs, *expected, **tolerance):
    return Case(form, [*map(tensor, inputs)] or [floats()], [*map(tensor, expected)], **tolerance)


def math_cases():
    signed = [
        "abs",
        "ceil",
        "cos",
        "erf",
        "exp",
        "exp2",
        "expm1",
        "floor",
        "sin",
        "tanh",
        "sigmoid",
    ]
    for dtype in (torch.float32, torch.float64):
        is_double = dtype == torch.float64
        for name in [*signed, "log", "log1p", "log2", "rsqrt", "sqrt"]:
            x = floats(dtype, -4 if name in signed else -0.9 if name == "log1p" else 0, edges=EDGES)
            if is_double:
                x[-1] = floats(dtype, 1, 2, 32) * tensor(np.logspace(-320, 307, 32))
                x[-2] = floats(dtype, -745, 710, 32) if name != "sigmoid" else x[-2]
            slack = (
                torch.finfo(dtype).eps * 2 if name in ("sin", "cos") else torch.finfo(dtype).tiny
            )
            exact = getattr(torch, name)(x.double()).to(dtype)
            yield case(name, [x], exact, units=12 if name == "sigmoid" else 4, slack=slack)
        x, y = (
            floats(dtype, 0, 8),
            floats(dtype, -300 if is_double else -40, 300 if is_double else 40),
        )
        yield case("pow", [x, y], (x.double() ** y.double()).to(dtype), units=4)
        x, y = torch.meshgrid([tensor([*EDGES, -0.5], dtype)] * 2, indexing="ij")
        yield case(
            "pow", [x, y], tensor(np.power(x.double().numpy(), y.double().numpy()), dtype), units=4
        )
        x, y = floats(dtype, edges=EDGES), floats(dtype, edges=EDGES[:2:-1])
        for name, exact in {"add": x + y, "sub": x - y, "mul": x * y, "fdiv": x / y}.items():
            yield case(name, [x, y], exact)
        yield case("maximum", [x, y], torch.fmax(x, y), torch.maximum(x, y))
        yield case("minimum", [x, y], torch.fmin(x, y), torch.minimum(x, y))
    x, y = floats(), floats()
    yield case("fma", [x, y, -x * y], (x.double() * y.double() - (x * y).double()).float())
    yield case("clamp", [x], x.clamp(-1, 2))
    yield case("softmax", [x], x.double().softmax(1).float(), units=16)
    yield case("device_assert", [x], x)
    for dtype in FP8:
        x, y, on = floats(dtype), floats(dtype), tensor(mask())
        yield case("mul", [x, y], x.float() * y.float())
        yield case("where", [x, y, on], torch.where(on, x.float(), y.float()).to(dtype))


def integer_cases():
    for dtype in (np.uint8, np.uint16, np.uint32, np.uint64):
        x, y = integers(dtype), integers(dtype, 1) >> integers(dtype, 0, 6) | dtype(1)
        yield case("integers", [x, y], x // y, x % y, x >> (y & 7), x << (y & 7), x < y, ~x, -x)
        yield case("maximum", [x, y], np.maximum(x, y), np.maximum(x, y))
        yield case("sum", [x], x.sum(1, np.uint64 if dtype == np.uint64 else np.uint32))
    for dtype in (np.uint32, np.uint64):
        x, y = integers(dtype), integers(dtype)
        high = (x.astype(object) * y.astype(object) >> 8 * x.itemsize).astype(dtype)
        yield case("umulhi", [x, y], high)
        yield case(
            "umulhi",
            [x.view(f"i{x.itemsize}"), y.view(f"i{x.itemsize}")],
            high.view(f"i{x.itemsize}"),
        )
    x, y = integers(low=0), integers(low=1, high=100)
    yield case("cdiv", [x, y], -(-x // y))
    yield case("multiple_of", [x & -8], x & -8)


def converted(x, dtype):
    """Floats saturate as they become integers or 8-bit floats, where PyTorch leaves that open."""
    if not x.is_floating_point():
        if dtype in FP8:
            return converted(x.double(), dtype)
        return x.to(dtype)
    wide = x.double()
    if dtype in FP8:
        capped = wide.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
        return torch.where(wide.isinf() & (dtype == FP8[1]), wide, capped).to(dtype)
    if dtype.is_floating_point or dtype == torch.bool:
        return wide.to(dtype)
    limits = torch.iinfo(dtype)
    whole = [
        0 if each != each else int(min(max(each, limits.min), limits.max))
        for each in wide.flatten().tolist()
    ]
    return torch.tensor(whole, dtype=dtype).view(x.shape)


def cast_cases():
    every_byte = torch.arange(256).to(torch.uint8).view(SHAPE)
    sources = [every_byte.view(dtype) for dtype in (*FP8, torch.uint8, torch.int8)]
    sources += [
        tensor(integers(dtype) >> integers(dtype, 0, bits))
        for dtype, bits in ((np.uint32, 31), (np.uint64, 63))
    ]
    for dtype in (torch.float16, torch.float32, torch.float64):
        x = floats(torch.float64, -2, 2) * 2.0 ** tensor(integers(low=-20, high=70))
        # The numbers half-way between 8-bit floats.
        x[-2:] = (every_byte.view(FP8[0]).double().flatten()[:65].unfold(0, 2, 1).mean(1)).view(
            2, 32
        )
        x.view(-1)[: len(EDGES)] = tensor(EDGES)
        sources.append(x.to(dtype))
    for x in sources:
        yield case("cast", [x], *(converted(x, dtype) for dtype in DTYPES.values()))


def shape_cases():
    yield case("arange", [], np.arange(64, dtype=np.int32))
    yield case("full", [], torch.full((4, 8), 2.5))
    yield case("zeros", [], np.zeros((4, 8), np.uint16))
    yield case("to_tensor", [], np.float64(0.1))
    yield case("program_id", [], np.int64(0))
    yield case("num_programs", [], np.int64(1))
    order = [(i, j) for top in (0, 3, 6) for j in range(8) for i in range(top, min(top + 3, 8))]
    yield case("swizzle2d", [np.arange(64)], *np.array(order).T)
    x = floats()
    yield case("zeros_like", [x], torch.zeros_like(x))
    yield case("broadcast_to", [x], x.broadcast_to(2, *SHAPE))
    yield case("expand_dims", [x], x[:, None])
    yield case("reshape", [x], x.reshape(4, 64))
    yield case("trans", [x], x.T)
    yield case("permute", [x.view(2, 4, 32)], x.view(2, 4, 32).permute(2, 0, 1))


def rearranging_cases():
    for dtype in (torch.float32, torch.bfloat16, torch.float64, FP8[0]):
        x, y = floats(dtype, edges=[math.nan, -math.nan, 0.0]), floats(dtype)
        a, b = x.double(), y.double()
        across, down = (
            tensor(integers(low=-32, high=31, shape=(8, 4))),
            tensor(integers(low=0, high=7, shape=(16, 32))),
        )
        expected = {
            "cat": ([x, y], torch.cat([a, b]), torch.cat([a, b], 1)),
            "join": ([x, y], torch.stack([a, b], -1)),
            "split": ([x.view(8, 16, 2)], a[:, ::2], a[:, 1::2]),
            "interleave": ([x, y], torch.stack([a, b], -1).flatten(1)),
            "flip": ([x], a.flip(0), a.flip(1)),
            "gather": (
                [x, across, down],
                a.gather(1, across.long() % 32),
                a.gather(0, down.long()),
            ),
            "sort": ([x], a.sort(1)[0], a.sort(0, descending=True)[0]),
            "topk": ([x], a.topk(4)[0], a.topk(2, 0)[0]),
        }
        for name, (inputs, *results) in expected.items():
            yield case(name, inputs, *(each.to(dtype) for each in results))
    for x in (integers(np.uint8), integers(np.int16), integers(np.uint64), mask()):
        yield case("sort", [x], np.sort(x, 1), np.sort(x, 0)[::-1].copy())
    x = np.sort(integers(), 1)
    yield case("bitonic_merge", [np.concatenate([x[:, ::2], x[:, ::-2]], 1)], x)
    for x in (
        integers(low=-3, high=20),
        integers(np.int64, 0, 15) + (integers(np.int64, 0, 1) << 32),
    ):
        on = mask()
        yield case(
            "histogram",
            [x, on],
            np.bincount(x[on & (x >= 0) & (x < 16)], minlength=16).astype(np.int32),
        )


def combining_cases():
    for dtype in (torch.float32, torch.float64):
        x = floats(dtype, edges=[math.nan])
        yield case("max", [x], np.nanmax(x.numpy(), 1), x.amax(1))
        yield case("min", [x], np.nanmin(x.numpy(), 1), x.amin(1))
        x, slack = floats(dtype, 0.5, 1.5), 64 * torch.finfo(dtype).eps
        yield case("sum", [x], x.sum(1), slack=slack)
        yield case("argmax", [x], x.argmax(1).int())
        yield case("argmin", [x], x.argmin(0).int())
        yield case("cumsum", [x], x.cumsum(0), x.flip(1).cumsum(1).flip(1), slack=slack)
        yield case("cumprod", [x], x.cumprod(1), x.flip(0).cumprod(0).flip(0), units=16)
    x = integers()
    yield case("xor_sum", [x], np.bitwise_xor.reduce(x, 1))
    yield case("reduce_or", [x], np.bitwise_or.reduce(x, 0))
    latest = np.frompyfunc(lambda left, right: right if right > 0 else left, 2, 1).accumulate
    yield case(
        "associative_scan",
        [x],
        latest(x, 1).astype(np.int32),
        latest(x[:, ::-1], 1)[:, ::-1].astype(np.int32),
    )
    for left, right, batch in [
        (torch.float64,) * 2 + ((),),
        *((a, b, ()) for a in FP8 for b in FP8),
        (torch.float16,) * 2 + ((4,),),
        (torch.float32,) * 2 + ((2,),),
    ]:
        a, b = floats(left, shape=(*batch, 32, 64)), floats(right, shape=(*batch, 64, 16))
        dtype = torch.float64 if left == torch.float64 else torch.float32
        yield case(
            "dot", [a, b], (a.double() @ b.double()).to(dtype), slack=1024 * torch.finfo(dtype).eps
        )
    for dtype, depth in zip((*FP8, FP8[0]), (32, 64, 256), strict=True):
        a, b = floats(dtype, shape=(64, depth)), floats(dtype, shape=(32, depth))
        yield case("dot_fast", [a, b], (a.double() @ b.double().T).float(), slack=0.05)
    a, b = integers(np.uint8, shape=(16, 32)), integers(np.uint8, shape=(32, 16))
    yield case("dot", [a, b], a.astype(np.int32) @ b.astype(np.int32))


def memory_cases():
    for dtype in (np.uint8, np.float16, np.int32, np.float64):
        x, y, on = (
            integers(low=0, high=99).astype(dtype),
            integers(low=0, high=99).astype(dtype),
            mask(),
        )
        yield case("load", [x, y, on], np.where(on, x, y), x, x * on)
        yield case("store", [x, y, on], np.where(on, y, x))
    yield case("make_block_ptr", [x], np.pad(x, ((2, 0), (0, 5)))[:8, 5:])
    after = x.copy()
    after[2:, :-3] = y[:-2, 3:]
    yield case("store_tensor_descriptor", [x, y], after)
    updates = {
        "add": np.add,
        "max": np.fmax,
        "min": np.fmin,
        "xchg": lambda _, y: y,
        "cas": lambda x, y: np.where(x == 1, y, x),
    }
    bitwise = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    for dtype in (np.int32, np.uint32, np.uint64, np.float16, np.float32, np.float64):
        is_float = np.issubdtype(dtype, np.floating)
        x, y = (
            random.uniform(-4, 4, (2, *SHAPE)).astype(dtype)
            if is_float
            else integers(dtype, shape=(2, *SHAPE))
        )
        x[0], on = 1, mask()
        if is_float:
            x[1, :8], y[1, 4:12] = np.nan, np.nan
        for name, update in (updates | (bitwise if dtype == np.uint64 else {})).items():
            if dtype != np.float16 or name not in ("xchg", "cas"):
                yield case(
                    f"atomic_{name}", [x, y, on], np.where(on, x, 0), np.where(on, update(x, y), x)
                )


def philox(counter, seed=7):
    words, key = [each.astype(np.uint32).astype(np.uint64) for each in counter], [seed, 0]
    for _ in range(10):
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [
            second >> 32 ^ words[1] ^ key[0],
            second & 0xFFFFFFFF,
            first >> 32 ^ words[3] ^ key[1],
            first & 0xFFFFFFFF,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return np.array(words).astype(np.uint32)


def random_cases():
    counter = integers(low=0, shape=(4, 64))
    yield case("philox", counter, *philox(counter).view(np.int32))
    words = philox([counter[0], *np.zeros((3, 64), np.int32)])
    uniform = (words >> 8) / 2**24
    radius, angle = np.sqrt(-2 * np.log(1 - uniform[::2])), 2 * np.pi * uniform[1::2]
    normal = (
        np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
        .reshape(4, 64)
        .astype(np.float32)
    )
    yield case("randint4x", counter[:1], *words.view(np.int32))
    yield case("rand4x", counter[:1], *uniform.astype(np.float32))
    yield case("rand", counter[:1], uniform[0].astype(np.float32))
    yield case("randn4x", counter[:1], *normal, slack=4e-6)
    yield case("randn", counter[:1], normal[0], slack=4e-6)


with np.errstate(all="ignore"):
    _groups = (
        math_cases,
        integer_cases,
        cast_cases,
        shape_cases,
        rearranging_cases,
        combining_cases,
        memory_cases,
        random_cases,
    )
    CASES = [each for group in _groups for each in group()]
