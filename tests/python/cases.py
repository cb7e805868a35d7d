"""Arguments for every operator, each with its definition in plain PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import serra

LENGTHS = (3, 0, 7, 1, 5)
D = 16
BOUND = 8


def offsets_of(lengths):
    return F.pad(torch.as_tensor(lengths, dtype=torch.int64).cumsum(0), (1, 0))


def attention(q, k, v, q_lengths, k_lengths, causal=False, window=None, slopes=None, hstu=None):
    outs = []
    for qs, ks, vs in zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), strict=True):
        ks, vs = (each.repeat_interleave(q.size(1) // k.size(1), 1) for each in (ks, vs))
        scores = torch.einsum("ihd,jhd->hij", qs, ks) / math.sqrt(q.size(2))
        distance = torch.arange(len(qs))[:, None] + len(ks) - len(qs) - torch.arange(len(ks))
        seen = distance.abs() < (window or math.inf)
        if causal:
            seen &= distance >= 0
        if slopes is not None:
            scores = scores - slopes[:, None, None] * distance.abs()
        weights = F.silu(scores) / hstu if hstu else scores.where(seen, -1e30).softmax(-1)
        outs.append(torch.einsum("hij,jhd->ihd", weights * seen, vs))
    return torch.cat(outs)


@dataclass
class Case:
    arguments: tuple
    # Takes the leading arguments, as many as it names.
    reference: Callable
    # The positions of the arguments that have a gradient.
    differentiable: tuple = ()

    def leaves(self, change=lambda tensor: tensor):
        return tuple(
            change(value).detach().requires_grad_(at in self.differentiable)
            if isinstance(value, torch.Tensor)
            else value
            for at, value in enumerate(self.arguments)
        )


def sparse_cases(lengths):
    def random(*shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed(1))

    B, S = len(lengths), sum(lengths)
    sizes, offsets, backwards = torch.tensor(lengths), offsets_of(lengths), torch.arange(B).flip(0)
    ids = torch.arange(S) * 7 % 10
    bags = torch.arange(B).repeat_interleave(sizes)
    by_bucket = torch.argsort(ids // 5, stable=True)
    distinct, reverse = ids.unique(return_inverse=True)
    shares = (len(distinct) + backwards) // B
    # Two features, which each request has for one ad.
    twice, requests = torch.tensor(lengths * 2), torch.arange(B + 1)
    by_feature = torch.arange(2 * B).view(B, 2).T.flatten()

    def moved(x, sizes, order):
        return torch.cat([x.split(sizes.tolist())[at] for at in order])

    return {
        "asynchronous_inclusive_cumsum": Case((sizes,), lambda t: t.cumsum(0)),
        "asynchronous_exclusive_cumsum": Case((sizes,), lambda t: t.cumsum(0) - t),
        "offsets_range": Case((offsets, S), lambda: torch.arange(S) - offsets[bags]),
        "segment_sum_csr": Case(
            (random(S), offsets),
            lambda x: torch.stack([each.sum() for each in x.split(lengths)]),
            (0,),
        ),
        "permute_sparse_data": Case(
            (random(S), sizes, backwards),
            lambda x: (moved(x, sizes, backwards), sizes.flip(0)),
            (0,),
        ),
        "invert_permute": Case((by_bucket,), lambda order: order.argsort()),
        "expand_into_jagged_permute": Case(
            (backwards, offsets, offsets_of(lengths[::-1]), S),
            lambda: moved(torch.arange(S), sizes, backwards),
        ),
        "select_rows": Case((random(B, D), bags), lambda x: x[bags], (0,)),
        "select_columns": Case(
            (random(B, D), torch.tensor([4, 0]), torch.tensor([D - 4, 4]), D),
            lambda x: x.roll(-4, 1),
            (0,),
        ),
        "reorder_batched_ad_lengths": Case((twice, requests, B), lambda: twice[by_feature]),
        "reorder_batched_ad_indices": Case(
            (offsets_of(twice), torch.arange(2 * S), offsets_of(twice[by_feature]), requests, B),
            lambda _, x: moved(x, twice, by_feature),
        ),
        "bucketize_sparse_features": Case(
            (ids, sizes, torch.tensor([5]), 2),
            lambda: (
                ids[by_bucket] % 5,
                torch.bincount(ids // 5 * B + bags, minlength=2 * B),
                by_bucket.argsort(),
                ids // 5,
            ),
        ),
        "jagged_unique_indices": Case(
            (ids, offsets, torch.tensor([0, 10]), torch.tensor([0, 1])),
            lambda: (F.pad(distinct, (0, S - len(distinct))), shares, offsets_of(shares), reverse),
        ),
    }


def make_cases(lengths=LENGTHS, bound=BOUND):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(shape, generator=generator)

    lengths, N = list(lengths), bound
    squares = [n * n for n in lengths]
    B, S, Q = len(lengths), sum(lengths), sum(squares)
    offsets, square_offsets = offsets_of(lengths), offsets_of(squares)
    as_rows = torch.tensor(lengths), offsets
    as_blocks = torch.tensor(squares), square_offsets
    slopes = torch.tensor([0.5, 0.125])
    chosen = [B - 1, 0, 1, *range(2, B, 2), 0]

    def rows(x):
        return x.split(lengths)

    def blocks(x):
        return [block.view(n, n) for block, n in zip(x.split(squares), lengths, strict=True)]

    def flat(function, *lists):
        return torch.cat([function(*each).flatten() for each in zip(*lists, strict=True)])

    def jagged(function, *lists):
        return torch.cat([function(*each) for each in zip(*lists, strict=True)])

    def dense(function, *lists):
        return torch.stack([function(*each) for each in zip(*lists, strict=True)])

    def basic(q, k, v, masked=False):
        def segment(q, k, v):
            weights = (q @ k.T).softmax(1) / N
            return (weights.triu() if masked else weights) @ v

        return jagged(segment, rows(q), rows(k), rows(v))

    def biased(q, k, v, bias):
        return (q @ k + bias[: len(q)]).softmax(0).T @ v

    def qkv(*shape):
        return random(*shape), random(*shape), random(*shape)

    return sparse_cases(lengths) | {
        "matmul": Case((random(S, D), random(D, D)), lambda a, b: a @ b),
        "sll_jagged_dense_bmm": Case(
            (random(S, D), random(B, D, 2 * D), offsets, N, False),
            lambda x, y: jagged(torch.mm, rows(x), y),
            (0, 1),
        ),
        "sll_jagged_jagged_bmm": Case(
            (random(S, D), random(S, 2 * D), offsets, N, False),
            lambda x, y: dense(lambda a, b: a.T @ b, rows(x), rows(y)),
            (0, 1),
        ),
        "sll_dense_jagged_cat_jagged_out": Case(
            (random(B), random(S), offsets, N),
            lambda a, b: (
                jagged(lambda first, rest: torch.cat([first[None], rest]), a, rows(b)),
                offsets + torch.arange(B + 1),
            ),
        ),
        "sll_jagged_self_substraction_jagged_out": Case(
            (random(S), offsets, offsets_of([max(n - 1, 0) ** 2 for n in lengths]), N),
            lambda a: flat(lambda a: a[:-1, None] - a[None, 1:], rows(a)),
        ),
        "sll_jagged2_to_padded_dense": Case(
            (random(Q), square_offsets, N, -1.5),
            lambda x: dense(lambda x: F.pad(x, (0, N - len(x)) * 2, value=-1.5), blocks(x)),
            (0,),
        ),
        "sll_jagged_dense_elementwise_mul_jagged_out": Case(
            (random(Q), random(N, N), torch.tensor(lengths), square_offsets, N),
            lambda x, y: flat(lambda x: x * y[: len(x), : len(x)], blocks(x)),
            (0,),
        ),
        "sll_jagged_softmax": Case(
            (random(S, D), offsets, N), lambda x: jagged(lambda x: x.softmax(0), rows(x)), (0,)
        ),
        "sll_jagged2_softmax": Case(
            (random(Q), offsets, square_offsets, N, True),
            lambda x: flat(lambda x: x.softmax(0), blocks(x)),
            (0,),
        ),
        "sll_array_jagged_bmm_jagged_out": Case(
            (random(Q), random(S, D), *as_blocks, *as_rows, *as_rows, N, False),
            lambda x, y: jagged(torch.mm, blocks(x), rows(y)),
            (0, 1),
        ),
        "sll_jagged_jagged_bmm_jagged_out": Case(
            (random(S, D), random(S, D), *as_rows, *as_rows, *as_blocks, N, False),
            lambda x, y: flat(lambda a, b: a @ b.T, rows(x), rows(y)),
            (0, 1),
        ),
        "sll_jagged_flash_attention_basic": Case(
            (*qkv(S, D), offsets, N, True), lambda q, k, v: basic(q, k, v, True), (0, 1, 2)
        ),
        "sll_jagged_dense_elementwise_add": Case(
            (random(S, D), offsets, random(B, N, D), N),
            lambda x, _, y: jagged(lambda x, y: x + y[: len(x)], rows(x), y),
            (0, 2),
        ),
        "sll_jagged_dense_flash_attention": Case(
            (random(S, D), random(B, D, 4), random(S, D), random(B, N, 4), offsets, N),
            lambda q, k, v, bias: dense(biased, rows(q), k, rows(v), bias),
            (0, 1, 2, 3),
        ),
        "jagged_pooling_attention": Case(
            (random(S, D), random(B, D, 4), random(S, D), random(B, N, 4), offsets, N, 0.25),
            lambda q, k, v, bias: dense(biased, rows(q), k * 0.25, rows(v), bias),
            (0, 1, 2, 3),
        ),
        "sll_multi_head_jagged_flash_attention": Case(
            (*qkv(2, S, D), offsets, N), lambda q, k, v: dense(basic, q, k, v), (0, 1, 2)
        ),
        "jagged_to_padded_dense": Case(
            (random(S, 2, D), offsets, N, 2.0),
            lambda x: dense(lambda x: F.pad(x, (0, 0, 0, 0, 0, N - len(x)), value=2), rows(x)),
            (0,),
        ),
        "dense_to_jagged": Case(
            (random(B, N, 2, D), offsets), lambda x: jagged(lambda x, n: x[:n], x, lengths), (0,)
        ),
        "jagged_index_select": Case(
            (random(S, D), as_rows[0], torch.tensor(chosen)),
            lambda x, sizes, indices: (torch.cat([rows(x)[b] for b in chosen]), sizes[indices]),
            (0,),
        ),
        "asynchronous_complete_cumsum": Case((torch.tensor(lengths),), lambda t: offsets_of(t)),
        "jagged_attention": Case(
            (*qkv(S, 2, D), offsets, offsets, True),
            lambda q, k, v: attention(q, k, v, lengths, lengths, causal=True),
            (0, 1, 2),
        ),
        "jagged_alibi_attention": Case(
            (*qkv(S, 2, D), offsets, offsets, slopes),
            lambda q, k, v: attention(q, k, v, lengths, lengths, slopes=slopes),
            (0, 1, 2),
        ),
        "paged_attention": Case(
            (
                random(S, 2, D),
                *(random(B, 16, 2, D) for _ in "kv"),
                offsets,
                torch.full((B,), 5),
                torch.arange(B).flip(0)[:, None],
            ),
            lambda q, k, v, _, __, table: attention(
                q, *(x[table[:, 0], :5].flatten(0, 1) for x in (k, v)), lengths, [5] * B
            ),
        ),
        "jagged_hstu_attention": Case(
            (*qkv(S, 2, D), offsets, offsets, N, True),
            lambda q, k, v: attention(q, k, v, lengths, lengths, causal=True, hstu=N),
            (0, 1, 2),
        ),
        "group_norm": Case(
            (random(B, 3, 2, D), 4, random(D), random(D)),
            lambda x, n, gamma, beta: F.group_norm(x.movedim(3, 1), n, gamma, beta).movedim(1, 3),
        ),
        "embedding_lookup": Case(
            (
                random(9 * D),
                torch.tensor([[0, 9, D, D, 0, 0]]),
                torch.randint(9, (S,), generator=generator),
                offsets,
                D,
                D,
            ),
            lambda weights, _, indices: F.embedding_bag(
                indices, weights.view(9, D), offsets[:-1], mode="sum"
            ),
        ),
    }


CASES = make_cases()


def strided(tensor):
    """The same values, with the axes reversed in memory and a gap after each element."""
    backwards = tuple(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(backwards)] * 2, -1)[..., 1].permute(backwards)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_near(actual, expected, tolerance=2e-5):
    """The golden cases' measure: the largest error over the largest finite value."""
    assert actual.shape == expected.shape
    assert actual.is_floating_point() == expected.is_floating_point()
    if not expected.is_floating_point():
        assert actual.equal(expected)
    elif expected.numel():
        scale = expected.detach().nan_to_num(posinf=0, neginf=0).abs().max().item()
        torch.testing.assert_close(
            actual.double(), expected.double(), rtol=0, atol=tolerance * scale
        )


def check_case(op, case, change=lambda tensor: tensor, tolerance=2e-5):
    """Both passes must launch kernels, and agree with the definition in float64."""
    given = case.leaves(change)
    exact = case.leaves(lambda t: change(t).double() if t.is_floating_point() else t)
    expected = as_tuple(case.reference(*exact[: case.reference.__code__.co_argcount]))
    before = serra.launch_count()
    actual = as_tuple(op(*given))
    between = serra.launch_count()
    assert between > before
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, tolerance)
    if case.differentiable:
        gradient = change(torch.randn(actual[0].shape, generator=torch.Generator().manual_seed(1)))
        actual[0].backward(gradient)
        assert serra.launch_count() > between
        expected[0].backward(gradient.double())
        for at in case.differentiable:
            assert_near(given[at].grad, exact[at].grad, tolerance)
