"""Many imported ranks in one pair of files."""

from dataclasses import replace

import pandas as pd
import pytest

import colltrace
from colltrace.format.journal import Kind
from colltrace.trace import packing, workers
from colltrace.trace.packing import store_all
from support.cli import write_sealed
from support.programs import builder_for

RANKS, ODD_RANK = 7, 4


def builders():
    for rank in range(RANKS):
        builder = builder_for(rank, RANKS, pid=0)
        group = builder.group("default", range(RANKS))
        for call in range(3 + rank % 2):
            nbytes = 8 if (rank, call) == (ODD_RANK, 2) else 4
            index = builder.call(builder.signature("all_reduce", group=group, nbytes=nbytes), call)
            if call < 2:
                builder.event(Kind.DONE, call + rank, index)
        yield builder


@pytest.fixture
def packed(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MIN_PACKED_RANKS", RANKS)
    monkeypatch.setattr(packing, "_MAX_MEMBERS", 3)
    assert store_all((builder.source() for builder in builders()), RANKS, tmp_path / "packed") == 24
    return tmp_path / "packed"


def test_packs_read_as_single_files_do(packed, tmp_path):
    single = write_sealed(tmp_path / "single", builders())
    names = sorted(path.name for path in (packed / "calls").iterdir())
    assert names == ["job-r0+2.0.parquet", "job-r3+2.0.parquet", "job-r6.0.parquet"]
    for read in (lambda at: pd.read_parquet(at / "calls"), lambda at: colltrace.load(at).calls()):
        pd.testing.assert_frame_equal(read(packed), read(single))
    report = colltrace.analyze(packed)
    assert report.findings[0].culprits == (ODD_RANK,)
    assert report == colltrace.analyze(single)


def test_workers_read_packs(packed):
    trace = colltrace.load(packed)
    trace.runner = workers.fold_on_cores
    assert colltrace.analyze(trace) == colltrace.analyze(packed)


@pytest.mark.parametrize("part", ["calls", "events"])
def test_a_damaged_pack_is_named_and_the_rest_is_read(packed, part):
    path = packed / part / "job-r0+2.0.parquet"
    path.write_bytes(path.read_bytes()[:-20])
    report = colltrace.analyze(packed)
    assert any(path.name in line for line in report.unchecked)
    assert report.findings[0].culprits == (ODD_RANK,)


def test_files_of_two_different_packs_are_not_mixed(packed):
    (packed / "calls/job-r0+2.0.parquet").replace(packed / "calls/job-r3+2.0.parquet")
    assert any("number of rows" in line for line in colltrace.analyze(packed).unchecked)


def test_a_truncated_rank_is_stored_alone_and_stays_truncated(tmp_path):
    sources = [builder.source() for builder in builders()]
    sources[1] = replace(sources[1], segment=replace(sources[1].segment, truncated=True))
    store_all(sources, packing.MIN_PACKED_RANKS, tmp_path)
    trace = colltrace.load(tmp_path)
    assert [rank for rank in trace.ranks if trace.log(rank).lost_end] == [1]
