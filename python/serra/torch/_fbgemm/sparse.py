"""FBGEMM's sparse-data operators, by its names and arguments, in terms of Serra's."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from serra.errors import ArgumentError
from serra.torch._fbgemm.routing import INTEGERS, NUMBERS, override, require, require_dtypes
from serra.torch._library import Function

_serra = torch.ops.serra
_routes: dict[str, Function] = {}


def _route(*names: str) -> Function:
    def add(function: Function) -> Function:
        _routes.update(dict.fromkeys(names, function))
        return function

    return add


def _same(name: str) -> None:
    """For an operator of integers that has the same arguments in both."""

    def route(*values: Any) -> Any:
        require_dtypes(INTEGERS, *(each for each in values if isinstance(each, Tensor)))
        return getattr(_serra, name).default(*values)

    _routes[name] = route


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    require_dtypes(NUMBERS, x)
    rows: Tensor = _serra.select_rows.default(x, indices)
    return rows


# Offsets.


def _cumsum(name: str) -> None:
    def route(t_in: Tensor) -> Any:
        require_dtypes(INTEGERS, t_in)
        return getattr(_serra, name).default(t_in.reshape(-1)).view(t_in.shape)

    _routes[name] = route


_cumsum("asynchronous_inclusive_cumsum")
_cumsum("asynchronous_exclusive_cumsum")


@_route("offsets_range")
def _offsets_range(offsets: Tensor, range_size: int) -> Any:
    if offsets.numel() == 0 and range_size == 0:
        return offsets.new_empty(0)
    return _serra.offsets_range.default(offsets, range_size)


@_route("segment_sum_csr")
def _segment_sum_csr(batch_size: int, csr_seg: Tensor, values: Tensor) -> Any:
    require_dtypes(NUMBERS, values)
    return _serra.segment_sum_csr.default(values.reshape(-1), csr_seg, batch_size)


# Sending ids to ranks.

_same("invert_permute")
_same("expand_into_jagged_permute")


@_route("permute_2D_sparse_data_input1D")
def _permute_flat(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    total: int | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    require_dtypes(NUMBERS, values, weights)
    if stride == 0:
        return (
            lengths.new_empty(0),
            values[:0].clone(),
            None if weights is None else weights[:0].clone(),
        )
    move = _serra.permute_sparse_data.default
    moved, new_lengths = move(values, lengths, permute, stride, total)
    if weights is not None:
        weights = move(weights, lengths, permute, stride, moved.shape[0])[0]
    return new_lengths, moved, weights


@_route("permute_2D_sparse_data")
def _permute_2d(permute: Tensor, lengths: Tensor, values: Tensor, *more: Any) -> Any:
    if lengths.dim() != 2:
        raise ArgumentError(f"permute_2D_sparse_data: lengths must be [T, B], got {lengths.shape}")
    batch = lengths.shape[1]
    new_lengths, *moved = _permute_flat(permute, lengths.reshape(-1), values, batch, *more)
    return new_lengths.view(permute.numel(), batch), *moved


@_route("permute_1D_sparse_data")
def _permute_1d(permute: Tensor, lengths: Tensor, values: Tensor, *more: Any) -> Any:
    return _permute_flat(permute, lengths.reshape(-1), values, 1, *more)


@_route("block_bucketize_sparse_features_inference")
def _bucketize_all(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_sizes: Tensor | None = None,
    max_B: int = -1,
    boundaries: Sequence[Tensor] | None = None,
    return_bucket_mapping: bool = False,
    keep: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_per_feature: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    require_dtypes(NUMBERS, weights)
    uneven: tuple[Tensor | None, Tensor | None] = None, None
    if boundaries:
        ends = itertools.accumulate((each.numel() for each in boundaries), initial=0)
        uneven = torch.cat(list(boundaries)), torch.tensor(list(ends), device=indices.device)
    lengths = lengths.reshape(-1)
    moved, new_lengths, places, buckets = _serra.bucketize_sparse_features.default(
        indices,
        lengths,
        block_sizes,
        my_size,
        batch_sizes,
        total_num_blocks,
        *uneven,
        keep,
        keep_per_feature,
    )
    positions = None
    if weights is not None or bucketize_pos:
        if weights is not None and weights.shape[0] != indices.shape[0]:
            raise ArgumentError(
                f"there are {indices.shape[0]} indices, but weights is {weights.shape}"
            )
        sources = _serra.invert_permute.default(places)
        weights = None if weights is None else _rows(weights, sources)
        if bucketize_pos:
            offsets = _serra.asynchronous_complete_cumsum.default(lengths)
            positions = _rows(_offsets_range(offsets, indices.shape[0]), sources).to(indices.dtype)
    mapping = buckets if sequence and return_bucket_mapping else None
    return new_lengths, moved, weights, positions, places if sequence else None, mapping


@_route("block_bucketize_sparse_features")
def _bucketize(*values: Any) -> Any:
    # The form for inference has one more argument, which is its eleventh.
    more = (False, *values[10:]) if values[10:] else ()
    return _bucketize_all(*values[:10], *more)[:5]


@_route("block_bucketize_sparse_features_2d_weights")
def _bucketize_2d(*values: Any) -> Any:
    results = _bucketize(*values[:7], *values[8:])
    weights, width = values[6], values[7] if values[7:] else 1
    if weights.dim() != 2 or weights.shape[1] != width:
        raise ArgumentError(f"weights must be [indices, {width}], got {weights.shape}")
    return results


# Ordering pooled columns.


@_route("permute_pooled_embs_auto_grad", "permute_pooled_embs_auto_grad_split")
def _permute_pooled(x: Tensor, offsets: Tensor, permute: Tensor, *_inverses: Tensor) -> Any:
    if x.numel() == 0:
        return x.clone()
    require(x.dim() == 2, "a matrix")
    require(permute.numel() == offsets.numel() - 1, "a permutation of all the features")
    require_dtypes(NUMBERS, x)
    _serra.invert_permute.default(permute)  # It names a repeated feature.
    starts, widths = _rows(offsets[:-1], permute), _rows(offsets.diff(), permute)
    return _serra.select_columns.default(x, starts, widths, x.shape[1])


def _side_by_side(parts: Sequence[Tensor]) -> Tensor:
    require_dtypes(NUMBERS, *parts)
    require(all(each.dtype == parts[0].dtype for each in parts), "tensors of one dtype")
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


@_route("permute_multi_embedding")
def _permute_multi(
    parts: list[Tensor], permutes: Tensor, in_shapes: Tensor, out_shapes: Tensor, widths: list[int]
) -> list[Tensor]:
    """A row of `permutes` is an input, an output, a column of each, and a width."""
    x, before = _side_by_side(parts), _serra.asynchronous_exclusive_cumsum.default
    starts = _rows(before(in_shapes), permutes[:, 0]) + permutes[:, 2]
    order = torch.argsort(_rows(before(out_shapes), permutes[:, 1]) + permutes[:, 3], stable=True)
    out = _serra.select_columns.default(x, starts[order], permutes[order, 4], sum(widths))
    return [each.clone(memory_format=torch.contiguous_format) for each in out.split(widths, 1)]


@_route("regroup_keyed_tensor")
def _regroup(
    parts: list[Tensor], keys: list[list[str]], lengths: list[list[int]], groups: list[list[str]]
) -> list[Tensor]:
    x, widths = _side_by_side(parts), list(itertools.chain(*lengths))
    if [sum(own) for own in lengths] != [each.shape[1] for each in parts]:
        raise ArgumentError(f"regroup_keyed_tensor: the lengths {lengths} do not fit the tensors")
    starts = itertools.accumulate(widths, initial=0)
    blocks = dict(zip(itertools.chain(*keys), zip(starts, widths, strict=False), strict=True))
    if missing := sorted(set(itertools.chain(*groups)) - blocks.keys()):
        raise ArgumentError(f"regroup_keyed_tensor: no tensor has the keys {missing}")

    def gather(group: list[str]) -> Any:
        table = torch.tensor(
            [[blocks[key][at] for key in group] for at in (0, 1)],
            dtype=torch.int64,
            device=x.device,
        )
        return _serra.select_columns.default(
            x, table[0], table[1], sum(blocks[key][1] for key in group)
        )

    return [gather(group) for group in groups]


# Selecting and deduplicating.


@_route("jagged_index_select")
def _jagged_index_select(values: Tensor, *more: Any) -> list[Tensor]:
    require_dtypes(NUMBERS, values)
    return list(_serra.jagged_index_select.default(values, *more))


@_route("jagged_index_select_2d_forward_v2")
def _select_by_ends(
    values: Tensor, indices: Tensor, ends: Tensor, _new_ends: Tensor, rows: int | None = None
) -> Any:
    return _jagged_index_select(values, ends.diff(prepend=ends.new_zeros(1)), indices, rows)[0]


@_route("keyed_jagged_index_select_dim1")
def _select_samples(
    values: Tensor,
    lengths: Tensor,
    _offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    total: int | None = None,
) -> list[Tensor]:
    bags = torch.arange(lengths.numel(), device=indices.device).view(
        lengths.numel() // max(batch_size, 1), batch_size
    )
    chosen = _rows(bags.T, indices).T.reshape(-1)
    new_lengths, moved, weights = _permute_flat(chosen, lengths, values, 1, weights, total)
    return [moved, new_lengths] + ([] if weights is None else [weights])


@_route("group_index_select_dim0")
def _select_groups(inputs: list[Tensor], indices: list[Tensor]) -> list[Tensor]:
    require_dtypes(NUMBERS, *inputs)
    if len(inputs) != len(indices):
        raise ArgumentError(f"there are {len(inputs)} inputs, but {len(indices)} lists of indices")
    return list(map(_rows, inputs, indices))


@_route("batch_index_select_dim0")
def _select_batches(
    inputs: Tensor,
    indices: Tensor,
    counts: list[int],
    rows: list[int],
    columns: list[int],
    by_sample: bool = False,
) -> Tensor:
    if inputs.numel() == 0:
        return inputs.flatten().clone()
    shapes = list(zip(rows, columns, strict=True))
    parts = inputs.split([height * width for height, width in shapes])
    chosen = _select_groups(list(map(Tensor.view, parts, shapes)), list(indices.split(counts)))
    return (
        torch.cat(chosen, 1).flatten()
        if by_sample
        else torch.cat([each.flatten() for each in chosen])
    )


@_route("reorder_batched_ad_lengths")
def _reorder_lengths(lengths: Tensor, *more: Any) -> Any:
    require_dtypes(NUMBERS, lengths)
    return _serra.reorder_batched_ad_lengths.default(lengths, *more)


@_route("reorder_batched_ad_indices")
def _reorder_indices(
    offsets: Tensor,
    indices: Tensor,
    new_offsets: Tensor,
    requests: Tensor,
    ads: int,
    broadcast: bool = False,
    size: int = -1,
) -> Any:
    require_dtypes(NUMBERS, indices)
    require(indices.dim() == 1, "indices of rank 1")
    return _serra.reorder_batched_ad_indices.default(
        offsets, indices, new_offsets, requests, ads, broadcast, size if broadcast else None
    )


@_route("jagged_unique_indices")
def _unique(first_rows: Tensor, groups: Tensor, offsets: Tensor, indices: Tensor) -> Any:
    distinct, lengths, new_offsets, reverse = _serra.jagged_unique_indices.default(
        indices, offsets, first_rows, groups
    )
    return lengths, new_offsets, distinct[: new_offsets[-1].item()], reverse


def register(library: torch.library.Library) -> None:
    for name, route in _routes.items():
        override(library, name, route)
