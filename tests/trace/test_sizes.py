"""Calls that share a signature are read, stored and judged by their own sizes."""

import math
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import colltrace
from colltrace.analyzers.divergence.scan import _variant_balances
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.signatures import signature_codes
from colltrace.analyzers.queries.statistics import statistics
from colltrace.format import journal, sharing
from colltrace.format.journal import Kind
from colltrace.format.layouts import split_sizes, with_sizes
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Group, Signature
from colltrace.format.seal import SealResult, seal_segment
from colltrace.format.segment import decode
from colltrace.trace.assemble import assemble
from support.cli import write_sealed
from support.programs import builder_for

RANKS = 2
OPS = ["all_reduce", "all_to_all", "all_gather", "reduce_scatter", "gather", "scatter", "send"]


def any_signature(rng, ref):
    fields = {"uneven": rng.random() < 0.3, "root": rng.choice([None, 0, 1])}
    for prefix, splits in (("", "in_splits"), ("out_", "out_splits")):
        shapes = tuple(
            tuple(rng.choices([0, 1, 2, 3, 70_000], k=rng.randrange(3)))
            for _ in range(rng.randrange(3))
        )
        if rng.random() < 0.8:
            fields[f"{prefix}nbytes"] = sum(map(math.prod, shapes)) + rng.randrange(3)
        fields[f"{prefix}shapes"] = shapes or None
        if rng.random() < 0.3:
            fields[splits] = tuple(rng.choices([0, 5, 1 << 40], k=rng.choice([RANKS, RANKS, 3])))
    return Signature(ref, rng.choice(OPS), group=1, **fields)


@pytest.fixture(scope="module")
def signatures():
    rng = random.Random(0)
    return [any_signature(rng, ref) for ref in range(1, 400)]


def slots_of(signatures, *, shared):
    """A journal's records, and then the slots of each call."""
    records = [builder_for(0, RANKS).process, Group(1, "default", ((0, RANKS, 1),))]
    refs, calls = {}, []
    for index, signature in enumerate(signatures):
        numbers = []
        if shared:
            signature, numbers = split_sizes(replace(signature, ref=0))
        ref = refs.setdefault(signature, len(refs) + 1)
        records.append(replace(signature, ref=ref))
        call = journal.event(Kind.CALL, 1000 + index, index, index + 1, ref)
        calls.append(journal.sizes(index, numbers) + call)
    return [b"".join(journal.text(to_line(record)) for record in records), *calls]


def log_of(*journals, change=lambda segment: segment):
    segments = [change(decode(b"".join(slots))) for slots in journals]
    return assemble(builder_for(0, RANKS).process, segments)


def sizes_read(log):
    return [split_sizes(log.call(position).signature)[1] for position in range(len(log))]


def assert_alike(log, plain):
    assert log.sizes
    assert sizes_read(log) == sizes_read(plain) == sizes_read(log.spelt_out())
    assert log.nbytes.tolist() == plain.nbytes.tolist()
    for table_of in (signature_codes, _variant_balances):
        assert np.array_equal(table_of(log)[log.variants], table_of(plain)[plain.variants])


def test_a_signature_is_the_same_after_its_sizes_were_split_off(signatures):
    assert [with_sizes(*split_sizes(signature)) for signature in signatures] == signatures


def test_checks_see_the_same_of_shared_signatures_as_of_whole_ones(signatures):
    records, *calls = slots_of(signatures, shared=True)
    log = log_of([records, *calls[:100]], [records, *reversed(calls[100:])])
    plain = log_of(slots_of(signatures, shared=False))
    assert_alike(log, plain)
    assert np.flatnonzero(log.calls_like(signatures[7])).tolist() == [7]


def test_signatures_that_are_shared_on_reading_say_the_same(signatures, monkeypatch):
    monkeypatch.setattr(sharing, "MANY_LINES", 0)
    monkeypatch.setattr(sharing, "MIN_FAMILY", 1)
    slots = slots_of(signatures, shared=False)
    assert_alike(log_of(slots, change=sharing.share_signatures), log_of(slots))


def test_a_call_that_lost_a_slot_has_unknown_sizes_and_takes_none_of_anothers():
    sends = [Signature(1, "send", nbytes=n, shapes=((1, 1, n),)) for n in (5, 6, 7, 8)]
    records, first, second, third, last = slots_of(sends, shared=True)
    size = journal.SLOT_SIZE
    log = log_of([records, first, second[size:], third, last[:-size]])
    assert log.nbytes.tolist() == [5, -1, 7]
    assert log.call(1).signature.shapes is None
    assert log.last_ns == 1002


def test_the_tables_of_calls_show_each_calls_own_sizes(signatures, tmp_path):
    tables = []
    for shared in (False, True):
        paths = SegmentPaths(tmp_path / str(shared), "job-r0", 0)
        paths.journal.parent.mkdir(parents=True)
        paths.journal.write_bytes(journal.header() + b"".join(slots_of(signatures, shared=shared)))
        assert seal_segment(paths, ended=True) is SealResult.REMOVED
        stored = pd.read_parquet(paths.calls.parent)
        stored = stored.drop(columns=["signature", "sizes"], errors="ignore")
        tables.append((stored, colltrace.load(paths.folder).calls()))
    for plain, shared in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(plain, shared)


@pytest.mark.parametrize("op", ["all_reduce", "all_to_all", "send"])
@pytest.mark.parametrize("odd_call", [None, 550])
def test_one_wrong_size_is_found_among_sizes_that_never_repeat(tmp_path, op, odd_call):
    builders = [builder_for(rank, RANKS) for rank in range(RANKS)]
    for rank, builder in enumerate(builders):
        group = builder.group("default", range(RANKS))
        for call in range(sharing.MANY_LINES + 100):
            size = 8 + call + (rank == 1 and call == odd_call)
            name, fields = op, {"nbytes": size, "shapes": ((size,),), "dtype": "uint8"}
            if op == "all_to_all":
                fields |= {"uneven": True, "in_splits": (size, size), "out_splits": (size, size)}
            if op == "send":
                name, fields["peer"] = ["send", "recv"][rank], 1 - rank
            index = builder.call(builder.signature(name, group=group, **fields), 10 * call)
            builder.event(Kind.DONE, 10 * call + 5, index)
    trace = colltrace.load(write_sealed(tmp_path, builders))
    assert len(trace.log(0).signatures) == 1
    errors = [one for one in colltrace.analyze(trace).findings if one.severity == "error"]
    assert [one.kind for one in errors] == ["argument_mismatch"] * bool(odd_call)
    for error in errors:
        assert any("uint8[559]" in side.what for side in error.sides)


def test_statistics_sort_calls_by_their_own_sizes(tmp_path):
    builder = builder_for(0, 1)
    group = builder.group("default", [0])
    for nbytes in range(1, 1025):
        index = builder.call(builder.signature("all_reduce", group=group, nbytes=nbytes), nbytes)
        builder.event(Kind.DONE, nbytes + 1, index)
    trace = colltrace.load(write_sealed(tmp_path, [builder]))
    assert trace.log(0).sizes
    counts = {row.size_class: row.calls for row in statistics(Evidence(trace))}
    assert counts == {1: 1} | {2 << power: 1 << power for power in range(10)}
