"""Dumps that torch itself wrote."""

import json
import os

import pytest

import colltrace
from support.dumps import DAY_MS, MS, undecided, verdict
from support.launch import Job

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("parsing_in_process")]
FORMS = ("pickle", "json")


def dumps_of(fault, folder, ring=2000):
    env = {"TORCH_FR_BUFFER_SIZE": str(ring)}
    with Job("dumped.py", 3, None, args=(fault, folder), env=env) as job:
        if fault != "none":
            job.wait_for_output("in place")
            (folder / "request").touch()
        job.wait_for_output("dumped")
    return [folder / form for form in FORMS]


def newest_entry(folder):
    dumps = [json.loads(path.read_text()) for path in (folder.parent / "json").iterdir()]
    return max((dump["entries"][-1] for dump in dumps), key=lambda e: e["time_created_ns"])


def analyzed(folder, after_ms):
    """With files dated so long after the newest call, whatever a busy machine made of it."""
    for path in folder.iterdir():
        os.utime(path, ns=(0, newest_entry(folder)["time_created_ns"] + after_ms * MS))
    return colltrace.analyze(folder)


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
        assert analyzed(folder, 0).alarms == analyzed(folder, DAY_MS).alarms == []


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
    folders = dumps_of(fault, tmp_path)
    pickled, as_json = (analyzed(f, newest_entry(f)["timeout_ms"]) for f in folders)
    assert verdict(pickled) == verdict(as_json) == [expected]
    for side in pickled.findings[0].sides:
        assert next(f for f in side.stack if not f.library).file.endswith("dumped.py")
    copied = analyzed(folders[0], DAY_MS)
    if expected[0] == "rank_stuck":  # a rank that is only slow leaves the same dumps
        assert undecided(copied)[0] == expected[1]
    elif fault == "other_call":
        assert verdict(copied) == [expected]
