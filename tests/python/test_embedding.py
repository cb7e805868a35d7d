"""serra.torch.EmbeddingTables in one process."""

import copy
import gc
import io
import pickle

import pytest
import torch
from cases import D, assert_near, offsets_of
from torch.utils.checkpoint import checkpoint
from twins import RATE, SHAPES, PlainTables, random_bags

import serra
from serra.torch import EmbeddingTables


def step(tables, seed):
    out = tables(*random_bags(seed)[:2])
    out.square().sum().backward()
    return out


@pytest.mark.parametrize(
    ("pooling", "optimizer", "weighted", "batch_sizes"),
    [
        ("sum", "sgd", True, ()),
        ("mean", "adagrad", False, ()),
        ("none", "sgd", False, ()),
        ("sum", "sgd", False, (2, 5)),
    ],
)
def test_trains_as_pytorch_does(pooling, optimizer, weighted, batch_sizes):
    torch.manual_seed(0)
    tables = EmbeddingTables(SHAPES, pooling=pooling, optimizer=optimizer, eps=0.1)
    tables.learning_rate = RATE
    twin = PlainTables(tables.tables, pooling)
    plain = torch.optim.SGD(twin.parameters(), RATE)
    if optimizer == "adagrad":
        plain = torch.optim.Adagrad(twin.parameters(), RATE, eps=0.1)
    for seed in range(3):
        indices, offsets, weights = random_bags(seed, batch_sizes or (4, 4))
        factors = [weights.clone().requires_grad_() if weighted else None for _ in range(2)]
        out = tables(indices, offsets, factors[0], batch_sizes)
        expected = twin(indices, offsets, factors[1], batch_sizes)
        assert_near(out, expected)
        plain.zero_grad()
        (out.sin().sum() + expected.sin().sum()).backward()
        plain.step()
        for pair in zip(tables.tables, twin.tables, strict=True):
            assert_near(*pair)
        if weighted:
            assert_near(factors[0].grad, factors[1].grad)


def test_resumed_training_has_the_same_bits():
    def make(seed):
        options = {"dtype": torch.bfloat16, "optimizer": "rowwise_adagrad", "seed": seed}
        return torch.nn.ModuleList([EmbeddingTables(SHAPES, **options)])

    first, loaded = make(1), make(2)
    step(first[0], 0)
    torch.save(first.state_dict(), file := io.BytesIO())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    copies = [loaded, copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    for model in [first, *copies]:
        step(model[0], 1)
    for model in copies:
        torch.testing.assert_close(model.state_dict(), first.state_dict(), rtol=0, atol=0)


def test_a_state_that_does_not_fit_changes_nothing():
    tables = EmbeddingTables(SHAPES)
    before = tables.state_dict()
    with pytest.raises(RuntimeError, match=r"'table.1' must be f32\[7, 16\]"):
        tables.load_state_dict(EmbeddingTables([SHAPES[0], (8, D)]).state_dict())
    torch.testing.assert_close(tables.state_dict(), before, rtol=0, atol=0)
    given = {"table.1": torch.ones(7, D), "table.2": torch.ones(1)}
    missing, unexpected = tables.load_state_dict(given, strict=False)
    assert (sorted(missing), unexpected) == (["anchor", "random", "table.0"], ["table.2"])
    assert tables.tables[0].equal(before["table.0"])
    assert tables.tables[1].equal(given["table.1"])


def test_frozen_tables_stay_as_they_are():
    tables = EmbeddingTables(SHAPES).requires_grad_(False)
    indices, offsets, weights = random_bags(0)
    assert not tables(indices, offsets).requires_grad
    with pytest.raises(NotImplementedError, match="frozen tables"):
        tables(indices, offsets, weights.requires_grad_()).sum().backward()


def test_views_outlive_the_module():
    tables = EmbeddingTables(SHAPES)
    view = tables.tables[0].fill_(2)
    assert tables(torch.tensor([3, 4]), offsets_of([2, 0]))[0, 0] == 4
    out = tables(torch.tensor([3]), offsets_of([1, 0]))
    del tables
    gc.collect()
    out.sum().backward()
    assert view[3].equal(torch.full([D], 1.99))


def test_the_pure_lookup_reads_the_same_tables():
    tables = EmbeddingTables(SHAPES)
    indices, offsets, _ = random_bags(0)
    arguments = tables.lookup_arguments()
    out = torch.ops.serra.embedding_lookup(indices=indices, offsets=offsets, **arguments)
    assert out.equal(tables(indices, offsets))


def test_what_would_lose_the_tables_is_refused():
    tables = EmbeddingTables(SHAPES)
    bags = random_bags(0)[:2]
    with pytest.raises(NotImplementedError, match=r"torch\.export would leave the tables out"):
        torch.export.export(tables, bags)
    with pytest.raises(NotImplementedError, match="shared memory"):
        tables.share_memory()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_does_not_look_up_rows_that_it_has_changed(reentrant):
    tables = EmbeddingTables(SHAPES)
    twin = copy.deepcopy(tables)
    bags, x = random_bags(0)[:2], torch.ones(1, requires_grad=True)

    def block(x):
        return checkpoint(lambda x: x * tables(*bags), x, use_reentrant=reentrant)

    for _ in range(2):
        block(x).sum().backward()
        twin(*bags).sum().backward()
    assert tables.tables[0].equal(twin.tables[0])
    with pytest.raises(NotImplementedError, match="outside the checkpointed function"):
        block(block(x)).sum().backward()


def test_the_anchor_suits_what_takes_parameters():
    tables = EmbeddingTables(SHAPES, feature_tables=torch.tensor([0, 1]))
    tables(*random_bags(0, (2, 5))[:2], batch_sizes=torch.tensor([2, 5])).sum().backward()
    assert torch.nn.utils.clip_grad_norm_(tables.parameters(), 1, norm_type=torch.inf) == 0
    torch.optim.Adafactor(tables.parameters()).step()
    assert tables.anchor == 0


def test_bounds():
    indices, offsets = torch.tensor([1, 99]), offsets_of([1, 1])
    with pytest.raises(serra.ArgumentError, match=r"indices\[1\] is 99"):
        EmbeddingTables(SHAPES)(indices, offsets)
    tables = EmbeddingTables(SHAPES, bounds="ignore", learning_rate=1)
    row = tables.tables[1][0].clone()
    out = tables(indices, offsets)
    out.sum().backward()
    assert out[0, D:].equal(row)
    assert tables.tables[1][0].equal(row - 1)
    assert indices.tolist() == [1, 99]


def test_bad_arguments():
    tables = EmbeddingTables(SHAPES)
    indices, offsets, _ = random_bags(0)
    for call, message in [
        (lambda: EmbeddingTables([(0, 4)]), "at least 1 row"),
        (lambda: EmbeddingTables(SHAPES, pooling="max"), "pooling must be one of"),
        (lambda: EmbeddingTables(SHAPES, dtype=torch.float64), "dtype must be one of"),
        (lambda: EmbeddingTables(SHAPES, feature_tables=[2]), "a feature uses table 2"),
        (lambda: setattr(tables, "learning_rate", -1), "learning rate"),
        (lambda: tables.to("meta"), "the device must be one of"),
        (lambda: tables(indices.to("meta"), offsets), "indices is on meta"),
        (lambda: tables(indices, offsets[1:]), "offsets must have"),
        (lambda: tables(indices, offsets[:0]), "offsets must have"),
        (lambda: tables(indices, offsets, batch_sizes=[8]), "2 features, but 1 batch sizes"),
    ]:
        with pytest.raises(serra.ArgumentError, match=message):
            call()
