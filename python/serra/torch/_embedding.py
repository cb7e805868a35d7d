"""A module of embedding tables that its own backward pass trains."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
import torch.distributed as dist
from torch import Tensor

from serra import _core
from serra.errors import ArgumentError
from serra.torch._library import DTYPE_NAMES
from serra.torch._tables import Tables, lookup

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def _check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ArgumentError(f"EmbeddingTables: {name} must be one of {choices}, got {value!r}")


def _numbers(given: Sequence[int] | Tensor) -> list[int]:
    return list(given.tolist() if isinstance(given, Tensor) else given)


class EmbeddingTables(torch.nn.Module):  # type: ignore[misc]
    """Looks up many tables in one launch. The backward pass of each call updates its rows.

    The tables are not parameters: the module's own optimizer trains them. Its one parameter,
    `anchor`, has one unused element, and only tells autograd whether they train.

    shapes: the rows and the width of each table. They start as standard normal values.
    feature_tables: the table of each feature; by default one feature for each table.
    bounds: what a bad index or offset does. "fatal" raises, and on a GPU fails an assertion.
        "warning" and "ignore" repair a copy, and "none" checks nothing.
    seed: of the stochastic rounding of 16-bit tables.
    replicated: under torch.distributed, keeps the tables equal on all ranks of `process_group`,
        which by default is all of them. If False, each rank trains tables of its own.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        *,
        feature_tables: Sequence[int] | None = None,
        pooling: Literal["sum", "mean", "none"] = "sum",
        optimizer: Literal["sgd", "adagrad", "rowwise_adagrad"] = "sgd",
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        output_dtype: torch.dtype = torch.float32,
        stochastic_rounding: bool = True,
        seed: int = 0,
        bounds: Literal["fatal", "warning", "ignore", "none"] = "fatal",
        device: torch.device | str | None = None,
        replicated: bool = True,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        super().__init__()
        _check_choice("pooling", pooling, ["sum", "mean", "none"])
        _check_choice("optimizer", optimizer, ["sgd", "adagrad", "rowwise_adagrad"])
        _check_choice("bounds", bounds, ["fatal", "warning", "ignore", "none"])
        _check_choice("dtype", dtype, list(_PRECISIONS))
        _check_choice("output_dtype", output_dtype, list(_PRECISIONS))
        features = [] if feature_tables is None else _numbers(feature_tables)
        options = {
            "feature_tables": tuple(features or range(len(shapes))),
            "pooling": pooling,
            "precision": _PRECISIONS[dtype],
            "output": DTYPE_NAMES[output_dtype],
            "bounds": bounds,
            "optimizer": optimizer,
            "learning_rate": learning_rate,
            "eps": eps,
            "stochastic_rounding": stochastic_rounding,
            "seed": seed,
        }
        self.anchor = torch.nn.Parameter(torch.zeros(1, device=device))
        _check_choice("the device", self.anchor.device.type, ["cpu", "cuda"])
        sizes = tuple((rows, width) for rows, width in shapes)
        self._tables = Tables(self.anchor.device, sizes, options, replicated, process_group)
        self._output_dtype = output_dtype
        self._repairs = bounds in ("warning", "ignore")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for table in self.tables:
            table.normal_()
        self._tables.in_step = False

    def synchronize(self) -> None:
        """Gives replicas the first rank's tables and optimizer state. All ranks must call it."""
        self._tables.synchronize()

    @property
    def tables(self) -> tuple[Tensor, ...]:
        """A view of each table, which may be written."""
        return _core.tables_views(self._tables.native)

    @property
    def learning_rate(self) -> float:
        return float(self._tables.options["learning_rate"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        _core.tables_set_learning_rate(self._tables.native, rate)
        self._tables.options["learning_rate"] = rate

    def lookup_arguments(self) -> dict[str, Any]:
        """What `torch.ops.serra.embedding_lookup` needs to read these tables, besides a batch."""
        return _core.tables_arguments(self._tables.native)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_sizes: Sequence[int] = (),
    ) -> Tensor:
        """Bag (f, b) is `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`.

        Gives [B, Σ width], or with no pooling [indices, width]. With `batch_sizes`, feature f has
        its own B, and the output is flat: one [B, width] block after another.
        """
        if torch.compiler.is_exporting():
            raise NotImplementedError(
                "EmbeddingTables: torch.export would leave the tables out; take lookup_arguments() "
                "beforehand, and pass them to torch.ops.serra.embedding_lookup"
            )
        widths, batch_sizes = self._tables.widths, _numbers(batch_sizes)
        if not self._tables.pooled:
            shape = [indices.numel(), widths[0]]
        elif batch_sizes:
            shape = [sum(n * width for n, width in zip(batch_sizes, widths, strict=False))]
        else:
            shape = [(offsets.numel() - 1) // len(widths), sum(widths)]
        # Serra then names the argument that made it negative.
        shape[0] = torch.sym_max(shape[0], 0)
        bags = indices, offsets, per_sample_weights, batch_sizes
        trains = self.training and torch.is_grad_enabled() and self.anchor.requires_grad
        settings = shape, self._output_dtype, self._repairs, trains
        return lookup(self.anchor, self._tables.handle, *bags, *settings)[0]

    def extra_repr(self) -> str:
        options = self._tables.options
        shown = [f"{name}={options[name]!r}" for name in ("pooling", "precision", "optimizer")]
        return ", ".join([str(list(self._tables.shapes)), *shown])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The tables follow a move to another device, but keep their dtype."""
        probe = fn(torch.empty_like(self.anchor))
        device = probe.device
        if probe.is_cpu and probe.is_shared():
            raise NotImplementedError("EmbeddingTables: the tables cannot move to shared memory")
        if device != self._tables.device:
            _check_choice("the device", device.type, ["cpu", "cuda"])
            self._tables = Tables(*self._tables.copy_arguments(device))
        super()._apply(fn, recurse)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: each for name, each in self._tables.state().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = {prefix + name: name for name in self._tables.state_names()}
        missing_keys.extend(key for key in keys if key not in state_dict)
        others = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        try:
            self._tables.restore({keys[key]: state_dict[key] for key in keys if key in state_dict})
        except ArgumentError as error:
            error_msgs.append(f"{prefix}{error}")
