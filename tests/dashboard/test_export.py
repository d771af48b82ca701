"""colltrace export"""

import json
from collections import defaultdict

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from colltrace.cli import cli
from colltrace.errors import ColltraceError
from colltrace.report.overlaps import levels
from colltrace.trace.loading import load
from support.dashboard import Visitor
from support.mesh import Job, simulate
from support.staged import MARKUP


def export(*arguments):
    return CliRunner().invoke(cli, ["export", *map(str, arguments)], catch_exceptions=False).stdout


def events_of(trace):
    return json.loads(export(trace, "--format", "perfetto", "-o", "-"))["traceEvents"]


@pytest.fixture
def exported(chromium, traces, tmp_path):
    """Opens a trace's page from its file, with the network off."""
    file = tmp_path / "page.html"
    visitor = Visitor(chromium, file.as_uri())
    visitor.context.set_offline(True)

    def open_page(name):
        export(traces / name, "-o", file)
        visitor.page.goto(file.as_uri())
        return visitor.page

    yield open_page
    assert visitor.faults == []
    visitor.context.close()


@pytest.mark.browser
def test_a_page_holds_the_verdict_and_its_evidence_without_any_script(exported):
    page = exported("two_models")
    expect(page.locator(".finding h2").first).to_contain_text("opposite order")
    page.locator(".finding .primary").first.click()
    expect(page.locator(".cell.swapped").first).to_be_in_viewport()
    expect(page.locator(".opened .differs")).to_have_text(["text_tower", "image_tower"])
    assert page.locator("script").count() == 0


@pytest.mark.browser
def test_a_page_fits_a_phone(exported):
    page = exported("stuck_rank")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".finding .primary").click()
    expect(page.locator(".node.blamed")).to_be_in_viewport(ratio=1)
    exported("two_models").locator(".finding .primary").click()
    expect(page.locator(".cell.open")).to_be_in_viewport(ratio=0.9)


@pytest.mark.browser
def test_a_page_draws_its_figures_offline(exported):
    expect(exported("straggler").locator("#stragglers")).to_contain_text("straggler: rank 2")


@pytest.mark.browser
def test_markup_in_a_trace_stays_text_in_a_page(exported):
    page = exported("markup")
    expect(page.locator(".annotation")).to_have_text("rank 99")
    expect(page.locator(".side").first).to_contain_text(MARKUP)
    assert page.locator("img[src=x], a[href='#x']").count() == 0


def test_the_file_is_named_after_the_trace_and_is_private(traces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert export(traces / "ring") == "ring.html\n"
    assert (tmp_path / "ring.html").stat().st_mode & 0o777 == 0o600


def test_a_file_that_cannot_be_written_is_named(traces, tmp_path):
    with pytest.raises(ColltraceError, match=r"cannot write .*page\.html: No such file"):
        export(traces / "ring", "-o", tmp_path / "absent" / "page.html")


@pytest.mark.parametrize("name", ["two_models", "even_odd", "skip"])
def test_perfetto_gets_every_call_on_its_ranks_track_and_none_overlap(traces, name):
    events, trace = events_of(traces / name), load(traces / name)
    ranks = {e["pid"]: e["args"]["name"].split()[1] for e in events if e["name"] == "process_name"}
    assert list(ranks.values()) == [str(rank) for rank in trace.ranks]
    calls, ends = defaultdict(int), defaultdict(int)
    for event in (event for event in events if event.get("cat") == "call"):
        start = round(event["ts"] * 1000)
        assert start >= ends[event["tid"]]
        ends[event["tid"]] = start + round(event["dur"] * 1000)
        calls[int(ranks[event["pid"]])] += 1
    assert calls == trace.calls()["rank"].value_counts().to_dict()
    assert any(event.get("cat") == "finding" for event in events)


def test_perfetto_shows_a_hang_on_corrected_clocks(tmp_path):
    simulate(Job(4, steps=12, ranks_per_host=1, skew_s=5, odd_rank=1)).write(tmp_path)
    hung = [event for event in events_of(tmp_path) if event["name"].endswith("(unfinished)")]
    assert [event["name"].split()[0] for event in hung] == [
        "all_reduce",
        "broadcast",
        *["all_reduce"] * 2,
    ]
    assert max(event["ts"] for event in hung) - min(event["ts"] for event in hung) < 100_000


def test_overlapping_spans_take_the_lowest_free_level():
    assert levels([0, 1, 2, 5, 5, 9], [5, 3, 9, 6, 7, 10]) == [0, 1, 2, 0, 1, 0]
