"""The plugin is on only when asked for, keeps the user's own running, and never harms the job."""

import os

import pytest
from nccl.plugin_jobs import calls_of, other_plugin, run, start, told
from nccl.scenarios import CALLS, CHANNELS, LAUNCHES, TWO_CALLS

from colltrace.live.environment import recording_environment
from colltrace.record import nccl

BOTH_CALLS = [("all_reduce",), ("send",)]


@pytest.mark.job
def test_nothing_is_recorded_unless_that_is_asked_for(tmp_path):
    source = TWO_CALLS + "    assert 'NCCL_PROFILER_PLUGIN' not in os.environ"
    trace = run(tmp_path, 2, source, fresh=True, COLLTRACE_NCCL_PLUGIN="0").trace
    assert not list(trace.glob("*/*"))


@pytest.mark.job
@pytest.mark.parametrize(
    ("version", "mask", "mode"),
    [(5, CHANNELS, "1"), (5, CALLS, "device"), (4, LAUNCHES, "device"), (4, CHANNELS, "1")],
)
def test_the_users_plugin_is_told_what_it_would_be_told_alone(tmp_path, version, mask, mode):
    theirs = {"NCCL_PROFILER_PLUGIN": str(other_plugin(version)), "MASK": str(mask)}
    alone = run(tmp_path / "alone", 2, TWO_CALLS, **theirs, COLLTRACE_NCCL_PLUGIN="0")
    behind = run(tmp_path / "behind", 2, TWO_CALLS, **theirs, COLLTRACE_NCCL_PLUGIN=mode)
    assert len(told(alone)) > 6
    assert sorted(told(behind)) == sorted(told(alone))  # several threads tell it
    assert calls_of(behind.trace, 0, "op") == BOTH_CALLS


@pytest.mark.job
def test_a_plugin_that_declines_is_told_no_more(tmp_path):
    theirs = {"NCCL_PROFILER_PLUGIN": str(other_plugin(5)), "MASK": str(CALLS), "DECLINE": "1"}
    result = run(tmp_path, 2, TWO_CALLS, **theirs, fresh=True)
    assert told(result) == ["init of 0 of 2"]
    assert calls_of(result.trace, 0, "op") == BOTH_CALLS


@pytest.mark.job
def test_a_plugin_that_cannot_run_is_named(tmp_path):
    with start(tmp_path, 2, TWO_CALLS, NCCL_PROFILER_PLUGIN=str(other_plugin(3))) as job:
        result = job.wait()
    assert result.codes == [0, 0]
    assert result.outputs[0].count("libother.so does not run") == 1
    assert calls_of(result.trace, 0, "op") == BOTH_CALLS


@pytest.mark.job
def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path):
    (tmp_path / "trace").touch()
    theirs = {"NCCL_PROFILER_PLUGIN": str(other_plugin(5)), "MASK": str(CALLS)}
    with start(tmp_path, 2, TWO_CALLS, **theirs) as job:
        result = job.wait()
    assert result.codes == [0, 0]
    assert result.outputs[0].count("colltrace:") == 1
    assert "start of 512 under 256" in told(result)


@pytest.mark.job
@pytest.mark.parametrize("torch", [False, True], ids=["own journal", "torch's journal"])
def test_a_forked_child_leaves_the_journal_alone(tmp_path, torch):
    source = """
        comm = Communicator("all", size, rank)
        comm.all_reduce()
        comm.synchronize()
        if (child := os.fork()) == 0:
            library.fake_skip_transfers()
            comm.all_gather()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        comm.reduce(0)
        comm.synchronize()
    """
    trace = run(tmp_path, 2, source, torch=torch).trace
    assert calls_of(trace, 0, "op")[torch:] == [("all_reduce",), ("reduce",)]


@pytest.fixture
def environment(monkeypatch, tmp_path):
    clean = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "PATH": os.environ["PATH"]}
    monkeypatch.setattr(os, "environ", clean)
    return clean


def test_a_plugin_in_nccls_file_of_settings_is_the_users_too(environment, tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_DEBUG=WARN\nNCCL_PROFILER_PLUGIN=inspector\n")
    assert nccl.plugin_variables() == {
        "NCCL_PROFILER_PLUGIN": str(nccl.plugin_path()),
        "COLLTRACE_NCCL_FORWARD": "inspector",
    }


def test_a_child_process_keeps_what_its_parent_has_set(environment):
    environment["NCCL_PROFILER_PLUGIN"] = "inspector"
    environment |= nccl.plugin_variables()
    environment |= nccl.plugin_variables()
    assert environment["COLLTRACE_NCCL_FORWARD"] == "inspector"


def test_colltrace_run_sets_nccls_variable_only_when_asked(environment, tmp_path):
    assert "NCCL_PROFILER_PLUGIN" not in recording_environment(tmp_path)
    environment["COLLTRACE_NCCL_PLUGIN"] = "1"
    assert recording_environment(tmp_path)["NCCL_PROFILER_PLUGIN"] == str(nccl.plugin_path())


def test_the_command_prints_only_the_path(cli):
    assert cli("nccl-plugin").out == f"{nccl.plugin_path()}\n"
