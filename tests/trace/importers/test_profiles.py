"""torch.profiler's traces: real ones, and made-up ones with NCCL's kernels."""

import gzip
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

import colltrace
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.timeline import timeline
from colltrace.trace.importers import search
from colltrace.trace.importers.profiles import events, find_profiles
from support.launch import run_job

NCCL = Path(__file__).with_name("nccl_profiles")  # written by torch on the stand-in: no kernels
LOG = Path(__file__).with_name("logs") / "stuck_rank-2.14.txt"
STEP = [("allreduce", 1024), ("_allgather_base", 64), ("broadcast", 8)]


def span(category, name, start_us, length_us, **args):
    times = {"ts": start_us, "dur": length_us}
    return {"ph": "X", "cat": category, "name": name, "tid": 1, **times, "args": args}


def write(folder, *, slow=None, ragged=False, numbered=True, odd=None, start_us=0, name="rank"):
    """Four ranks on two hosts. Each step has 30 ms of kernels, or 90 on the slow rank."""
    for rank in range(4):
        listed, now_us = [], start_us + 1e6
        calls = STEP * 30
        for number, (op, elements) in enumerate(calls, 1):
            own_us = slowest_us = 0
            if op == "allreduce":
                own_us = 90_000 if rank == slow else 30_000
                slowest_us = 30_000 if slow is None else 90_000
            if (rank, number) == odd:
                elements += 1
            link = {"External id": number}
            record = {"Collective name": op, "In msg nelems": elements, "dtype": "Float"}
            record |= {"Process Group Name": "0"} | ({"Seq": 500 + number} if numbered else {})
            if not ragged or rank < number <= len(calls) - (rank * 3) % 4:
                length_us = slowest_us - own_us + 500
                listed.append(span("cpu_op", "record_param_comms", now_us, 20, **link, **record))
                listed.append(
                    span("kernel", "ncclDevKernel", now_us + own_us + 50, length_us, **link)
                )
            now_us += slowest_us + 600
        group = {"pg_name": "0", "pg_desc": "default_pg", "ranks": [0, 1, 2, 3]}
        info = {"rank": rank, "world_size": 4, "pg_config": [group]}
        head = {"distributedInfo": info, "host_name": f"node{rank // 2}"}
        (folder / f"{name}{rank}.json").write_text(json.dumps(head | {"traceEvents": listed}))
    return folder


def verdict(path, **options):
    return [(f.kind, f.culprits) for f in colltrace.analyze(path, **options).alarms]


@pytest.mark.job
@pytest.mark.parametrize(("slow", "expected"), [(2, [("straggler", (2,))]), (-1, [])])
def test_a_real_job_is_judged_through_ragged_windows(tmp_path, slow, expected):
    assert run_job("profiled.py", 4, None, args=(tmp_path, slow)).codes == [0] * 4
    assert verdict(tmp_path, min_delay=0.04) == expected
    calls = colltrace.load(tmp_path).calls()
    kinds = set(zip(calls.op, calls.dtype, calls.nbytes, strict=True))
    assert kinds == {
        ("all_reduce", "float32", 288),
        ("all_gather", "float32", 12),
        ("broadcast", "int64", 40),
    }
    for path in tmp_path.glob("*.json.gz"):  # with a second group, no call's group is known
        profile = json.loads(gzip.decompress(path.read_bytes()))
        pair = {"pg_name": "1", "backend_config": "cpu:gloo", "ranks": [0, 1]}
        profile["distributedInfo"]["pg_config"].append(pair)
        path.write_text(json.dumps(profile))
    report = colltrace.analyze(tmp_path, min_delay=0.04)
    assert {finding.culprits for finding in report.alarms} <= {(slow,)}
    assert any("calls on gloo are not compared" in line for line in report.unchecked)


@pytest.mark.parametrize(
    ("version", "messages"), [("2.14", ["send", "recv"]), ("2.16", [events.BATCH])]
)
def test_nccls_records_are_read_with_their_numbers(version, messages):
    log = colltrace.load(NCCL / version).log(1)
    calls = list(map(log.call, range(len(log) // 2)))
    collectives = ["all_reduce", "broadcast", "all_gather", "all_reduce", "all_to_all"]
    assert [call.signature.op for call in calls] == [*collectives, *messages, "barrier"]
    assert [(c.group.name, c.seq, c.signature.nbytes) for c in calls[:3]] == [
        ("default", 5, 32),
        ("1", 1, 32),
        ("default", 6, 32),
    ]
    report = colltrace.analyze(NCCL / version)
    assert report.findings == []
    assert any("ProfilerActivity.CUDA" in line for line in report.unchecked)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("ragged", [True, False])
class TestOnDevices:
    def test_a_healthy_job_has_no_finding(self, tmp_path, numbered, ragged):
        assert colltrace.analyze(write(tmp_path, numbered=numbered, ragged=ragged)).findings == []

    def test_a_slow_device_is_named(self, tmp_path, numbered, ragged):
        [finding] = colltrace.analyze(
            write(tmp_path, slow=3, numbered=numbered, ragged=ragged)
        ).alarms
        assert (finding.culprits, finding.extra["slow_part"]) == ((3,), "device")

    def test_another_size_is_named(self, tmp_path, numbered, ragged):
        write(tmp_path, odd=(1, 42), numbered=numbered, ragged=ragged)
        assert verdict(tmp_path) == [("argument_mismatch", (1,))]


def test_each_window_is_a_run_and_the_newest_is_read(tmp_path):
    write(tmp_path, slow=1, name="first")
    write(tmp_path, start_us=60e6, name="second")
    (tmp_path / "first0.json").unlink()
    older, _ = colltrace.load(tmp_path).runs
    assert verdict(tmp_path) == []
    assert colltrace.load(tmp_path, run=older).ranks == [1, 2, 3]


def test_two_groups_of_one_name_are_kept_apart(tmp_path):
    for rank, path in enumerate(sorted(write(tmp_path).iterdir())):
        half = "[0, 1]" if rank < 2 else "[2, 3]"
        text = path.read_text().replace("[0, 1, 2, 3]", half)
        path.write_text(text.replace(": 1024", f": {1 + rank // 2}"))
    assert verdict(tmp_path) == []
    assert set(colltrace.load(tmp_path).log(3).groups_by_id) == {"0@2"}


def test_one_ranks_profile_blames_nobody(tmp_path):
    report = colltrace.analyze(write(tmp_path, slow=1) / "rank0.json")
    assert (report.findings, report.calls) == ([], 90)
    assert "ranks 1-3: no readable file" in report.unchecked


def test_copies_and_a_log_change_nothing(tmp_path):
    write(tmp_path, slow=1)
    (tmp_path / "rank0.json.gz").write_bytes(gzip.compress((tmp_path / "rank0.json").read_bytes()))
    shutil.copy(LOG, tmp_path / "job.log")
    assert verdict(tmp_path) == [("straggler", (1,))]


def test_large_profiles_in_an_archive_do_not_end_the_search(tmp_path, monkeypatch):
    loose, packed = tmp_path / "loose", tmp_path / "packed"
    loose.mkdir(), packed.mkdir()
    for path in write(loose, slow=1).iterdir():
        path.write_text(path.read_text() + " " * 300_000)
    with tarfile.open(packed / "profiles.tar.gz", "w:gz") as archive:
        archive.add(loose, "profiles")
    monkeypatch.setattr(search, "_MAX_FOREIGN_BYTES", 250_000)
    assert verdict(packed) == [("straggler", (1,))]


def test_a_converted_trace_gives_the_same_verdict(tmp_path, cli):
    profiles = tmp_path / "profiles"
    profiles.mkdir()
    cli("convert", write(profiles, slow=2, ragged=True, numbered=False), tmp_path / "trace")
    assert verdict(tmp_path / "trace") == verdict(profiles) == [("straggler", (2,))]


def test_the_timeline_tells_waiting_from_transfer(tmp_path):
    evidence = Evidence(colltrace.load(write(tmp_path, slow=2)), Options())
    spans = timeline(evidence, range(4))
    waited_ms = [(spans[rank].ready_ns - spans[rank].start_ns)[3] / 1e6 for rank in range(4)]
    assert waited_ms == pytest.approx([60, 60, 0, 60], abs=0.1)


def test_numbers_as_other_tools_write_them_change_nothing(tmp_path):
    for path in write(tmp_path, slow=2).iterdir():
        text = re.sub(r'("rank"|nelems"|"Seq"): (\d+)', r"\1: \2.0", path.read_text())
        path.write_text(text.replace('"tid"', '"rate": -nan, "share": Infinity, "tid"'))
    assert verdict(tmp_path) == [("straggler", (2,))]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda text: text[:5000], "cut short"),
        (lambda text: text.replace('"ts"', '"time"'), 'record_param_comms has no valid "ts"'),
        (lambda text: text.replace('"dtype"', '"type"'), "missing or malformed: 'dtype'"),
        (lambda text: text.replace('"rank": 1', '"rank": 9'), "rank 9 of 4"),
        (lambda text: text.replace("record_param", "other"), "holds no call"),
        (lambda text: text.replace("distributedInfo", "deviceProperties"), "names no rank"),
        (lambda text: text[:-2] + "," + "[" * 100_000, "nested more than"),
        (lambda text: text[:-2] + ',"' + "x" * (18 << 20), "no event within 16 MiB"),
        (lambda text: "", "is empty"),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_read(tmp_path, change, reason):
    path = write(tmp_path) / "rank1.json"
    path.write_text(change(path.read_text()))
    report = colltrace.analyze(tmp_path)
    assert (report.findings, report.calls) == ([], 270)
    [line] = [line for line in report.unchecked if line.startswith("rank1.json was skipped")]
    assert reason in line


def test_too_many_events_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 100)
    assert find_profiles(write(tmp_path) / "rank0.json") == (
        [],
        ["rank0.json was skipped (it has more than 100 events of communication)"],
    )


def test_too_many_events_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 100)
    path = write(tmp_path) / "rank0.json"
    parsed = []
    monkeypatch.setattr(events, "_times", lambda event: parsed.append(event) or (0, 0))
    assert "more than 100 events" in find_profiles(path)[1][0]
    assert len(parsed) == 5


def test_bytes_that_are_no_text_do_not_matter(tmp_path):
    path = write(tmp_path, slow=0) / "rank0.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"DevKernel", b"Dev\xff\xfe"))
    assert verdict(tmp_path) == [("straggler", (0,))]
