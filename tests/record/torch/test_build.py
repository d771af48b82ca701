"""Native builds that a job has made, and those that cannot be made or loaded."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import colltrace
from colltrace.cli.build_native import command
from colltrace.errors import ColltraceError
from colltrace.format.records import Process
from colltrace.record.torch.build import library_path
from support.launch import run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.mark.parametrize(
    ("compiler", "says"), [("no-such-compiler", "Install g\\+\\+"), ("false", "did not compile")]
)
def test_a_failed_build_says_why_and_leaves_nothing(tmp_path, compiler, says):
    env = {"CXX": compiler, "COLLTRACE_CACHE": str(tmp_path)}
    with pytest.raises(ColltraceError, match=says):
        CliRunner().invoke(command, env=env, catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_build_gives_a_warning_and_the_python_path(tmp_path, native_cache):
    for build in Path(native_cache).glob("*.so"):
        (tmp_path / build.name).write_text("not a library")
    env = {"COLLTRACE_CACHE": str(tmp_path)}
    result = run_job("record/mishaps.py", 1, tmp_path / "trace", args=["nothing"], env=env)
    assert (result.codes, result.output.count("does not load")) == ([0], 1)
    assert Recorded(result.trace).process.capture == "python"


def test_without_a_compiler_the_job_says_so_once_with_the_cure(tmp_path):
    env = {"COLLTRACE_CACHE": str(tmp_path / "cache"), "COLLTRACE_BUILD": "", "CXX": "no-compiler"}
    result = run_job("record/changing_sizes.py", 2, tmp_path / "trace", env=env)
    assert (result.codes, result.output.count("colltrace:")) == ([0, 0], 1)
    assert "colltrace build-native" in result.output
    assert "no C++ compiler" in Recorded(result.trace, 1).process.capture_reason
    assert not (tmp_path / "cache").exists()


def test_a_job_has_one_build_made_and_takes_it_up_as_it_runs(tmp_path, native_cache, monkeypatch):
    monkeypatch.setenv("COLLTRACE_CACHE", native_cache)
    built, cache, runs = library_path(), tmp_path / "cache", tmp_path / "runs"
    # It stands in for a minute of compiling, and notes how nice it is and which files it holds.
    compiler = write_script(
        tmp_path,
        f"""
        import os, shutil, sys
        held = [fd for fd in range(3, 4100) if os.path.exists(f"/proc/{{os.getppid()}}/fd/{{fd}}")]
        print(os.nice(0) > {os.nice(0)}, max(held) < 20, file=open({str(runs)!r}, "a"))
        shutil.copy({str(built)!r}, sys.argv[-1])
        """,
    )
    env = {"COLLTRACE_CACHE": str(cache), "COLLTRACE_BUILD": ""}
    env["CXX"] = shlex.join([sys.executable, str(compiler)])
    result = run_job("record/takeover.py", 2, tmp_path / "trace", env=env, timeout=280)
    assert (result.codes, result.output.split()) == ([0, 0], ["no", "child"] * 2)
    assert runs.read_text() == "True True\n"
    assert [file.name for file in cache.iterdir()] == [built.name]

    rank = Recorded(result.trace, 1)
    assert (rank.all(Process)[0].capture, rank.process.capture) == ("python", "native")
    assert [call.index for call in rank.calls] == list(range(len(rank.calls)))
    seqs = [call.seq for call in rank.calls if call.op not in ("init", "finalize")]
    assert seqs == list(range(len(seqs)))
    for label in ("early handle", "early functional"):
        assert rank.one(label).story == ["WAIT", "DONE OBSERVED"]
    assert {tuple(call.story) for call in rank.at("vote")} == {("DONE OBSERVED",)}
    assert {
        (call.owner, *call.story) for call in rank.at("backward") if call.op == "all_reduce"
    } == {("model", "DONE UPPER_BOUND")}
    assert not colltrace.analyze(result.trace).findings


def test_a_home_that_cannot_be_written_gives_way_to_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("COLLTRACE_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    folder = library_path().parent
    assert folder.parent == tmp_path
    folder.chmod(0o777)
    with pytest.raises(OSError, match="others can write"):
        library_path()
