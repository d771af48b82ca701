import shutil

import pytest

from colltrace.analyzers.options import Options
from colltrace.dashboard.traces import TraceCache, find_traces
from colltrace.errors import ColltraceError
from support import staged
from support.launch import wait_until


@pytest.fixture
def skip(tmp_path):
    staged.skipped_call(tmp_path / "jobs" / "skip")
    return tmp_path / "jobs" / "skip"


def test_a_folder_of_traces_offers_each_even_where_their_jobs_share_a_name(skip):
    staged.crossed_groups(skip.parent / "ring")
    (skip.parent / "notes").mkdir()
    assert list(find_traces(skip.parent)) == ["ring", "skip"]
    assert find_traces(skip) == {"skip": skip}


def test_a_folder_for_each_node_is_one_trace(skip):
    for file in list(skip.glob("*/r[23].*")):
        other = skip.parent / "second" / file.parent.name
        other.mkdir(parents=True, exist_ok=True)
        file.rename(other / file.name)
    assert find_traces(skip.parent) == {"jobs": skip.parent}


def test_a_request_cannot_name_a_path(skip, tmp_path):
    staged.crossed_groups(tmp_path / "private")
    traces = TraceCache(skip.parent, None, Options())
    for name in ("../private", str(tmp_path / "private")):
        with pytest.raises(ColltraceError, match="no trace named"):
            traces.open(name)


def test_a_trace_that_vanishes_keeps_its_last_analysis_and_says_so(skip):
    followed = TraceCache(skip, None, Options()).open()
    analysis, version = followed.analysis(), followed.version()
    shutil.rmtree(skip)
    wait_until(lambda: followed.refresh() or followed.version() != version)
    assert followed.analysis() is analysis
    assert "does not exist" in followed.error
