"""Sizes that never repeat, on both paths."""

import pytest

import colltrace
from colltrace.format.records import Signature
from colltrace.record.torch.flags import MAX_SHAPES
from support.recorded import Recorded

pytestmark = pytest.mark.job
SIZES = range(1, 41)


@pytest.fixture(scope="module")
def trace(run_once, on_path):
    return run_once("changing_sizes", 2, **on_path).trace


@pytest.fixture(scope="module")
def rank1(trace):
    return Recorded(trace, 1)


def test_each_call_has_its_own_sizes(rank1):
    assert [(c.shapes, c.nbytes) for c in rank1.at("plain")] == [(((n, 3),), 12 * n) for n in SIZES]
    assert [(c.out_shapes, c.out_nbytes) for c in rank1.at("listed")] == [
        (((n,), (n,)), 8 * n) for n in SIZES
    ]
    assert [(c.out_shapes, c.in_splits, c.out_splits) for c in rank1.at("routed")] == [
        (((4 * n, 2),), (16 * n, 32 * n), (32 * n, 32 * n)) for n in SIZES
    ]


def test_a_negative_split_is_kept(rank1):
    assert [call.in_splits[0] for call in rank1.at("refused")] == [16 * (n - 30) for n in SIZES]


def test_signatures_stop_growing(rank1):
    gathers = {record.ref for record in rank1.all(Signature) if record.op == "all_gather"}
    assert len(gathers) == MAX_SHAPES + 1


def test_the_table_of_calls_has_the_sizes(trace):
    calls = colltrace.load(trace).calls().query("op == 'all_gather' and rank == 0")
    assert calls["nbytes"].tolist() == [4 * n for n in SIZES]
