"""FBGEMM's sparse-data operators through the drop-in, beside its own."""

import pytest
import torch
from sides import compare, on_serra

import serra
import serra.torch
from serra.torch._fbgemm import registered

ops = torch.ops.fbgemm
tensor = torch.tensor
LENGTHS = tensor([3, 0, 2, 40, 1, 0, 0, 5, 2, 1, 9, 4])
OFFSETS = torch.nn.functional.pad(LENGTHS.cumsum(0), (1, 0))
N = int(OFFSETS[-1])
KEYS, WIDTHS, GROUPS = [["a", "b"], ["c"]], [[3, 70], [4]], [["c", "a"], ["b", "a", "c"]]


def ids():
    return torch.randint(-3, 60, (N,))


def reals(*shape):
    return torch.randn(shape, requires_grad=True)


def boundaries():
    return [tensor([0, 4, 30, 50]), tensor([0, 0, 1, 9]), tensor([0, 20, 21, 22])]


def pooled():
    return [reals(5, 73), reals(5, 4)]


def regrouping():
    parts = pooled()
    return parts, *ops.kt_regroup_arguments(parts[0], KEYS, WIDTHS, GROUPS)


def reordering(broadcast):
    requests, ads = (
        (tensor([0, 1, 1, 4, 9]).int(), 9) if broadcast else (tensor([0, 1, 4]).int(), 4)
    )
    lengths = ops.reorder_batched_ad_lengths(LENGTHS, requests, ads, broadcast)
    offsets = ops.asynchronous_complete_cumsum(lengths)
    return OFFSETS, ids(), offsets, requests, ads, broadcast, int(offsets[-1])


BUCKETS = LENGTHS, True, True, tensor([10, 3, 20]), 3


def bucketing(*more):
    return BUCKETS[0], ids(), *BUCKETS[1:], *more


CASES = [
    ("asynchronous_inclusive_cumsum", lambda: (ids(),)),
    ("asynchronous_exclusive_cumsum", lambda: (ids().int(),)),
    ("offsets_range", lambda: (OFFSETS[:-1], N + 2)),
    ("segment_sum_csr", lambda: (2, tensor([0, 2, 2, 6]), LENGTHS)),
    (
        "permute_2D_sparse_data",
        lambda: (tensor([2, 0, 2]).int(), LENGTHS.view(3, 4), ids(), torch.randn(N)),
    ),
    (
        "permute_2D_sparse_data",
        lambda: (tensor([1, 0]).int(), LENGTHS.view(2, 6), reals(N), None, N),
    ),
    ("permute_2D_sparse_data_input1D", lambda: (tensor([1]).int(), LENGTHS, ids(), 3)),
    ("permute_1D_sparse_data", lambda: (torch.randperm(12).int(), LENGTHS, ids(), torch.randn(N))),
    ("invert_permute", lambda: (torch.randperm(5000),)),
    (
        "expand_into_jagged_permute",
        lambda: (tensor([1, 0]), tensor([0, 2, 7]), tensor([0, 5, 7]), 7),
    ),
    ("block_bucketize_sparse_features", bucketing),
    ("block_bucketize_sparse_features", lambda: bucketing(torch.randn(N), tensor([5, 0, 7]), 7)),
    ("block_bucketize_sparse_features", lambda: bucketing(None, None, -1, boundaries())),
    (
        "block_bucketize_sparse_features",
        lambda: bucketing(
            None, None, -1, None, False, tensor([6, 3, 9]), tensor([True, False, False])
        ),
    ),
    (
        "block_bucketize_sparse_features_inference",
        lambda: bucketing(None, None, -1, None, True, True),
    ),
    ("block_bucketize_sparse_features_2d_weights", lambda: bucketing(torch.randn(N, 3), 3)),
    *[
        (
            name,
            lambda: (
                reals(5, 77),
                tensor([0, 3, 73, 77]),
                tensor([2, 0, 1]),
                tensor([0, 4, 7, 77]),
                tensor([1, 2, 0]),
            ),
        )
        for name in ("permute_pooled_embs_auto_grad", "permute_pooled_embs_auto_grad_split")
    ],
    ("permute_multi_embedding", regrouping),
    ("regroup_keyed_tensor", lambda: (pooled(), KEYS, WIDTHS, GROUPS)),
    ("jagged_2d_to_dense", lambda: (reals(N, 3), OFFSETS, 6)),
    ("jagged_index_select", lambda: (reals(N, 3), LENGTHS, tensor([3, 1, 3, 11]))),
    (
        "jagged_index_select_2d_forward_v2",
        lambda: (torch.randn(N, 3), tensor([2, 0]), OFFSETS[1:], tensor([2, 5])),
    ),
    (
        "group_index_select_dim0",
        lambda: ([reals(9, 4), reals(3, 70)], [tensor([8, 0, 8]), tensor([1, 1, 2])]),
    ),
    (
        "batch_index_select_dim0",
        lambda: (reals(32), tensor([1, 1, 0, 2]), [2, 2], [2, 3], [4, 8], True),
    ),
    ("batch_index_select_dim0", lambda: (reals(32), tensor([1, 1, 0, 2]), [1, 3], [2, 3], [4, 8])),
    ("reorder_batched_ad_lengths", lambda: (LENGTHS, tensor([0, 1, 4]).int(), 4, False, 6)),
    ("reorder_batched_ad_indices", lambda: reordering(False)),
    ("reorder_batched_ad_indices", lambda: reordering(True)),
]


def tensors(values):
    return [each for each in torch.utils._pytree.tree_leaves(values) if torch.is_tensor(each)]


@pytest.mark.parametrize(("name", "make"), CASES, ids=[name for name, _ in CASES])
def test_results_and_gradients_are_fbgemms(name, make):
    def work():
        arguments = make()
        results = getattr(ops, name)(*arguments)
        leaves = [each for each in tensors(arguments) if each.requires_grad]
        if leaves:
            sum(
                (each * torch.randn(each.shape)).sum()
                for each in tensors(results)
                if each.requires_grad
            ).backward()
        return results, [each.grad for each in leaves]

    compare(work)


def test_operators_that_fbgemm_has_only_for_gpus():
    values, weights = ids(), reals(N)
    with on_serra():
        chosen, lengths, moved = ops.keyed_jagged_index_select_dim1(
            values, LENGTHS, OFFSETS, tensor([3, 0]), 4, weights
        )
        unique = ops.jagged_unique_indices(
            tensor([0, 0, 9, 20]),
            tensor([0, 2, 2, 3]),
            tensor([0, 2, 4, 7]),
            tensor([5, 1, 1, 8, 5, 0, 5]),
        )
    bags = [3, 0, 7, 4, 11, 8]
    rows = torch.cat([torch.arange(OFFSETS[bag], OFFSETS[bag + 1]) for bag in bags])
    torch.testing.assert_close(
        (chosen, lengths, moved), (values[rows], LENGTHS[bags], weights[rows])
    )
    assert [each.tolist() for each in unique] == [
        [2, 1, 2],
        [0, 2, 3, 5],
        [1, 5, 8, 0, 5],
        [1, 0, 0, 2, 4, 3, 4],
    ]


def test_a_refused_call_runs_on_fbgemm_and_is_reported():
    def counted():
        return sum(each.calls for each in serra.torch.fbgemm_report() if "float64" in each.reason)

    arguments = tensor([1, 0]).int(), LENGTHS.view(2, 6), ids(), torch.randn(N).double()
    before, expected = counted(), ops.permute_2D_sparse_data(*arguments)
    with registered():
        torch.testing.assert_close(ops.permute_2D_sparse_data(*arguments), expected)
    assert counted() == before + 1


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("invert_permute", (tensor([0, 2, 2]),), "leaves out 1"),
        ("permute_2D_sparse_data", (tensor([3]), LENGTHS.view(3, 4), ids()), r"permute\[0\] is 3"),
        ("permute_1D_sparse_data", (tensor([0]), tensor([-1]), ids()), r"lengths\[0\] is -1"),
        (
            "keyed_jagged_index_select_dim1",
            (ids(), LENGTHS, OFFSETS, tensor([4]), 4),
            r"indices\[0\] is 4",
        ),
        (
            "block_bucketize_sparse_features",
            (LENGTHS, ids()[1:], *BUCKETS[1:]),
            "more than the indices",
        ),
    ],
)
def test_bad_input_is_named(name, arguments, cause):
    with registered(), pytest.raises(serra.ArgumentError, match=cause):
        getattr(ops, name)(*arguments)


def test_meta_values_with_real_lengths():
    x, y = (torch.empty(shape, device="meta", requires_grad=True) for shape in [(5, 4), (4, 5)])
    lengths, offsets = tensor([2, 3]), tensor([0, 2, 5])
    with registered():
        out = ops.sll_jagged_jagged_bmm_jagged_out(
            x, y, lengths, offsets, lengths, offsets, lengths**2, tensor([0, 4, 13]), 3, False
        )
    out.sum().backward()
    assert (out.shape, x.grad.shape, y.grad.shape) == ((13,), x.shape, y.shape)


def test_regrouped_tensors_may_be_changed_in_place():
    parts = [reals(1, 73), reals(1, 4)]
    arguments = ops.kt_regroup_arguments(parts[0], KEYS, WIDTHS, GROUPS)
    compare(lambda: [each.relu_() for each in ops.permute_multi_embedding(parts, *arguments)])


def test_second_derivatives():
    def penalty(select):
        torch.manual_seed(0)
        x = reals(N, 3)
        (first,) = torch.autograd.grad(select(x).pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    expected = penalty(lambda x: x[[3, 4, 0, 1, 2, 3, 4]])
    with on_serra():
        actual = penalty(lambda x: ops.jagged_index_select(x, LENGTHS, tensor([2, 0, 2]))[0])
    torch.testing.assert_close(actual, expected)
