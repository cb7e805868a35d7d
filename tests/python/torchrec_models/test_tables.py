"""FBGEMM's table modules through the drop-in."""

import fbgemm_gpu.split_table_batched_embeddings_ops_training as training
import pytest
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BoundsCheckMode,
    EmbeddingLocation,
    PoolingMode,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from sides import compare, on_serra

import serra
import serra.torch
from serra.torch._fbgemm import registered

SHAPES, FEATURES = [(11, 12), (7, 4), (30, 20)], [0, 0, 1, 2]
ROWWISE = EmbOptimType.EXACT_ROWWISE_ADAGRAD


def split_tables(shapes=SHAPES, features=FEATURES, **options):
    specs = [(*shape, EmbeddingLocation.HOST, training.ComputeDevice.CPU) for shape in shapes]
    options = {"learning_rate": 0.5, "eps": 0.1, "stochastic_rounding": False} | options
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        specs, feature_table_map=features, **options
    )
    module.weights_host.detach().uniform_(-1, 1)
    return module


def bags(sizes=(5, 5, 5, 5), shapes=SHAPES, features=FEATURES):
    lengths = [torch.randint(6, (size,)) for size in sizes]
    indices = [
        torch.randint(shapes[table][0], (int(own.sum()),))
        for table, own in zip(features, lengths, strict=True)
    ]
    return torch.cat(indices), torch.nn.functional.pad(torch.cat(lengths).cumsum(0), (1, 0))


def train(module, weighted=False, sizes=(5, 5, 5, 5), **keywords):
    seen = []
    for _ in range(2):
        indices, offsets = bags(sizes)
        factors = torch.randn(len(indices), requires_grad=True) if weighted else None
        out = module(indices, offsets, factors, **keywords)
        out.backward(torch.randn(out.shape).to(out.dtype))
        seen += [out, factors.grad if weighted else None]
    return seen


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ({}, {}),
        ({"optimizer": EmbOptimType.EXACT_ADAGRAD, "pooling_mode": PoolingMode.MEAN}, {}),
        ({"optimizer": ROWWISE}, {"weighted": True}),
        ({}, {"weighted": True, "feature_requires_grad": torch.tensor([1, 0, 1, 0]).int()}),
        ({"gradient_clipping": True, "max_gradient": 0.3}, {"weighted": True}),
        (
            {"optimizer": ROWWISE},
            {
                "sizes": (3, 4, 2, 7),
                "batch_size_per_feature_per_rank": [[1, 2], [4, 0], [1, 1], [2, 5]],
            },
        ),
    ],
)
def test_split_tables_train_as_on_fbgemm(options, call):
    def work():
        module = split_tables(**options)
        return train(module, **call), module.weights_host, module.momentum1_host

    compare(work)


@pytest.mark.parametrize("mode", [training.WeightDecayMode.L2, training.WeightDecayMode.DECOUPLE])
def test_weight_decay(mode):
    """On a CPU, FBGEMM applies it only to tables that are shared."""

    def work():
        module = split_tables(
            [(30, 12), (30, 4)],
            [0, 0, 1, 1],
            optimizer=ROWWISE,
            weight_decay=0.2,
            weight_decay_mode=mode,
        )
        return train(module), module.weights_host, module.momentum1_host

    compare(work)


def test_unpooled_fp16_tables():
    def work():
        shapes = [(rows, 8) for rows, _ in SHAPES]
        module = split_tables(
            shapes,
            optimizer=ROWWISE,
            pooling_mode=PoolingMode.NONE,
            weights_precision=SparseType.FP16,
        )
        return train(module), module.weights_host, module.momentum1_host

    compare(work, atol=2e-3, rtol=0)


def test_the_rate_is_that_of_the_forward_pass():
    def work():
        module = split_tables()
        first, second = module(*bags()), module(*bags())
        module.set_learning_rate(9.0)
        (first.sum() + second.sum()).backward()
        return module.weights_host

    compare(work)


def test_options_that_fbgemm_ignores_on_a_cpu_take_effect():
    module = split_tables(optimizer=ROWWISE, max_norm=0.5)
    with on_serra():
        module(torch.tensor([3]), torch.tensor([0, 1, 1, 1, 1])).sum().backward()
    assert module.split_embedding_weights()[0][3].norm() == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["adam", "partial_rowwise_adam"])
def test_adam_by_its_operator(name):
    """FBGEMM's module refuses it on a CPU."""
    weights, zero, place = torch.randn(3, 4), torch.zeros(1).long(), torch.tensor([3]).int()
    first, second = torch.zeros(12), torch.zeros(12 if name == "adam" else 3)
    start, gradient = weights.clone(), torch.randn(1, 4)
    more = ([None], [0.1, 0.9, 0.99, 0.2], [False]) if name == "adam" else ([0.1, 0.9, 0.99, 0.2],)
    with on_serra():
        getattr(torch.ops.fbgemm, f"split_embedding_codegen_lookup_{name}_function_pt2")(
            *(
                torch.zeros(0, requires_grad=True),
                [weights.view(-1), place, zero],
                torch.tensor([0, 4]).int(),
                4,
                4,
            ),
            *(torch.tensor([0, 3]), 2, torch.tensor([1]), torch.tensor([0, 1]), 0, None, None, 0),
            *(
                [None] * 7,
                [2, 26, 0],
                [0.0, 0.0],
                [False] * 7,
                [first, place, zero],
                [second, place, zero],
            ),
            *(torch.tensor(0.5), *more),
        ).backward(gradient)
    g = gradient[0].double()
    squares = g * g if name == "adam" else (g * g).mean()
    step = 0.1 * g / (1 - 0.9**2) / ((0.01 * squares / (1 - 0.99**2)).sqrt() + 0.1)
    start[1] -= 0.5 * (step + 0.2 * start[1])
    torch.testing.assert_close(weights, start)


@pytest.mark.parametrize("weighted", [False, True])
def test_dense_tables(weighted):
    def work():
        module = training.DenseTableBatchedEmbeddingBagsCodegen(SHAPES, FEATURES, use_cpu=True)
        return train(module, weighted), module.weights.grad

    compare(work)


@pytest.mark.parametrize("pooling", list(PoolingMode))
def test_quantised_tables_of_mixed_types(pooling):
    types = [SparseType.INT8, SparseType.INT4, SparseType.FP16, SparseType.FP32]
    if pooling == PoolingMode.NONE:
        types = [SparseType.INT4] * 4
    shapes = [(9, 24 if pooling == PoolingMode.NONE else width) for width in (12, 136, 6, 5)]
    specs = [
        ("", *shape, kind, EmbeddingLocation.HOST)
        for shape, kind in zip(shapes, types, strict=True)
    ]
    module = IntNBitTableBatchedEmbeddingBagsCodegen(
        specs, device="cpu", pooling_mode=pooling, output_dtype=SparseType.FP32
    )
    module.fill_random_weights()
    for (codes, header), kind in zip(module.split_embedding_weights(), types, strict=True):
        floats = codes if header is None else header
        floats.view(torch.float32 if kind == SparseType.FP32 else torch.float16).uniform_(-0.1, 0.1)
    compare(lambda: module(*(each.int() for each in bags(shapes=shapes, features=range(4)))))


def test_bad_indices_are_repaired_or_named():
    def work(mode=BoundsCheckMode.WARNING):
        module, indices = split_tables(bounds_check_mode=mode), torch.tensor([3, 11, -5, 7])
        return module(indices, torch.tensor([0, 2, 3, 4, 4])), indices, module.bounds_check_warning

    compare(work)
    for mode in BoundsCheckMode.FATAL, BoundsCheckMode.NONE:
        with registered(), pytest.raises(serra.ArgumentError, match=r"indices\[1\] is 11"):
            work(mode)


def test_an_optimizer_that_serra_lacks_goes_back():
    def work():
        torch.manual_seed(0)
        counter = training.CounterBasedRegularizationDefinition(counter_halflife=10)
        module = split_tables(
            optimizer=ROWWISE,
            weight_decay_mode=training.WeightDecayMode.COUNTER,
            counter_based_regularization=counter,
        )
        return train(module), module.weights_host

    expected = work()
    with registered():
        torch.testing.assert_close(work(), expected)
    assert any(
        "lacks the optimizer" in each.reason and each.calls == 2
        for each in serra.torch.fbgemm_report()
    )


def test_a_gradient_penalty_on_the_dense_layers():
    def work():
        module, factor = split_tables(), torch.ones(1, requires_grad=True)
        torch.autograd.backward((module(*bags()) * factor).square().sum(), create_graph=True)
        return factor.grad.detach(), module.weights_host

    compare(work)


def test_dense_tables_on_a_cpu_give_fbgemms_dtype():
    module = training.DenseTableBatchedEmbeddingBagsCodegen(
        SHAPES, FEATURES, use_cpu=True, output_dtype=SparseType.FP16
    )
    batch = bags()
    expected = module(*batch)
    with registered():
        torch.testing.assert_close(module(*batch), expected)


@pytest.mark.parametrize("shapes", [[(0, 4), (2, 4)], [(2, 4), (0, 4)]])
def test_an_index_into_an_empty_table_is_repaired_to_nothing(shapes):
    module = split_tables(shapes, [0, 1])
    with on_serra():
        out = module(torch.tensor([1, 1]), torch.tensor([0, 1, 2]))
    assert out.view(2, 4).any(1).tolist() == [rows > 0 for rows, _ in shapes]
