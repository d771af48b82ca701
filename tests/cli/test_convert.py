import pandas as pd
import pytest
from click.testing import CliRunner

import colltrace
from colltrace.cli.convert import command
from colltrace.errors import ColltraceError
from support.dumps import hung_job


def convert(*paths):
    return CliRunner().invoke(command, list(map(str, paths)), catch_exceptions=False).output


def test_the_trace_gets_the_report_of_its_dumps(tmp_path):
    dumps, trace = hung_job().write(tmp_path / "dumps"), tmp_path / "trace"
    assert convert(dumps, trace) == f"Wrote 27 calls of 4 ranks to {trace}\n"
    assert colltrace.analyze(trace).to_dict() == colltrace.analyze(dumps).to_dict()
    calls = pd.read_parquet(trace / "calls")
    assert calls.groupby("rank")["seq"].max().tolist() == [6, 6, 5, 6]
    with pytest.raises(ColltraceError, match="already holds a trace"):
        convert(dumps, trace)


def test_the_trace_remembers_what_was_skipped(tmp_path):
    (hung_job().write(tmp_path / "dumps") / "trace_1").write_bytes(b"")
    assert "trace_1 was skipped" in convert(tmp_path / "dumps", tmp_path / "trace")
    unchecked = colltrace.analyze(tmp_path / "trace").unchecked
    assert any(line.startswith("trace_1 was skipped") for line in unchecked)


def test_a_path_without_dumps_is_refused(tmp_path):
    with pytest.raises(ColltraceError, match="holds no readable Flight Recorder dump"):
        convert(tmp_path, tmp_path / "trace")
    with pytest.raises(ColltraceError, match="does not exist"):
        convert(tmp_path / "nowhere", tmp_path / "trace")
    assert list(tmp_path.iterdir()) == []
