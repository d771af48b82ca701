"""Following a real job from health into a hang."""

import pytest
from playwright.sync_api import expect

from colltrace import load
from support.dashboard import Visitor, serving
from support.launch import Job, write_script

pytestmark = [pytest.mark.browser, pytest.mark.job]

_JOB = """
import os, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
print("ready", flush=True)
told = torch.zeros(1)
while not told:
    time.sleep(0.2)
    told += os.path.exists(sys.argv[1])
    dist.all_reduce(told)
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(torch.ones(3))
"""


def test_the_page_follows_a_running_job_and_notices_when_the_dashboard_stops(chromium, tmp_path):
    trace, signal = tmp_path / "trace", tmp_path / "go on"
    with Job(write_script(tmp_path, _JOB), 2, trace, args=[signal]) as job:
        job.wait_for_output("ready")
        with serving(trace, "--stall-limit=2") as url:
            visitor = Visitor(chromium, url)
            page = visitor.open()
            expect(page.locator(".facts")).to_contain_text("calls · live")
            expect(page.locator(".finding.clear")).to_contain_text("No fault found so far")
            signal.touch()
            expect(page.locator(".finding.error h2")).to_contain_text("Rank 1 is stuck")
            visitor.go("view=calls")
            calls = len(load(trace).calls())
            expect(page.locator(".ag-paging-panel")).to_contain_text(f"of {calls:,}")
            job.kill()
            expect(page.locator(".facts")).to_contain_text("recording has ended")
            assert visitor.faults == []
    expect(page.locator("#lost")).to_be_visible()
    visitor.context.close()
