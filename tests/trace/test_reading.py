import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest

import colltrace
from colltrace.format.journal import Kind
from colltrace.format.lines import to_line
from colltrace.trace.sealing import seal_folder
from colltrace.trace.writer import store
from support import programs as p
from support.cli import SAMPLES, write_journals, write_sealed

FAULTY = [[p.all_reduce(10), p.STEP, p.all_reduce(11, 4 + (rank == 1))] for rank in range(3)]


def test_sealing_changes_nothing_that_is_read(tmp_path):
    write_journals(tmp_path, p.play(FAULTY))
    calls, report = colltrace.load(tmp_path).calls(), colltrace.analyze(tmp_path)
    assert seal_folder(tmp_path, ended=True).sealed == 3
    assert not list(tmp_path.glob("journal/*"))
    pd.testing.assert_frame_equal(colltrace.load(tmp_path).calls(), calls)
    assert colltrace.analyze(tmp_path) == report


def test_pandas_reads_the_sealed_calls(tmp_path):
    calls = pd.read_parquet(write_sealed(tmp_path, p.play(FAULTY)) / "calls")
    row = calls[(calls["rank"] == 1) & (calls.seq == 1)].iloc[0]
    assert (row.group, row.op, row["nbytes"], row.step, row.site) == (
        "default",
        "all_reduce",
        20,
        1,
        "job.py:11",
    )


def test_sealing_twice_at_once_beside_analysis_is_safe(tmp_path):
    write_journals(tmp_path, p.play([[p.all_reduce(10)] * 20] * 12))
    with ThreadPoolExecutor(2) as pool:
        sealers = [pool.submit(seal_folder, tmp_path, ended=True) for _ in range(2)]
        while True:
            finished = all(sealer.done() for sealer in sealers)
            report = colltrace.analyze(tmp_path)
            assert (report.calls, report.findings, report.unchecked) == (240, [], [])
            if finished:
                break
    assert sum(sealer.result().sealed for sealer in sealers) == 12


def test_a_damaged_journal_outlives_its_sealing(tmp_path):
    path = write_journals(tmp_path, p.play(FAULTY))[0]
    data = bytearray(path.read_bytes())
    data[-200] ^= 1
    path.write_bytes(data)
    seal_folder(tmp_path, ended=True)
    assert list(tmp_path.glob("journal/*")) == [path]


def test_gathered_folders_and_odd_paths_read_alike(tmp_path):
    folder = tmp_path / "tracé du job [1]"
    for rank in range(4):
        for part in ("calls", "events"):
            (folder / f"node {rank // 2}" / part).mkdir(parents=True, exist_ok=True)
            name = f"{part}/even_odd-r{rank}.0.parquet"
            shutil.copy(SAMPLES / "even_odd" / name, folder / f"node {rank // 2}" / name)
    shutil.copytree(folder / "node 0", folder / "node 0 again")
    assert colltrace.analyze(folder) == colltrace.analyze(SAMPLES / "even_odd")


def launch(folder, attempt, ranks, started_s):
    for order, rank in enumerate(ranks):
        source = p.play([[p.all_reduce(10)] * (attempt + 1)] * 3)[rank].source()
        started = {"started_wall_ns": started_s * p.SECOND + order * p.MS}
        process = replace(
            source.process, name=f"job-{attempt}-r{rank}", run=f"job-{attempt}", **started
        )
        store(
            replace(
                source,
                process=process,
                segment=replace(
                    source.segment, lines=[to_line(process), *source.segment.lines[1:]]
                ),
            ),
            folder,
        )


def test_the_newest_run_is_taken_unless_another_is_named(tmp_path):
    launch(tmp_path, 0, [0, 1, 2], 100)
    launch(tmp_path, 1, [0, 1, 2], 200)
    assert (colltrace.load(tmp_path).run, colltrace.analyze(tmp_path).calls) == ("job-1", 6)
    assert len(colltrace.load(tmp_path, run="job-0").calls()) == 3
    with pytest.raises(colltrace.ColltraceError, match="job-0, job-1"):
        colltrace.load(tmp_path, run="other")


def test_a_rank_that_an_earlier_run_lacks_goes_by_its_lifetime(tmp_path):
    launch(tmp_path, 0, [0, 1], 100)
    launch(tmp_path, 1, [2, 0, 1], 200)
    assert [colltrace.load(tmp_path, run=run).ranks for run in ("job-0", "job-1")] == [
        [0, 1],
        [0, 1, 2],
    ]


def test_of_a_job_in_two_frameworks_the_busier_is_read(tmp_path):
    for framework, started, count in (("torch", 0, 5), ("mpi", 1, 1)):
        names = dict.fromkeys(("name", "run", "job", "framework"), framework)
        builder = p.builder_for(0, 1, **names, started_wall_ns=started)
        for number in range(count):
            builder.call(builder.signature("barrier"), 10 + number)
        store(builder.source(), tmp_path)
    report = colltrace.analyze(tmp_path)
    assert report.run == "torch"
    assert report.unchecked[0].endswith("--run mpi")


def test_ranks_cut_at_different_points_give_no_finding():
    builders = [p.builder_for(rank, 2) for rank in range(2)]
    for rank, builder in enumerate(builders):
        group = builder.group("default", range(2))
        for seq in range(5000 * rank + 7, 9000):
            sizes = {"group": group, "nbytes": seq % 3}
            for op, fields in (("all_reduce", {}), (("send", "recv")[rank], {"peer": 1 - rank})):
                index = 2 * seq + (op != "all_reduce")
                builder.call(builder.signature(op, **sizes, **fields), seq, seq=seq, index=index)
                builder.event(Kind.DONE, seq, index)
    report = colltrace.analyze(p.trace_of(builders))
    assert report.alarms == []
    assert report.unchecked == ["older calls were dropped or lost, so only the newest are compared"]


def test_calls_that_the_writer_leaves_unfinished_can_deadlock(tmp_path):
    with colltrace.TraceWriter(tmp_path, 2) as writer:
        for rank in range(2):
            writer.add_call(rank, "recv", peer=1 - rank, issued_ns=0, done_ns=None)
    assert p.only_alarm(colltrace.analyze(tmp_path)).kind == "deadlock"


def test_the_public_writer_makes_a_trace_that_is_judged(tmp_path):
    with colltrace.TraceWriter(tmp_path, 3) as writer:
        for rank in range(3):
            stack = [("train.py", 7, "main")]
            writer.add_call(
                rank, "all_reduce", issued_ns=0, done_ns=None, nbytes=8 << (rank == 2), stack=stack
            )
        with pytest.raises(colltrace.ColltraceError, match="no group named other"):
            writer.add_call(0, "barrier", issued_ns=0, done_ns=1, group="other")
    finding = p.only_alarm(colltrace.analyze(tmp_path))
    assert (finding.kind, finding.culprits, p.lines_of(finding)) == ("argument_mismatch", (2,), {7})
