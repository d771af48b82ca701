"""Which traces and runs a dashboard offers, as files come and go."""

import shutil
from dataclasses import replace

import pytest

from colltrace.analyzers.options import Options
from colltrace.dashboard import folders
from colltrace.dashboard.address import Address
from colltrace.dashboard.page import draw_page, run_key, version
from colltrace.dashboard.traces import RunKey, TraceCache
from colltrace.errors import ColltraceError
from support import programs as p
from support import staged
from support.cli import write_sealed
from support.dumps import hung_job
from support.launch import wait_until
from support.pages import having, text


@pytest.fixture(autouse=True)
def _look_at_once(monkeypatch):
    monkeypatch.setattr(folders, "_MIN_PAUSE_S", 0)


@pytest.fixture
def skip(tmp_path):
    staged.skipped_call(tmp_path / "jobs" / "skip")
    return tmp_path / "jobs" / "skip"


def opened(path):
    traces = TraceCache(path, Options())
    return traces, draw_page(traces, Address())


def after_news(traces, page):
    """The page as a browser would get it, once its polls have told of a change."""

    def has_news():
        traces.folder.refresh()
        followed = traces.followed(run_key(page.address))
        followed.refresh()
        return version(traces, followed) != page.version

    wait_until(has_news)
    return draw_page(traces, page.address)


def launch(folder, last_op, started_s, run="job"):
    builders = p.play([[p.barrier(), last_op], [p.barrier(), p.barrier()]])
    for builder in builders:
        name = f"{builder.process.name}-{started_s}"
        fields = {"name": name, "run": run, "started_wall_ns": started_s * p.SECOND}
        builder.process = replace(builder.process, **fields)
    write_sealed(folder, builders)


def test_a_folder_of_traces_offers_each_even_where_their_jobs_share_a_name(skip):
    staged.crossed_groups(skip.parent / "ring")
    (skip.parent / "notes").mkdir()
    assert folders.TraceFolder(skip.parent).names == ["ring", "skip"]
    assert folders.TraceFolder(skip).names == ["skip"]


def test_a_folder_for_each_node_is_one_trace_even_if_a_node_comes_later(skip, tmp_path):
    for file in list(skip.glob("*/r[23].*")):
        other = tmp_path / "second" / file.parent.name
        other.mkdir(parents=True, exist_ok=True)
        file.rename(other / file.name)
    traces, page = opened(skip.parent)
    assert page.address.trace == "skip"
    (tmp_path / "second").rename(skip.parent / "second")
    page = after_news(traces, page)
    assert (traces.folder.names, page.address.trace) == (["jobs"], "jobs")
    assert "Rank 2 skips" in text(page.tab)


def test_a_request_cannot_name_a_path(skip, tmp_path):
    staged.crossed_groups(tmp_path / "private")
    traces = TraceCache(skip.parent, Options())
    for name in ("../private", str(tmp_path / "private")):
        with pytest.raises(ColltraceError, match="no trace named"):
            traces.open(RunKey(name))


def test_a_trace_that_vanishes_keeps_its_last_analysis_and_says_so(skip):
    traces, page = opened(skip)
    shutil.rmtree(skip)
    later = after_news(traces, page)
    assert text(later.tab) == text(page.tab)
    assert "no longer up to date" in text(later.notices)
    assert "does not exist" in text(later.notices)


def test_a_missing_folder_is_waited_for_and_dumps_are_read_as_they_come(tmp_path):
    traces, page = opened(tmp_path / "dumps")
    assert "Waiting for a trace" in text(page.tab)
    hung_job().write(tmp_path / "dumps", ranks=[0, 1, 3])
    page = after_news(traces, page)
    assert "Rank 2 left no dump" in text(page.tab)
    hung_job().write(tmp_path / "dumps", ranks=[2])
    assert "Rank 2 never made a call" in text(after_news(traces, page).tab)


def test_traces_and_dumps_that_are_added_are_offered_and_the_page_stays(skip):
    traces, page = opened(skip.parent)
    staged.crossed_groups(skip.parent / "a ring")
    hung_job().write(skip.parent / "dumps")
    later = after_news(traces, page)
    assert traces.folder.names == ["a ring", "dumps", "skip"]
    assert text(later.tab) == text(page.tab)


@pytest.mark.parametrize(("run", "is_emptied"), [("job", False), ("other", True), ("job", True)])
def test_a_relaunch_is_offered_and_does_not_replace_the_verdict(tmp_path, run, is_emptied):
    launch(tmp_path / "trace", p.stuck(5), 0)
    traces, page = opened(tmp_path / "trace")
    if is_emptied:
        shutil.rmtree(tmp_path / "trace")
    launch(tmp_path / "trace", p.barrier(), 1000, run)
    page = after_news(traces, page)
    [offer] = having(having(page.notices, "newer"), "link")
    newest = draw_page(traces, Address.parse(offer.href))
    assert "No fault found" in text(draw_page(traces, newest.address).tab)
    assert not newest.notices
    assert "Rank 0 is stuck" in text(draw_page(traces, page.address).tab)
