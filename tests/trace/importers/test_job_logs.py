"""Job logs. Those in logs/ are torch's and torchrun's own, from gloo and from NCCL's stand-in."""

import gzip
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import colltrace
from colltrace.trace.importers import job_logs, search
from colltrace.trace.loading import NoTraceError, load_followed
from support.cli import SAMPLES
from support.dumps import NcclJob

LOGS = Path(__file__).with_name("logs")
TERMINATED = "Process group watchdog thread terminated with exception: CUDA error: "
STUCK = (LOGS / "stuck_rank-2.14.txt").read_text()


def analyzed(folder, *lines):
    (folder / "job.log").write_text("\n".join(lines))
    return colltrace.analyze(folder / "job.log")


def verdict(report):
    [finding] = report.findings
    return finding.kind, finding.culprits


def timeout(rank, number=6, op="ALLREDUCE", elements=4, group="0(default_pg)", place=None):
    """The two lines of torch 2.6, of which only the second names the group."""
    place = rank if place is None else place
    head = f"[rank{rank}]:[E1118 20:32:23.955028747 ProcessGroupNCCL.cpp:629]"
    return (
        f"{head} [Rank {place}] Watchdog caught collective operation timeout: WorkNCCL("
        f"SeqNum={number}, OpType={op}, NumelIn={elements}, NumelOut={elements}, "
        "Timeout(ms)=600000) ran for 600024 milliseconds before timing out.\n"
        f"{head} [PG ID 0 PG GUID {group} Rank {place}]  failure detected by watchdog at work "
        f"sequence id: {number} PG status: last enqueued work: {number}, last completed work: "
        f"{number - 1}"
    )


def idle(rank, number=5):
    return (
        f"[rank{rank}]:[E1118 20:32:24.1 ProcessGroupNCCL.cpp:1753] [PG ID 0 PG GUID 0(default_pg) "
        f"Rank {rank}] Received a dump signal due to a collective timeout from  rank 0. "
        f"Last enqueued NCCL work: {number}, last completed NCCL work: {number}.This is"
    )


def watchdog(rank, text):
    return f"[rank{rank}]:[E1118 20:32:24.1 x.cpp:1] [PG ID 2 PG GUID 3 Rank 0] {text}"


def raised(rank, error, file="/job/train.py", prefix="[rank{}]: "):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 7, in main', error]
    return "\n".join(prefix.format(rank) + line for line in lines)


def reaped(rank, code):
    return f"  host  : n1\n  rank  : {rank} (local_rank: 0)\n  exitcode  : {code} (pid: 7{rank})"


def joined(rank, size):
    return (
        f"n{rank // 2}:7{rank}:99 [0] NCCL INFO comm 0x5 rank {rank} nranks {size} - Init COMPLETE"
    )


@pytest.mark.parametrize(
    ("name", "kind", "culprits", "words"),
    [
        ("stuck_rank-2.14", "rank_stuck", (1,), "rank 1 never made the all_reduce"),
        ("stuck_rank-2.16", "call_stalled", (), "rank 1 is silent"),
        ("rank_raises-2.14", "rank_failed", (1,), "raised ValueError at rank_raises.py:9"),
        ("rank_raises-2.16", "rank_failed", (1,), "raised ValueError at rank_raises.py:9"),
        ("ddp_skipped_backward-2.14", "order_mismatch", (1,), "rank 1 made another call"),
        ("crossed_groups-2.14", "call_stalled", (), "ranks 0-3 timed out"),
        ("recv_never_sent-2.14", "call_stalled", (), "ranks 0,1 timed out"),
        ("stalled_kernel-2.14", "call_stalled", (), "ranks 0-2 timed out"),
        ("barrier_in_finally-gloo", "call_stalled", (), "rank 1 while handling an exception"),
        ("shape_mismatch-gloo", "call_stalled", (), "a call failed on ranks 0,1"),
        ("killed-torchrun", "rank_failed", (1,), "rank 1 was killed by SIGKILL"),
    ],
)
def test_a_real_log_gets_its_verdict(name, kind, culprits, words):
    report = colltrace.analyze(LOGS / f"{name}.txt")
    assert verdict(report) == (kind, culprits)
    assert words in report.findings[0].summary
    assert "COLLTRACE_DIR" in report.unchecked[0]
    assert not any("names no rank: Watchdog" in line for line in report.unchecked)


def test_a_watchdogs_stack_gives_the_line():
    _, waiting = colltrace.analyze(LOGS / "stuck_rank-2.14.txt").findings[0].sides
    frame = next(frame for frame in waiting.stack if not frame.library)
    assert (waiting.ranks, frame.file, frame.line) == ((0, 2), "/job/stuck_rank.py", 14)


@pytest.mark.parametrize("name", ["stuck_rank-2.14", "rank_raises-2.16", "killed-torchrun"])
@pytest.mark.parametrize(
    "form",
    [
        "[default0]:{}\n",
        " 12: {}\r\n",
        "[pod/train-0/main] 2026-01-02T03:04:05.6Z {}\n",
        "\x1b[36m(Worker pid=77, ip=10.0.0.1)\x1b[0m \x1b[31m{}\x1b[0m\n",
        " 45%|####  | 9/20\r{}\nstep 3: loss 0.2\n",
    ],
)
def test_prefixes_and_colours_change_nothing(tmp_path, name, form):
    lines = (LOGS / f"{name}.txt").read_text().splitlines()
    report = analyzed(tmp_path, "".join(map(form.format, lines)))
    assert report.findings == colltrace.analyze(LOGS / f"{name}.txt").findings


def test_a_log_that_was_copied_from_a_web_page_is_read(tmp_path):
    assert verdict(analyzed(tmp_path, STUCK.replace(" ", "\xa0"))) == ("rank_stuck", (1,))


def test_a_local_rank_before_the_global_one_is_passed_over(tmp_path):
    report = analyzed(tmp_path, raised(9, "KeyError: 3", prefix="[rank1]:[rank{}]: "))
    assert verdict(report) == ("rank_failed", (9,))


def test_a_devices_error_in_the_watchdog_is_the_ranks_own(tmp_path):
    report = analyzed(tmp_path, timeout(0), watchdog(1, f"{TERMINATED}uncorrectable ECC error"))
    assert verdict(report) == ("rank_failed", (1,))


def test_other_text_ends_the_search_of_a_folder_only(tmp_path, monkeypatch):
    monkeypatch.setattr(job_logs, "MAX_FOREIGN_BYTES", 1000)
    (tmp_path / "corpus.txt").write_text("Some other text.\n" * 100)
    assert verdict(analyzed(tmp_path, "step\n" * 1_000_000, STUCK)) == ("rank_stuck", (1,))
    with pytest.raises(NoTraceError, match="the search ended"):
        colltrace.analyze(tmp_path)


def test_interleaved_tracebacks_are_told_apart(tmp_path):
    own, lost = raised(1, "KeyError: 3"), raised(0, "RuntimeError: [gloo/pair.cc:5] Read error")
    pairs = zip(own.splitlines(), lost.splitlines(), strict=True)
    assert verdict(analyzed(tmp_path, *map("".join, pairs))) == ("rank_failed", (1,))


def test_a_file_for_each_rank_is_one_job(tmp_path):
    for rank, text in enumerate([timeout(0), idle(1), timeout(2)]):
        (tmp_path / str(rank)).mkdir()
        (tmp_path / f"{rank}/stderr.log.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "samples.jsonl").write_text(raised(2, "KeyError: 3"))
    assert verdict(colltrace.analyze(tmp_path)) == ("rank_stuck", (1,))


def test_of_two_jobs_the_newer_is_read(tmp_path):
    (tmp_path / "slurm-8.out").write_text(timeout(0) + "\n" + raised(1, "KeyError: 3"))
    (tmp_path / "slurm-7.out").write_text(STUCK)
    os.utime(tmp_path / "slurm-7.out", (0, 1000))
    report = colltrace.analyze(tmp_path)
    assert verdict(report) == ("rank_failed", (1,))
    assert report.unchecked[-1].startswith("slurm-7.out was skipped")


def test_standard_input_is_read(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(STUCK.encode()))))
    ran = cli("analyze", "--json", "-")
    assert (ran.status, json.loads(ran.out)["findings"][0]["culprits"]) == (1, [1])


def test_nccls_lines_give_the_size_and_the_host_of_a_silent_rank(tmp_path):
    report = analyzed(tmp_path, *(joined(rank, 4) for rank in range(4)), *map(timeout, range(3)))
    assert verdict(report) == ("call_stalled", ())
    assert report.findings[0].summary == "ranks 0-2 timed out, and rank 3 is silent"
    assert colltrace.load(tmp_path).processes[3].host == "n1"
    assert not any("size" in line for line in report.unchecked)


OTHER_GROUP = {"group": "3", "number": 9}


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([timeout(0), idle(1)], id="the waiter may have made an extra call"),
        pytest.param([timeout(0), idle(1), idle(2), timeout(3)], id="one may wait for the other"),
        pytest.param([timeout(0), idle(1), timeout(3)], id="it may wait for the silent rank"),
        pytest.param([timeout(0), idle(1, 6), timeout(2)], id="it has finished that call"),
        pytest.param(
            [timeout(0), timeout(1, **OTHER_GROUP), idle(1), timeout(2)], id="it waits elsewhere"
        ),
        pytest.param([timeout(0), timeout(1, elements=9)], id="a tie"),
        pytest.param(
            [timeout(0), timeout(1), timeout(2, elements=9), joined(0, 8)], id="too few votes"
        ),
        pytest.param([timeout(0), timeout(1), timeout(2, op="SEND")], id="a message's own counter"),
        pytest.param(
            [timeout(rank, op="ALLTOALL_BASE", elements=4 + rank // 2) for rank in range(3)],
            id="uneven shares",
        ),
        pytest.param(
            [timeout(r, elements=4 + r // 2, place=r % 2, **OTHER_GROUP) for r in range(3)],
            id="two groups of one name",
        ),
        pytest.param([timeout(0), timeout(2), timeout(0, 90), idle(1)], id="several attempts"),
        pytest.param([timeout(0), raised(0, "KeyError: 3")], id="raised after its timeout"),
        pytest.param(
            [raised(0, "EOFError", "/env/torch/distributed/distributed_c10d.py")],
            id="raised inside a call",
        ),
        pytest.param(
            [
                timeout(0),
                raised(1, "Error: worker is killed by signal: Terminated."),
            ],
            id="its loader was stopped",
        ),
        pytest.param(
            [timeout(0), raised(1, "KeyboardInterrupt"), raised(1, "OSError: while saving")],
            id="raised while it was being stopped",
        ),
        pytest.param([watchdog(1, f"{TERMINATED}uncorrectable NVLink error")], id="a peer's GPU"),
        pytest.param([watchdog(1, "watchdog got stuck for 480 seconds")], id="a stuck watchdog"),
        pytest.param([reaped(0, -6), reaped(1, -15)], id="aborted, as by a watchdog"),
        pytest.param(
            [timeout(0), "Sending process 71 closing signal SIGTERM", reaped(1, -9)],
            id="killed by its launcher",
        ),
    ],
)
def test_nobody_is_blamed_without_proof(tmp_path, lines):
    report = analyzed(tmp_path, *lines)
    assert (report.status, verdict(report)[1]) == ("fault", ())


@pytest.mark.parametrize(
    "lines",
    [
        ["step 1"],
        ["[rank0]:[W1230 00:27:56.2 ProcessGroupNCCL.cpp:4164] Warning: An unbatched P2P op"],
        [joined(0, 2), joined(1, 2), "n0:70:99 [0] misc/ibvwrap.cc:94 NCCL WARN Call failed"],
        [raised(0, "OSError: retrying", prefix="[rank{}]:"), raised(1, "OSError", prefix="")],
        [raised(0, "KeyboardInterrupt"), reaped(0, -2), reaped(1, -15)],
    ],
)
def test_a_log_without_a_failure_is_neither_an_alarm_nor_called_healthy(tmp_path, lines):
    with pytest.raises(NoTraceError, match="nor a log in which a rank fails"):
        analyzed(tmp_path, *lines)


def test_an_error_without_a_rank_is_quoted(tmp_path):
    with pytest.raises(NoTraceError, match=r"without a rank: op\.preamble"):
        analyzed(tmp_path, "what(): [gloo/pair.cc:456] op.preamble.length <= op.nbytes. 16 vs 8")


def test_a_log_beside_a_trace_or_dumps_changes_nothing(tmp_path):
    trace = shutil.copytree(SAMPLES / "healthy", tmp_path / "trace")
    job, dumps = NcclJob(2), tmp_path / "dumps"
    job.steps(3)
    dumps.mkdir()
    job.write(dumps)
    for folder in (trace, dumps):
        before = colltrace.analyze(folder)
        (folder / "job.log").write_text(STUCK)
        assert colltrace.analyze(folder) == before


def test_an_old_log_is_not_taken_for_the_job_that_is_followed(tmp_path):
    (tmp_path / "job.log").write_text(STUCK)
    with pytest.raises(NoTraceError):
        load_followed(tmp_path)


def test_a_line_of_any_length_is_passed_over(tmp_path):
    report = analyzed(tmp_path, "[rank0]:" + "NCCL " * 2_000_000, STUCK)
    assert verdict(report) == ("rank_stuck", (1,))


def test_a_log_that_unpacks_too_well_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_ALWAYS_ALLOWED_BYTES", 0)
    blocks = []
    monkeypatch.setattr(job_logs.lines, "_lines", lambda text: blocks.append(len(text)) or ())
    (tmp_path / "job.log.gz").write_bytes(gzip.compress(b"\n" * (8 << 20)) * 20)
    with pytest.raises(NoTraceError, match="more than 400 times its size"):
        colltrace.analyze(tmp_path / "job.log.gz")
    assert sum(blocks) <= 8 << 20


def test_a_converted_log_keeps_its_verdict(tmp_path, cli):
    cli("convert", LOGS / "stuck_rank-2.14.txt", tmp_path / "trace")
    assert verdict(colltrace.analyze(tmp_path / "trace")) == ("rank_stuck", (1,))


def test_an_exception_before_init_is_quoted_and_blames_nobody(tmp_path):
    report = analyzed(
        tmp_path,
        "ImportError: an optional package, which the job went on without",
        "Traceback (most recent call last):",
        "3: ModuleNotFoundError: No module named 'flash_attn'",
        "W1231 13:01:22.6 30662 api.py:1028] Sending process 30664 closing signal SIGTERM",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: train.py FAILED",
        "  rank      : 1 (local_rank: 1)",
        "  exitcode  : 1 (pid: 30665)",
    )
    assert verdict(report) == ("rank_failed", ())
    quoted = "an exception names no rank: ModuleNotFoundError: No module named 'flash_attn'"
    assert quoted in report.unchecked
