"""The operators under torch.ops.serra: their values, gradients and refusals."""

import pytest
import torch
from cases import BOUND, CASES, D, assert_near, check_case, make_cases, offsets_of, strided
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import serra
import serra.torch

ops = torch.ops.serra


def test_every_operator_has_a_case():
    assert serra.torch.schemas().keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    check_case(getattr(ops, name), CASES[name])


@pytest.mark.parametrize("name", ["jagged_to_padded_dense", "dense_to_jagged"])
def test_rows_that_no_one_stride_walks(name):
    check_case(getattr(ops, name), CASES[name], strided)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
def test_half_precision(dtype, tolerance):
    def narrow(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() else tensor.int()

    check_case(ops.sll_jagged_softmax, CASES["sll_jagged_softmax"], narrow, tolerance)


@pytest.mark.parametrize("name", ["sll_jagged_softmax", "dense_to_jagged", "jagged_attention"])
def test_no_rows(name):
    leaves = make_cases([0, 0])[name].leaves()
    out = getattr(ops, name)(*leaves)
    assert len(out) == 0
    out.sum().backward()
    assert leaves[0].grad.equal(torch.zeros_like(leaves[0]))


def test_only_the_wanted_gradients_are_computed():
    x, y, *rest = CASES["sll_jagged_dense_bmm"].leaves()
    launches = []
    for pair in [(x, y), (x, y.detach())]:
        loss = ops.sll_jagged_dense_bmm(*pair, *rest).sum()
        before = serra.launch_count()
        loss.backward()
        launches.append(serra.launch_count() - before)
    assert launches == [2, 1]


def test_what_backward_does_not_read_may_change():
    x, offsets, y, bound = CASES["sll_jagged_dense_elementwise_add"].leaves()
    between = x * 1
    out = ops.sll_jagged_dense_elementwise_add(between, offsets, y, bound)
    between.zero_()
    out.mul_(3).sum().backward()
    assert x.grad.equal(torch.full_like(x, 3))


def test_what_backward_reads_may_not_change():
    out = ops.sll_jagged_softmax(*CASES["sll_jagged_softmax"].leaves())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.mul_(3).sum().backward()


@pytest.mark.parametrize(
    ("name", "at", "argument"),
    [
        ("matmul", 1, "b"),
        ("group_norm", 2, "gamma"),
        ("sll_dense_jagged_cat_jagged_out", 0, "a"),
        ("sll_jagged_dense_elementwise_mul_jagged_out", 1, "y"),
        ("jagged_alibi_attention", 5, "slopes"),
    ],
)
def test_a_gradient_that_does_not_exist(name, at, argument):
    leaves = CASES[name].leaves()
    leaves[at].requires_grad_()
    out = getattr(ops, name)(*leaves)
    with pytest.raises(NotImplementedError, match=f"{name}: {argument} has no gradient"):
        out[0].sum().backward()


def test_derivatives_of_other_kinds_are_refused():
    x, *rest = CASES["sll_jagged_softmax"].leaves()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(ops.sll_jagged_softmax(x, *rest).sum(), x, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ops.sll_jagged_softmax(forward_ad.make_dual(x.detach(), torch.ones_like(x)), *rest)


def test_keywords_and_inference_mode():
    x, offsets, bound = CASES["sll_jagged_softmax"].leaves()
    with torch.inference_mode():
        out = ops.sll_jagged_softmax(max_seq_len=bound, x_offsets=offsets, x=x)
    assert_near(out, CASES["sll_jagged_softmax"].reference(x))


@pytest.mark.parametrize(
    ("x", "offsets", "bound", "message"),
    [
        (torch.ones(4, D).cfloat(), offsets_of([4]), BOUND, "x: torch.complex64 is not a dtype"),
        (torch.ones(4), offsets_of([4]), BOUND, "x must be f32, f16 or bf16 of rank 2"),
        (torch.ones(4, D), offsets_of([3, -1]), BOUND, "x_offsets"),
        (torch.ones(4, D), offsets_of([5]), BOUND, "x_offsets"),
        (torch.ones(4, D), offsets_of([4]), 0, "at least 1, got 0"),
        (torch.ones([1] * 9), offsets_of([1]), BOUND, "x: .*8"),
        (torch.ones(4, device="meta"), offsets_of([4]).to("meta"), BOUND, "rank 2"),
        (torch.ones(4, D), offsets_of([4]).to("meta"), BOUND, "x_offsets is on meta, but x is on"),
    ],
)
def test_bad_arguments(x, offsets, bound, message):
    with pytest.raises(serra.ArgumentError, match=f"sll_jagged_softmax: .*{message}"):
        ops.sll_jagged_softmax(x, offsets, bound)


def test_results_are_on_the_device_of_the_arguments():
    with FakeTensorMode():
        x = torch.empty(4, D, device="cuda:1")
        offsets = [torch.empty(3, dtype=torch.int64, device=f"cuda:{n}") for n in range(2)]
        assert ops.sll_jagged_softmax(x, offsets[1], BOUND).device == torch.device("cuda:1")
        with pytest.raises(serra.ArgumentError, match="is on cuda:0, but x is on cuda:1"):
            ops.sll_jagged_softmax(x, offsets[0], BOUND)
