"""Following a real job from before its start, through a hang, to its relaunch."""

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
other = dist.new_group()
told = torch.zeros(1)
while not told:
    time.sleep(0.2)
    told += os.path.exists(sys.argv[1])
    dist.all_reduce(told)
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(torch.ones(3), group=other)
"""


def test_the_page_follows_a_job_through_its_hang_and_relaunch(chromium, tmp_path):
    trace, signal, script = tmp_path / "trace", tmp_path / "hang", write_script(tmp_path, _JOB)
    with serving(trace, "--stall-limit=2") as url:
        visitor = Visitor(chromium, url)
        page = visitor.open()
        expect(page.locator("main")).to_contain_text("Waiting for a trace")
        with Job(script, 2, trace, args=[signal]) as job:
            expect(page.locator(".finding.clear")).to_contain_text("No fault found so far")
            expect(page.locator(".live")).to_be_visible()
            page.locator(".brand").select_text()
            expect(page.locator(".held")).to_be_visible()
            expect(page.locator(".live")).to_be_hidden()
            page.evaluate("getSelection().removeAllRanges()")
            visitor.click("header button:text-is('pause')")
            expect(page.locator(".facts")).to_contain_text("paused")
            expect(page.locator(":focus")).to_have_text("follow the job")

            visitor.go("view=alignment&group=default&seq=0")
            expect(page.locator(".opened h2")).to_have_text("Call 0")
            page.get_by_label("Call", exact=True).focus()  # a caret alone holds nothing
            address = page.url
            signal.touch()
            expect(page.locator(".banner.error")).to_contain_text("Rank 1 is stuck")
            expect(page.locator(".opened h2")).to_have_text("Call 0")
            expect(page.get_by_label("Call", exact=True)).to_be_focused()
            assert page.url == address

            visitor.click("nav a:has-text('Calls')")
            calls = len(load(trace).calls())
            expect(page.locator(".ag-paging-panel")).to_contain_text(f"of {calls:,}")
            job.kill()
            expect(page.locator(".facts")).to_contain_text("recording has ended")
            visitor.click("nav a:has-text('Verdict')")

        with Job(script, 2, trace, args=[tmp_path / "never"]):
            expect(page.locator(".newer")).to_contain_text("A newer one has begun")
            expect(page.locator(".finding.error h2")).to_contain_text("Rank 1 is stuck")
            visitor.click("text=Open the newest run")
            expect(page.locator(".finding.clear")).to_contain_text("No fault found")
            expect(page.locator(".live")).to_be_visible()
        assert visitor.faults == []
    expect(page.locator("#lost")).to_be_visible()
    expect(page.locator(".live")).to_be_hidden()
    visitor.context.close()
