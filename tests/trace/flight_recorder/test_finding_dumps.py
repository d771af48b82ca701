"""Dumps as people keep them."""

import bz2
import gzip
import lzma
import os
import pickle
import shutil

import pytest

import colltrace
from colltrace.errors import ColltraceError
from colltrace.trace.importers.flight_recorder import find_dumps
from support.dumps import MS, START_NS, NcclJob, as_json, as_pickle, hung_job, verdict

STUCK = [("rank_stuck", [2])]
ENCODINGS = {
    "json": as_json,
    "windows": lambda dump: b"\xef\xbb\xbf" + as_json(dump).replace(b"\n", b"\r\n"),
    "utf-16": lambda dump: as_json(dump).decode().encode("utf-16"),
    "pickled again": lambda dump: pickle.dumps(dump, 5),
    "gzip": lambda dump: gzip.compress(as_pickle(dump)),
    "bzip2": lambda dump: bz2.compress(as_json(dump)),
    "xz": lambda dump: lzma.compress(as_pickle(dump)),
}


def names_by_rank(path):
    sources, problems = find_dumps(path)
    assert problems == []
    return {source.process.rank: source.dump.name for source in sources}


def test_every_encoding_gives_the_same_calls(tmp_path):
    job = hung_job(len(ENCODINGS) + 1)
    for rank, encode in enumerate([as_pickle, *ENCODINGS.values()]):
        job.write(tmp_path / "mixed", ranks=[rank], encode=encode)
    plain, mixed = (colltrace.load(f) for f in (job.write(tmp_path / "plain"), tmp_path / "mixed"))
    assert mixed.calls().drop(columns="site").equals(plain.calls().drop(columns="site"))
    assert verdict(colltrace.analyze(mixed)) == STUCK


@pytest.mark.parametrize(
    "name",
    [
        "{rank}",
        "job42_gpu-n{node}.example_trace_00{rank}.pkl.bz2",
        "rank{rank}_local_rank{local}_pid4711.json",
        "trace_{rank}_node{node}",
        "run 7/nœud{node}/dump_{rank}",
        "worker{rank}/trace_0",
    ],
)
def test_the_rank_is_found_in_the_name(tmp_path, name):
    expected = {r: name.format(rank=r, node=r // 2, local=r % 2) for r in range(4)}
    assert names_by_rank(hung_job().write(tmp_path, name)) == expected


def test_groups_can_settle_ranks_that_names_do_not(tmp_path):
    job = NcclJob(4, [0, 1], [2, 3], [0, 2], [1, 3])
    job.steps(1)
    found = names_by_rank(job.write(tmp_path, "n{node}/trace_{local}"))
    assert found == {0: "n0/trace_0", 1: "n0/trace_1", 2: "n1/trace_0", 3: "n1/trace_1"}


def test_ambiguous_ranks_are_refused_with_the_reason(tmp_path):
    hung_job().write(tmp_path, "n{node}/trace_{local}")
    with pytest.raises(ColltraceError, match="n0/trace_0 and n1/trace_0 differ, and both seem"):
        find_dumps(tmp_path)


def test_numbers_that_count_from_one_are_not_ranks(tmp_path):
    for rank in range(4):
        hung_job().write(tmp_path, f"host{rank + 1}", ranks=[rank])
    with pytest.raises(ColltraceError, match="host4: its name says rank 4, which does not fit"):
        find_dumps(tmp_path)


def test_a_folder_for_each_node_names_the_hosts(tmp_path):
    trace = colltrace.load(hung_job().write(tmp_path, "all/n{node}/tmp/trace_{rank}"))
    assert [process.host for process in trace.processes.values()] == ["n0", "n0", "n1", "n1"]


@pytest.mark.parametrize("form", ["tar", "gztar", "zip"])
def test_an_archive_reads_like_its_folder(tmp_path, form):
    folder = hung_job().write(tmp_path / "dumps", "n{node}/trace_{rank}")
    (folder / "n0" / "train_0.log").write_text("pg_status: all is lost\n")
    archive = shutil.make_archive(tmp_path / "packed" / "job9", form, tmp_path, "dumps")
    for path in (archive, tmp_path / "packed"):
        assert verdict(colltrace.analyze(path)) == STUCK


def test_other_files_are_passed_over_and_nothing_is_written(tmp_path):
    hung_job().write(tmp_path)
    (tmp_path / "rank_1.log").write_text("step 1\n")
    (tmp_path / "config_2.json").write_text('{"entries": [1, 2]}')
    (tmp_path / "state_3.pkl").write_bytes(pickle.dumps({"step": 3}))
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "request_0.pipe")
    before = sorted(tmp_path.iterdir())
    assert names_by_rank(tmp_path) == {rank: f"trace_{rank}" for rank in range(4)}
    assert sorted(tmp_path.iterdir()) == before


def test_a_foreign_folder_holds_no_dumps(tmp_path):
    (tmp_path / "notes_1.txt").write_text("hello")
    assert find_dumps(tmp_path) == ([], [])


def test_of_two_dumps_of_a_process_the_later_and_fuller_counts(tmp_path):
    job = NcclJob(2)
    job.steps(1)
    job.write(tmp_path, "early_{rank}")
    job.steps(1)
    job.write(tmp_path, "late_{rank}.json", encode=as_json)
    assert names_by_rank(job.write(tmp_path, "late_{rank}")) == {0: "late_0", 1: "late_1"}


def test_runs_under_one_path_stay_apart(tmp_path):
    hung_job().write(tmp_path / "first")
    later = NcclJob(4, start_ns=START_NS + 3_600_000 * MS)
    later.steps(2)
    later.write(tmp_path / "second")
    assert colltrace.load(tmp_path).runs == ["nccl-first", "nccl-second"]
    assert verdict(colltrace.analyze(tmp_path)) == []
    assert verdict(colltrace.analyze(colltrace.load(tmp_path, run="nccl-first"))) == STUCK


@pytest.mark.parametrize("steps", [1, 50])
def test_a_dump_left_from_an_earlier_run_is_skipped(tmp_path, steps):
    earlier = NcclJob(4, start_ns=START_NS - 3_600_000 * MS)
    earlier.steps(steps)
    earlier.write(hung_job().write(tmp_path), ranks=[2])
    report = colltrace.analyze(tmp_path)
    assert any(line.startswith("trace_2 was skipped (it is older") for line in report.unchecked)
    assert "rank 2 left no dump" in report.findings[0].summary
