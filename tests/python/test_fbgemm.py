"""FBGEMM's operators on Serra. Registering lasts, so each order of imports takes a process."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
import torch
from cases import (
    BOUND,
    CASES,
    D,
    as_tuple,
    assert_near,
    check_case,
    make_cases,
    offsets_of,
    strided,
)

import serra
import serra.torch

fbgemm = torch.ops.fbgemm
SLL = [name for name in CASES if name.startswith("sll_")]
CONVERSIONS = ["jagged_to_padded_dense", "dense_to_jagged", "asynchronous_complete_cumsum"]
LAYOUTS = {"contiguous": lambda tensor: tensor, "strided": strided}


def pytest_generate_tests(metafunc):
    if "golden" in metafunc.fixturenames:
        folder = metafunc.config.getoption("golden")
        files = sorted(folder.glob("sll/*/*.safetensors")) if folder else []
        metafunc.parametrize("golden", files, ids=lambda file: f"{file.parent.name}/{file.stem}")


@pytest.fixture(scope="module", autouse=True)
def order(request):
    order = request.config.getoption("fbgemm")
    if order == "absent":
        sys.modules["fbgemm_gpu"] = None
    if order == "first":
        importlib.import_module("fbgemm_gpu.sll")
    serra.torch.register_as_fbgemm()
    if order == "last":
        importlib.import_module("fbgemm_gpu.sll")
    serra.torch.register_as_fbgemm()
    return order


def read_safetensors(file):
    dtypes = {"F32": torch.float32, "I64": torch.int64, "I32": torch.int32, "BOOL": torch.bool}
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata, tensors = header.pop("__metadata__"), {}
    for name, entry in header.items():
        tensors[name] = torch.empty(entry["shape"], dtype=dtypes[entry["dtype"]])
        begin, end = entry["data_offsets"]
        if end > begin:
            memoryview(tensors[name].numpy()).cast("B")[:] = data[start + begin : start + end]
    return tensors, metadata


@pytest.mark.parametrize("layout", LAYOUTS)
def test_golden(golden, layout):
    tensors, metadata = read_safetensors(golden)
    op, change = getattr(fbgemm, metadata["op"]), LAYOUTS[layout]
    arguments = {}
    for argument in op.default._schema.arguments:
        name = argument.name
        if f"in.{name}" in tensors:
            arguments[name] = change(tensors[f"in.{name}"]).requires_grad_(
                f"grad.{name}" in tensors
            )
        else:
            kind = {"bool": "true".__eq__, "int": int, "float": float}[str(argument.type)]
            arguments[name] = kind(metadata[name])
    tolerance = 1e-4 if "attention" in metadata["op"] and golden.stem.endswith("_logits") else 2e-5
    if metadata["op"] in ("sll_dense_jagged_cat_jagged_out", "sll_jagged2_to_padded_dense"):
        tolerance = 0

    before = serra.launch_count()
    outs = as_tuple(op(**arguments))
    between = serra.launch_count()
    assert between > before or outs[0].numel() == 0
    for number, out in enumerate(outs):
        assert out.dtype == tensors[f"out.{number}"].dtype
        assert_near(out, tensors[f"out.{number}"], tolerance)
    if "grad_out.0" in tensors:
        outs[0].backward(change(tensors["grad_out.0"]))
        gradients = {name: arguments[name].grad for name in arguments if f"grad.{name}" in tensors}
        assert serra.launch_count() > between or not any(map(torch.numel, gradients.values()))
        for name, gradient in gradients.items():
            assert_near(gradient, tensors[f"grad.{name}"], tolerance)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SLL)
def test_sll(name, layout):
    check_case(getattr(fbgemm, name), CASES[name], LAYOUTS[layout])


@pytest.mark.parametrize("name", SLL)
def test_a_batch_of_empty_segments_may_have_the_bound_0(name):
    case = make_cases((0, 0), bound=0)[name]
    leaves = case.leaves()
    outs = as_tuple(getattr(fbgemm, name)(*leaves))
    expected = case.reference(*leaves[: case.reference.__code__.co_argcount])
    torch.testing.assert_close(outs, as_tuple(expected))
    if case.differentiable:
        outs[0].sum().backward()
        assert not any(leaves[at].grad.any() for at in case.differentiable)


def test_rows_need_a_bound():
    with pytest.raises(serra.ArgumentError, match="at least 1"):
        fbgemm.sll_jagged_softmax(torch.ones(1, D), offsets_of([1]), 0)


@pytest.mark.parametrize("name", [name for name in SLL if "bmm" in name or "attention" in name])
def test_autocast(name):
    op, case = getattr(fbgemm, name), CASES[name]
    leaves = case.leaves()
    with torch.autocast("cpu"):
        out = op(leaves[0].bfloat16(), *leaves[1:])
    narrow = case.leaves(lambda each: each.bfloat16() if each.is_floating_point() else each)
    expected = op(*narrow)
    assert out.dtype == torch.bfloat16
    assert out.equal(expected)
    (out.sum() + expected.sum()).backward()
    for at in case.differentiable:
        assert leaves[at].grad.equal(narrow[at].grad.float())


def test_conversions():
    def pad(values, offsets, length, padding):
        return fbgemm.jagged_to_padded_dense(values, [offsets], [length], padding_value=padding)

    def unpad(dense, offsets):
        values, returned = fbgemm.dense_to_jagged(dense, [offsets])
        assert [each.tolist() for each in returned] == [offsets.tolist()]
        return values

    for name, op in zip(
        CONVERSIONS, [pad, unpad, fbgemm.asynchronous_complete_cumsum], strict=True
    ):
        check_case(op, CASES[name])
    assert pad(torch.ones(0, D), offsets_of([0, 0]), 0, 0).shape == (2, 0, D)
    spare = fbgemm.dense_to_jagged(torch.ones(1, 2, D), [offsets_of([2])], 3)[0]
    assert spare[:, 0].tolist() == [1, 1, 0]


def test_inference_mode_and_meta_tensors():
    for name in [*SLL, "asynchronous_complete_cumsum"]:
        before = serra.launch_count()
        with torch.inference_mode():
            out = as_tuple(getattr(fbgemm, name)(*CASES[name].arguments))[0]
        assert serra.launch_count() > before
        if torch.Tag.dynamic_output_shape not in getattr(torch.ops.serra, name).default.tags:
            shapes = getattr(fbgemm, name)(*CASES[name].leaves(lambda tensor: tensor.to("meta")))
            assert as_tuple(shapes)[0].shape == out.shape


def test_every_route_serves_cuda():
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in SLL + CONVERSIONS:
        assert has(f"fbgemm::{name}", "CUDA") or has(f"fbgemm::{name}", "CompositeImplicitAutograd")


def test_schemas_are_fbgemms():
    """With FBGEMM imported first, the schemas in its namespace are its own."""
    assert len(SLL) == 14
    for name in SLL:
        ours, theirs = (getattr(each, name).default._schema for each in (torch.ops.serra, fbgemm))
        assert str(ours) == str(theirs).replace("fbgemm::", "serra::")
    for schema in serra.torch._fbgemm.jagged._CONVERSIONS:
        assert str(getattr(fbgemm, schema.split("(")[0]).default._schema) == f"fbgemm::{schema}"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: fbgemm.asynchronous_complete_cumsum(torch.tensor([[1, 2]])), [[0, 1, 3]]),
        (
            lambda: fbgemm.jagged_to_padded_dense(
                torch.ones(1, 1), [offsets_of([1]), offsets_of([1])], [1, 2]
            ),
            [[[[1], [0]]]],
        ),
        (
            lambda: fbgemm.dense_to_jagged(torch.ones(1, 1, 2, 1), [offsets_of([1])] * 2)[0],
            [[1]],
        ),
    ],
)
def test_forms_that_serra_lacks(order, call, expected):
    before = serra.launch_count()
    if order == "absent":
        with pytest.raises(NotImplementedError, match="other forms need FBGEMM"):
            call()
    else:
        assert call().tolist() == expected
    assert serra.launch_count() == before


def test_errors_are_exceptions():
    x, offsets, bound = CASES["sll_jagged_softmax"].leaves()
    with pytest.raises(serra.ArgumentError, match="x_offsets"):
        fbgemm.sll_jagged_softmax(x, offsets.flip(0), bound)
    with pytest.raises(RuntimeError, match="total_L cannot be negative"):
        fbgemm.dense_to_jagged(torch.ones(1, 2, D), [offsets_of([2])], -1)
    out = fbgemm.sll_jagged_softmax(x, offsets := offsets.clone(), bound)
    offsets.data[1] = -1
    with pytest.raises(serra.ArgumentError, match="x_offsets"):
        out.sum().backward()


@pytest.mark.parametrize("inference", [False, True])
def test_compiled(inference):
    def model(x, lengths):
        offsets = fbgemm.asynchronous_complete_cumsum(lengths)
        x = fbgemm.sll_jagged_softmax(x, offsets, BOUND)
        padded = fbgemm.jagged_to_padded_dense(x, [offsets], [BOUND])
        return fbgemm.dense_to_jagged(padded.exp(), [offsets])[0]

    def run(function):
        x, offsets, _ = CASES["sll_jagged_softmax"].leaves()
        before = serra.launch_count()
        with torch.inference_mode(inference):
            out = function(x, offsets.diff())
        if not inference:
            out.square().sum().backward()
        return out, x.grad, serra.launch_count() - before

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled), run(model))


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    assert names["q"].grad.shape == names["y"].values().shape == (8, 4, 64)
    assert names["pooled"].shape == (2, 80)


def test_an_fbgemm_that_appears_too_late_is_an_error(order):
    if order != "absent":
        pytest.skip("FBGEMM is already loaded")
    del sys.modules["fbgemm_gpu"]
    with pytest.raises(ImportError, match="in a new process"):
        importlib.import_module("fbgemm_gpu")
