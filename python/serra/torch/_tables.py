"""The tables behind an embedding module, and the operators through which autograd reaches them."""

import secrets
import weakref
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from serra import _core
from serra.errors import ArgumentError
from serra.torch._library import check_one_device, define, library, refuse_second_derivative
from serra.torch._replicas import Bags, JoinedBatch

# An operator cannot take an object, so it takes the handle of one of these.
_live: weakref.WeakValueDictionary[int, "Tables"] = weakref.WeakValueDictionary()


def _find(handle: Tensor) -> "Tables":
    if (tables := _live.get(int(handle))) is None:
        raise ArgumentError(
            "EmbeddingTables: the module that this graph was traced from no longer exists"
        )
    return tables


class Tables:
    def __init__(
        self,
        device: torch.device,
        shapes: tuple[tuple[int, int], ...],
        options: dict[str, Any],
        replicated: bool,
        group: dist.ProcessGroup | None,
        state: Mapping[str, Tensor] | None = None,
    ) -> None:
        beside = torch.empty(0, dtype=torch.float32, device=device)
        self.native = _core.make_tables(beside, shapes, options)
        self.device, self.shapes, self.options = device, shapes, dict(options)
        self.replicated, self.group = replicated, group
        self.widths = [shapes[table][1] for table in options["feature_tables"]]
        self.pooled = options["pooling"] != "none"
        self.in_step = False
        # Whether an update has come since the last lookup.
        self.updated = False
        # Random, so that a saved trace meets no stranger's tables. A tensor, so that one compiled
        # graph serves all modules of a shape.
        with torch.inference_mode(False):
            self.handle = torch.tensor([secrets.randbits(63)], device="cpu")
        _live[int(self.handle)] = self
        if state is not None:
            self.restore(state)

    def copy_arguments(self, device: torch.device) -> tuple[Any, ...]:
        return device, self.shapes, self.options, self.replicated, self.group, self.state()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, self.copy_arguments(self.device)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Tables":
        """Shares the process group, which cannot be copied."""
        return Tables(*self.copy_arguments(self.device))

    def state_names(self) -> list[str]:
        kinds = ["table"] if self.options["optimizer"] == "sgd" else ["table", "state"]
        return [f"{kind}.{n}" for kind in kinds for n in range(len(self.shapes))] + ["random"]

    def state(self) -> dict[str, Tensor]:
        whole = dict(_core.tables_state(self.native))
        return {name: whole[name] for name in self.state_names()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        _core.tables_restore(self.native, tuple((name, t.cpu()) for name, t in state.items()))

    def replicas(self) -> dist.ProcessGroup | None:
        """The ranks that hold a copy, if there are others."""
        if not (self.replicated and dist.is_available() and dist.is_initialized()):
            return None
        return (self.group or dist.group.WORLD) if dist.get_world_size(self.group) > 1 else None

    def synchronize(self) -> None:
        """Takes the state of the first rank, as DistributedDataParallel does for parameters."""
        if (group := self.replicas()) is None:
            return
        state = self.state()
        for tensor in state.values():
            on_device = tensor.to(self.device)
            dist.broadcast(on_device, dist.get_global_rank(group, 0), group)
            tensor.copy_(on_device)
        self.restore(state)
        self.in_step = True

    def update(self, bags: Bags, gradient: Tensor, weights_gradient: Tensor | None) -> None:
        self.updated = True
        if (group := self.replicas()) is None:
            _core.tables_backward(self.native, bags.fields(), gradient, weights_gradient)
            return
        if not self.in_step:
            raise ArgumentError(
                "EmbeddingTables: this gradient is of tables that may differ among the ranks; "
                "call train() or synchronize() before the forward pass"
            )
        joined = JoinedBatch(bags, gradient, self.widths, self.pooled, group)
        of_all = None if weights_gradient is None else torch.empty_like(joined.bags.weights)
        _core.tables_backward(self.native, joined.bags.fields(), joined.gradient, of_all)
        if weights_gradient is not None:
            joined.take_own(of_all, weights_gradient)


def _empty_lookup(
    anchor: Tensor,
    handle: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: list[int],
    shape: list[int],
    dtype: torch.dtype,
    repairs: bool,
    trains: bool,
) -> list[Tensor]:
    """The output, and then copies of the indices and offsets if they are to be repaired."""
    tensors = {"the module": anchor, "indices": indices, "offsets": offsets, "weights": weights}
    check_one_device("EmbeddingTables", tensors)
    copied = [indices, offsets] if repairs else []
    copies = [each.clone(memory_format=torch.contiguous_format) for each in copied]
    return [anchor.new_empty(shape, dtype=dtype), *copies]


def _lookup(*values: Any) -> list[Tensor]:
    _, handle, indices, offsets, weights, batch_sizes, *_, trains = values
    tables = _find(handle)
    if tables.updated and torch._C._current_graph_task_id() != -1:
        raise NotImplementedError(
            "EmbeddingTables: a backward pass has updated the tables, so an earlier lookup cannot "
            "be computed again; look up outside the checkpointed function"
        )
    tables.updated = False
    if trains and not tables.in_step:
        tables.synchronize()
    out, *copies = _empty_lookup(*values)
    indices, offsets = copies or (indices, offsets)
    _core.tables_forward(tables.native, (indices, offsets, weights, tuple(batch_sizes)), out)
    return [out, *copies]


def _empty_update(
    gradient: Tensor,
    anchor: Tensor,
    handle: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: list[int],
    wants_weights: bool,
) -> list[Tensor]:
    """The anchor's gradient, and then the weights'."""
    of_weights = [indices.new_empty(indices.shape, dtype=torch.float32)] if wants_weights else []
    return [torch.zeros_like(anchor), *of_weights]


def _update(*values: Any) -> list[Tensor]:
    gradient, _, handle, indices, offsets, weights, batch_sizes, wants_weights = values
    gradients = _empty_update(*values)
    bags = Bags(indices, offsets, weights, tuple(batch_sizes))
    _find(handle).update(bags, gradient, gradients[1] if wants_weights else None)
    return gradients


_BAGS = (
    "Tensor anchor, Tensor handle, Tensor indices, Tensor offsets, Tensor? weights, "
    "SymInt[] batch_sizes"
)
# A replayed graph would skip the exchange between replicas, and keep its first learning rate.
lookup = define(
    f"_tables_lookup({_BAGS}, SymInt[] shape, ScalarType dtype, bool repairs, bool trains) "
    "-> Tensor[]",
    _lookup,
    _empty_lookup,
    torch.Tag.cudagraph_unsafe,
)
_update_op = define(
    f"_tables_update(Tensor gradient, {_BAGS}, bool wants_weights) -> Tensor[]",
    _update,
    _empty_update,
    torch.Tag.cudagraph_unsafe,
)
# Otherwise a compiler may merge two equal updates, or change their order.
torch.library._register_effectful_op(_update_op, torch.library.EffectType.ORDERED, lib=library)


def _record(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    anchor, handle, indices, offsets, weights, ctx.batch_sizes, *_ = inputs
    ctx.save_for_backward(anchor, handle, *(output[1:] or (indices, offsets)), weights)
    # The graph may outlive the module.
    ctx.tables = _find(handle) if type(handle) is Tensor else None
    # Autograd takes an empty list for one of tensors, and wants a list of as many gradients.
    ctx.nothing = [[] if isinstance(each, list) and not each else None for each in inputs]


def _derive(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    refuse_second_derivative("EmbeddingTables")
    if not ctx.needs_input_grad[0]:
        raise NotImplementedError(
            "EmbeddingTables: frozen tables give per_sample_weights no gradient; "
            "set the learning rate to 0 instead"
        )
    anchor, handle, indices, offsets, weights = ctx.saved_tensors
    wants_weights = ctx.needs_input_grad[4]
    of_anchor, *of_weights = _update_op(
        gradients[0], anchor, handle, indices, offsets, weights, ctx.batch_sizes, wants_weights
    )
    result: list[Any] = list(ctx.nothing)
    result[0], result[4] = of_anchor, of_weights[0] if wants_weights else None
    return tuple(result)


torch.library.register_autograd(lookup, _derive, setup_context=_record, lib=library)
