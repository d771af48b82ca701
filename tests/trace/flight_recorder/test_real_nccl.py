"""Dumps that torch's NCCL backends wrote. nccl_dumps/README.md describes the jobs."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import colltrace
from support.dumps import DAY_MS, MS, undecided, verdict

pytestmark = pytest.mark.usefixtures("parsing_in_process")
OLD, NEW = "2.14.1", "2.16.0"
HEALTHY = (
    *("every_call", "every_call_gloo", "every_call_unfinished", "brisk", "brisk_unfinished"),
    *("slow_host", "slow_host_unfinished", "slow_device", "two_backends"),
)


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """For a version and a job: its dumps with their times, and a copy made a day later."""
    root = tmp_path_factory.mktemp("nccl_dumps")
    for version in (OLD, NEW):
        with tarfile.open(Path(__file__).parent / f"nccl_dumps/torch-{version}.tar.xz") as archive:
            archive.extractall(root / "kept" / version, filter="data")
    for path in shutil.copytree(root / "kept", root / "copied").rglob("rank_[0-9]"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns + DAY_MS * MS))
    return lambda version, job: [root / form / version / job for form in ("kept", "copied")]


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize(
    ("job", "kinds", "culprits"),
    [
        ("crossed_groups", ["deadlock"], [0, 1, 2, 3]),
        ("ddp_skipped_backward", ["missing_call"], [1]),
        ("extra_call_runs_ahead", ["missing_call", "order_mismatch"], [0]),
        ("rank_raises", ["rank_failed"], [1]),
        ("recv_never_sent", ["missing_call"], [0]),
        ("send_first", ["deadlock"], [0, 1]),
        ("stuck_rank", ["rank_stuck", "rank_failed"], [1]),
    ],
)
def test_a_hung_job_gets_its_culprits(dumps, version, job, kinds, culprits):
    for folder in dumps(version, job):
        [(kind, found)] = verdict(colltrace.analyze(folder))
        assert found == culprits
        assert kind in kinds


def test_timing_shows_the_device_that_never_began(dumps):
    for folder in dumps(OLD, "stalled_kernel_timed"):
        assert verdict(colltrace.analyze(folder)) == [("device_stalled", [2])]


@pytest.mark.parametrize(
    ("version", "job", "cure"),
    [
        (OLD, "stalled_kernel", "TORCH_NCCL_ENABLE_TIMING=1"),
        (NEW, "stalled_kernel", "COLLTRACE_DIR"),
        (NEW, "stalled_kernel_timed", "COLLTRACE_DIR"),
    ],
)
def test_otherwise_the_dumps_say_what_they_lack(dumps, version, job, cure):
    kept, copied = map(colltrace.analyze, dumps(version, job))
    assert verdict(kept) == [("call_stalled", [])]
    assert any("which devices had begun" in line and cure in line for line in kept.unchecked)
    if version == OLD:
        assert verdict(copied) == verdict(kept)
    else:  # a healthy job's newest call looks just as unfinished
        assert undecided(copied) == [[0, 1, 2]]


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("job", HEALTHY)
def test_a_healthy_job_raises_no_alarm(dumps, version, job):
    kept, copied = map(colltrace.analyze, dumps(version, f"ok_{job}"))
    assert (kept.world_size, kept.findings) == (3, [])
    assert copied.alarms == []


def test_both_backends_give_the_same_calls(dumps):
    old, new = (colltrace.load(dumps(v, "ok_every_call")[0]).calls() for v in (OLD, NEW))
    places = ["rank", "group", "seq", "peer"]
    assert old[places].to_csv(index=False) == new[places].to_csv(index=False)
    # Of a batch of all_reduces, the old backend lists only the close.
    ops = {pair for pair in zip(old["op"], new["op"], strict=True) if pair[0] != pair[1]}
    assert ops == {("unknown", "all_reduce")}
