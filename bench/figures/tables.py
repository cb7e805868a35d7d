"""Each table of times in docs/performance.md, from the records of its run."""

import statistics
from collections.abc import Callable, Iterable, Iterator

from runs import Record

Rows = Iterator[list[str]]
WORKLOADS = ("short", "uniform", "skewed")
PASSES = [(dtype, way) for dtype in ("f32", "bf16") for way in ("forward", "backward")]


def markdown(rows: Rows) -> str:
    head, *body = rows
    lines = [f"| {' | '.join(row)} |" for row in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def short(value: float) -> str:
    """With three significant digits, but never an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{short(ratio)}\N{MULTIPLICATION SIGN}"


def find(records: Iterable[Record], **fields: str) -> list[Record]:
    return [each for each in records if fields.items() <= each.items()]


def timed(records: Iterable[Record], **fields: str) -> list[Record]:
    return [each for each in find(records, **fields) if "share_of_limit" in each]


def serra_ms(record: Record) -> float:
    return float(record["contestants"][0]["median_ms"])


def attention(records: list[Record]) -> Rows:
    yield ["Job", *(" ".join(each) for each in PASSES)]
    for op, workload in [*(("attention", each) for each in WORKLOADS), ("matmul", "square")]:
        row = [f"Attention on `{workload}`" if op == "attention" else "A 2048³ matmul"]
        for dtype, direction in PASSES:
            found = timed(records, op=op, workload=workload, dtype=dtype, direction=direction)
            # Without instructions for it, PyTorch's matmul of bf16 is no peer.
            found = [] if (op, dtype) == ("matmul", "bf16") else found
            row += [
                f"{short(serra_ms(each))} ms, **{times(each['speedup'])}**, "
                f"{each['share_of_limit']:.0%}"
                for each in found
            ] or [""]
        yield row


def fbgemm(records: list[Record]) -> Rows:
    yield ["Operator", *(" ".join(each) for each in PASSES)]
    groups = [find(records[-1]["summary"], dtype=t, direction=d)[0] for t, d in PASSES]

    def cell(spread: Record | None) -> str:
        return f"{times(spread['geometric_mean'])} ({times(spread['worst'])})" if spread else ""

    for op in groups[0]["ops"]:
        cells = [find(group["ops"], op=op["op"]) for group in groups]
        if op["fbgemm"]:
            yield [f"`{op['op']}`", *(cell(each[0]["fbgemm"] if each else None) for each in cells)]
    yield ["**All**", *(f"**{cell(group['fbgemm'])}**" for group in groups)]


def memory(records: list[Record]) -> Rows:
    def cell(record: Record) -> str:
        rate, limit = record["contestants"][0]["per_second"], record["limit"]["per_second"]
        return f"**{record['share_of_limit']:.0%}**, {rate / 1e9:.0f} of {limit / 1e9:.0f}"

    yield ["Operator", *(f"`{each}`" for each in WORKLOADS)]
    # A repeated workload is called like "short x32".
    named = [each | {"workload": each["workload"].split()[0]} for each in timed(records)]
    jagged = [each for each in named if each["workload"] in WORKLOADS]
    for op in dict.fromkeys(each["op"] for each in jagged):
        found = [find(jagged, op=op, workload=each) for each in WORKLOADS]
        yield [f"`{op}`", *(cell(each[0]) if each else "not run" for each in found)]
    shares = [each["share_of_limit"] for each in jagged]
    yield [
        f"All {len(shares)}",
        f"Geometric mean **{statistics.geometric_mean(shares):.0%}**",
        f"{sum(share >= 0.7 for share in shares)} reach 70%",
        "",
    ]
    for record in timed(records, op="decode"):
        yield ["`decode`, on its own workload", cell(record), "", ""]


def compiling(records: list[Record]) -> Rows:
    yield ["Target", "Pass", "Cold, ms", "Of Triton's time", "Hit in the disk cache, ms"]
    for each in records:
        ratio = f"{each['of_triton']:.2f}" if "of_triton" in each else ""
        cold, hit = short(each["cold_ms"]), short(each["disk_hit_ms"])
        yield [each["target"], each["direction"], cold, ratio, hit]


def launch(records: list[Record]) -> Rows:
    yield ["Warm call", "ns"]
    yield from ([each["call"], short(each["nanoseconds"])] for each in records)


def ports(records: list[Record]) -> Rows:
    yield ["Kernel", "Beside", "Ratio of times"]
    yield from ([f"`{each['kernel']}`", each["peer"], f"{each['ratio']:.2f}"] for each in records)


def ranking(records: list[Record]) -> Rows:
    yield ["Form", "ms", "Ratio to Serra"]
    yield from ([each["form"], short(each["ms"]), times(each["ratio"])] for each in records)


def group_norm(records: list[Record]) -> Rows:
    yield ["Shape / groups, dtype", "Serra, ms", "PyTorch's fastest, ms", "Ratio"]
    for ours in find(records, form="Serra"):
        peers = (each for each in find(records, title=ours["title"]) if each is not ours)
        best = min(peers, key=lambda each: each["ms"])
        title = ours["title"].removeprefix("group norm ").replace("torch.", "")
        yield [title, short(ours["ms"]), short(best["ms"]), times(best["ratio"])]


def sentences(records: list[Record]) -> Rows:
    peers = list(records[0]["fastest"])
    yield ["Workload", "Serra", *peers]
    for each in records:
        best = [each["fastest"].get(peer) for peer in peers]
        yield [
            f"`{each['workload']}`, {each['precision']}",
            f"{short(serra_ms(each))} ms",
            *(f"{short(b['median_ms'])} ms, **{times(b['speedup'])}**" if b else "" for b in best),
        ]
    (batch,) = find(records, workload="sentences", precision="int8")
    cosines = {form["name"]: form.get("cosine") for form in batch["contestants"]}
    names = [batch["contestants"][0]["name"], *(batch["fastest"][peer]["name"] for peer in peers)]
    yield ["Lowest cosine in int8, on `sentences`", *(f"{cosines[name]:.3f}" for name in names)]


def embedding(records: list[Record]) -> Rows:
    yield ["Pass", "Contestant", "ms", "Ratio to Serra"]
    for direction in ("forward", "backward"):
        found = find(records, direction=direction, metric="time_per_iter_fp32")
        for each in found:
            value, ours = float(each["value"]), float(found[0]["value"])
            yield [direction, each["implementation"], short(value / 1e3), times(value / ours)]


def dlrm(records: list[Record]) -> Rows:
    yield ["Part", "FBGEMM, ms", "Serra, ms", "Speedup"]
    for each in records:
        theirs, ours = each["fbgemm_ms"], each["serra_ms"]
        if ours:
            yield [each["part"], short(theirs), short(ours), times(theirs / ours)]


TABLES: dict[str, Callable[[list[Record]], Rows]] = {
    "attention": attention,
    "memory": memory,
    "fbgemm": fbgemm,
    "compile": compiling,
    "launch": launch,
    "ports": ports,
    "ranking": ranking,
    "group_norm": group_norm,
    "sentences": sentences,
    "embedding": embedding,
    "dlrm": dlrm,
}
