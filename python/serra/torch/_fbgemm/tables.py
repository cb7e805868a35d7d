"""FBGEMM's table lookups and their bounds check, in place on its own buffers."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from serra import _core
from serra.torch._fbgemm import layouts
from serra.torch._fbgemm.layouts import Feature, Features, Numbers, numbers
from serra.torch._fbgemm.routing import Unsupported, override, require

_SUM, _UNPOOLED = 0, 2
_FATAL = 0
_IN_PLAIN_MEMORY = {0, 3}
_OUTPUTS = {0: torch.float32, 1: torch.float16, 5: torch.bfloat16}
_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_SPLIT_PREFIX, _SPLIT_SUFFIX = "split_embedding_codegen_lookup_", "_function_pt2"

# For each optimizer, whether each of its states has one number a row, and what `optim_float` holds.
_ADAM = ("eps", "beta1", "beta2", "weight_decay")
_OPTIMIZERS: dict[str, tuple[tuple[bool, ...], tuple[str, ...]]] = {
    "sgd": ((), ()),
    "adagrad": ((False,), ("eps",)),
    "rowwise_adagrad": ((True,), ("eps", "weight_decay", "max_norm")),
    "adam": ((False, False), _ADAM),
    "partial_rowwise_adam": ((False, True), _ADAM),
}

# Random bits for rounding come from this, so that PyTorch's generator runs as it does on FBGEMM.
_steps = itertools.count()


@dataclasses.dataclass
class _Lookup:
    """One call's tables and the shape of its batch."""

    tables: object
    weights: Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype
    features: int
    batch_sizes: Numbers = ()
    block_order: Numbers = ()
    wants_gradient: Tensor | None = None
    # Only split tables have these.
    states: tuple[Tensor, ...] = ()
    settings: dict[str, Any] | None = None

    def bags(self, indices: Tensor, offsets: Tensor, factors: Tensor | None) -> tuple[Any, ...]:
        return indices, offsets, factors, self.batch_sizes, self.block_order

    def clear_unwanted(self, gradient: Tensor, offsets: Tensor) -> None:
        if self.wants_gradient is None:
            return
        sizes = self.batch_sizes or ((len(offsets) - 1) // self.features,) * self.features
        firsts = list(itertools.accumulate(sizes, initial=0))[:: len(sizes) // self.features]
        spans = itertools.pairwise(offsets[firsts].tolist())
        for (begin, end), wanted in zip(spans, self.wants_gradient.tolist(), strict=True):
            if not wanted:
                gradient[begin:end] = 0


class _LookupFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        factors: Tensor | None,
        indices: Tensor,
        offsets: Tensor,
        call: _Lookup,
    ) -> Tensor:
        out = torch.empty(call.shape, dtype=call.dtype, device=indices.device)
        _core.flat_forward(call.tables, call.weights, call.bags(indices, offsets, factors), out)
        ctx.call = call
        # Dense tables must not change before the gradient of the factors reads them.
        read = anchor if call.settings is None and ctx.needs_input_grad[1] else None
        ctx.save_for_backward(indices, offsets, factors, read)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        call: _Lookup = ctx.call
        indices, offsets, factors, _ = ctx.saved_tensors
        bags = call.bags(indices, offsets, factors)
        gradient = gradient if gradient.stride(-1) == 1 else gradient.contiguous()
        of_factors = factors.new_empty(factors.shape) if ctx.needs_input_grad[1] else None
        of_tables = None
        if call.settings is not None:
            _core.flat_backward(
                call.tables, call.weights, call.states, bags, gradient, of_factors, call.settings
            )
        else:
            of_tables = torch.empty_like(call.weights) if ctx.needs_input_grad[0] else None
            _core.flat_gradients(call.tables, call.weights, bags, gradient, of_factors, of_tables)
        if of_factors is not None:
            call.clear_unwanted(of_factors, offsets)
        return of_tables, of_factors, None, None, None


def _require_eager(indices: Tensor) -> None:
    require(type(indices) is Tensor, "plain tensors for tables, not those that a compiler traces")


def _describe(
    named: dict[str, Any],
    features: Features,
    weights: Tensor,
    precision: str,
    by_rank: Tensor | None = None,
) -> _Lookup:
    """`by_rank` has, for a variable batch, where each rank's bags of each feature begin."""
    indices, factors, pooling = named["indices"], named["indice_weights"], named["pooling_mode"]
    widths = [feature.width for feature in features]
    require(named["output_dtype"] in _OUTPUTS, "fp32, fp16 and bf16 outputs")
    require(factors is None or pooling == _SUM, "per-sample weights with sum pooling")
    require(factors is None or factors.dtype == torch.float32, "float32 per-sample weights")
    require(pooling != _UNPOOLED or len(set(widths)) == 1, "unpooled tables of one width")
    require(min(widths) > 0, "tables that have columns")
    ranks = 1 if by_rank is None else by_rank.shape[1] - 1
    tables = layouts.flat_tables(features, ranks, pooling, precision, _FATAL, indices.device)
    call = _Lookup(
        tables,
        weights,
        (indices.numel(), widths[0]),
        _OUTPUTS[named["output_dtype"]],
        len(features),
    )
    call.wants_gradient = named.get("feature_requires_grad")
    if by_rank is not None:
        # Each rank's share of a feature is a feature here, and the output goes rank by rank.
        require(pooling != _UNPOOLED, "pooled variable batches")
        sizes = by_rank.diff(dim=1).tolist()
        call.batch_sizes = tuple(itertools.chain(*sizes))
        call.block_order = tuple(
            at for rank in range(ranks) for at in range(rank, ranks * len(features), ranks)
        )
        call.shape = (sum(sum(own) * width for own, width in zip(sizes, widths, strict=True)),)
    elif pooling != _UNPOOLED:
        call.shape = (max(named["offsets"].numel() - 1, 0) // len(features), sum(widths))
    return call


def _describe_floats(
    named: dict[str, Any], weights: Tensor, starts: Tensor, by_rank: Tensor | None
) -> tuple[_Lookup, Features]:
    require(weights.dtype in _PRECISIONS, "fp32, fp16 and bf16 tables for training")
    features = layouts.float_features(
        numbers(starts),
        numbers(named["D_offsets"]),
        numbers(named["hash_size_cumsum"]),
        weights.numel(),
    )
    return _describe(named, features, weights, _PRECISIONS[weights.dtype], by_rank), features


def _run(anchor: Tensor, named: dict[str, Any], call: _Lookup) -> Any:
    return _LookupFunction.apply(
        anchor, named["indice_weights"], named["indices"], named["offsets"], call
    )


def _buffer(parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The memory and the starts, from a CPU's list of three or a GPU's of four or five."""
    placements, starts = parts[1:3] if len(parts) == 3 else parts[2:4]
    require(set(numbers(placements)) <= _IN_PLAIN_MEMORY, "tables outside unified memory")
    return parts[0], starts


def _settings(optimizer: str, named: dict[str, Any]) -> dict[str, Any]:
    flags, step = named["aux_bool"], named["aux_int"][0]
    require(not flags[3], "weight decay that is not global")
    require(not any(named.get("optim_bool", ())), "Adam without row-wise bias correction")
    given = dict(zip(_OPTIMIZERS[optimizer][1], named.get("optim_float", ()), strict=True))
    # Adam's decay is decoupled. So is that of mode 5, in a call that does not make it global.
    mode = named.get("optim_int", [2])[0]
    require(mode in (0, 1, 2, 5), "no weight decay, or the L2 or decoupled one")
    settings = {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0} | given
    settings["max_norm"] = given["max_norm"] if given.get("max_norm", 0) > 0 else math.inf
    settings["max_gradient"] = named["aux_float"][1] if flags[4] else math.inf
    settings["learning_rate"] = float(named["learning_rate_tensor"])
    require(
        settings["eps"] >= 1e-37 and settings["max_gradient"] > 0, "a positive eps and max_gradient"
    )
    require(settings["learning_rate"] >= 0 and settings["weight_decay"] >= 0, "rates of at least 0")
    return settings | {
        "optimizer": optimizer,
        "decay_mode": str(min(mode, 2)),
        "stochastic_rounding": flags[5],
        "seed": (torch.initial_seed() + next(_steps)) % 2**63,
        "step": max(step - 1, 0),
    }


def _split(optimizer: str, named: dict[str, Any]) -> Any:
    if optimizer not in _OPTIMIZERS:
        raise Unsupported(f"Serra lacks the optimizer {optimizer}")
    require(named["vbe_output"] is None, "calls that make their own output")
    settings, extras = _settings(optimizer, named), named["aux_tensor"]
    call, features = _describe_floats(
        named, *_buffer(named["weights"]), None if extras[0] is None else extras[2]
    )
    for number, by_row in enumerate(_OPTIMIZERS[optimizer][0], 1):
        state, starts = _buffer(named[f"momentum{number}"])
        require(state.dtype == torch.float32, "float32 optimizer state")
        wanted = tuple(each.first_row if by_row else each.start for each in features)
        require(numbers(starts) == wanted, "optimizer state in the order of the tables")
        call.states += (state,)
    call.settings = settings
    return _run(named["placeholder_autograd_tensor"], named, call)


def _dense(named: dict[str, Any]) -> Any:
    by_rank = None if named["B_offsets"] is None else named["vbe_B_offsets_rank_per_feature"]
    weights = named["dev_weights"]
    # There FBGEMM gives fp32 whatever is asked for, and TorchRec's exchanges count on that.
    require(not weights.is_cpu or named["output_dtype"] == 0, "fp32 outputs of dense CPU tables")
    return _run(
        weights, named, _describe_floats(named, weights, named["weights_offsets"], by_rank)[0]
    )


def _quantised(named: dict[str, Any]) -> Any:
    memory, cache = named["dev_weights"], named["lxu_cache_weights"]
    require(
        set(numbers(named["weights_placements"])) <= _IN_PLAIN_MEMORY,
        "tables outside unified memory",
    )
    require(cache is None or cache.numel() == 0, "tables with no cache")
    by_type = layouts.stored_features(
        numbers(named["weights_offsets"]),
        numbers(named["D_offsets"]),
        numbers(named["weights_tys"]),
        memory.numel(),
        named["row_alignment"] or (1 if memory.is_cpu else 16),
    )
    whole_words, calls = memory[: memory.numel() // 4 * 4], []
    for kind, features in by_type.items():
        precision, _, dtype = layouts.STORED_TYPES[kind]
        calls.append(_describe(named, features, whole_words.view(dtype), precision))
    out = torch.empty(calls[0].shape, dtype=calls[0].dtype, device=memory.device)
    for call in calls:
        bags = call.bags(named["indices"], named["offsets"], named["indice_weights"])
        _core.flat_forward(call.tables, call.weights, bags, out)
    return out


@functools.lru_cache(maxsize=256)
def _rows_alone(rows: Numbers) -> Features:
    return tuple(Feature(0, count, 1, is_elsewhere=True) for count in rows)


def _check_bounds(named: dict[str, Any]) -> None:
    indices, offsets, factors = named["indices"], named["offsets"], named["weights"]
    require(factors is None or factors.numel() in (0, indices.numel()), "a weight for each index")
    features = _rows_alone(numbers(named["rows_per_table"]))
    tables = layouts.flat_tables(
        features, 1, _SUM, "fp32", named["bounds_check_mode"], indices.device
    )
    sizes = () if named["B_offsets"] is None else tuple(named["B_offsets"].diff().tolist())
    _core.flat_check_bounds(tables, (indices, offsets, None, sizes, ()), named["warning"])


def _override(library: torch.library.Library, name: str, route: Any) -> None:
    """For a route that takes all the arguments by name."""
    if not hasattr(torch.ops.fbgemm, name):
        return
    defaults = {
        each.name: each.default_value
        for each in getattr(torch.ops.fbgemm, name).default._schema.arguments
    }

    def by_name(*values: Any) -> Any:
        named = defaults | dict(zip(defaults, values, strict=False))
        _require_eager(named["indices"])
        return route(named)

    override(library, name, by_name)


def register(library: torch.library.Library) -> None:
    for full_name in torch._C._dispatch_get_all_op_names():
        name = full_name.removeprefix("fbgemm::")
        if name.startswith(_SPLIT_PREFIX) and name.endswith(_SPLIT_SUFFIX):
            optimizer = name.removeprefix(_SPLIT_PREFIX).removesuffix(_SPLIT_SUFFIX)
            _override(library, name, functools.partial(_split, optimizer))
    _override(library, "dense_embedding_codegen_lookup_function", _dense)
    _override(library, "int_nbit_split_embedding_codegen_lookup_function", _quantised)
    _override(library, "bounds_check_indices", _check_bounds)
