"""Dumps that torch itself wrote."""

import os
import time

import pytest

import colltrace
from support.dumps import verdict
from support.launch import Job

pytestmark = pytest.mark.job
FORMS = ("pickle", "json")


def dumps_of(fault, folder, ring=2000):
    env = {"TORCH_FR_BUFFER_SIZE": str(ring)}
    with Job("dumped.py", 3, None, args=(fault, folder), env=env) as job:
        if fault != "none":
            job.wait_for_output("in place")
            (folder / "request").touch()
        job.wait_for_output("dumped")
    return [folder / form for form in FORMS]


def copied_later(folder):
    for path in folder.iterdir():
        os.utime(path, (time.time() + 86_400,) * 2)
    return folder


@pytest.mark.parametrize("ring", [2000, 9])
def test_a_healthy_job_is_healthy(tmp_path, ring):
    for folder in dumps_of("none", tmp_path, ring):
        report = colltrace.analyze(folder)
        assert (report.world_size, report.alarms) == (3, [])
        assert report.calls == (100 if ring == 2000 else 27)
        assert any("dropped" in line for line in report.unchecked) == (ring == 9)
        assert any("no sends or receives" in line for line in report.unchecked)


def test_a_running_job_has_no_culprit(tmp_path):
    for folder in dumps_of("running", tmp_path):
        # The time of writing, without what a busy machine adds to it.
        newest_ns = int(colltrace.load(folder).calls()["issued_ns"].max())
        for path in folder.iterdir():
            os.utime(path, ns=(0, newest_ns))
        assert colltrace.analyze(folder).alarms == []


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("stuck", ("rank_stuck", [2])),
        ("timeout", ("rank_stuck", [1])),
        ("other_call", ("order_mismatch", [1])),
        ("deadlock", ("deadlock", [0, 1])),
    ],
)
def test_a_faulty_job_gets_its_verdict(tmp_path, fault, expected):
    pickled, as_json = (colltrace.analyze(copied_later(f)) for f in dumps_of(fault, tmp_path))
    assert verdict(pickled) == verdict(as_json) == [expected]
    for side in pickled.findings[0].sides:
        assert next(f for f in side.stack if not f.library).file.endswith("dumped.py")
