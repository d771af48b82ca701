"""Whatever happens to the recorder, the job learns the same and ends the same."""

import stat

import pytest

from colltrace.format.records import Cut, End
from support.launch import run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.fixture(scope="module")
def survive():
    learned = run_job("record/mishaps.py", 1, None, args=["nothing"]).output
    assert learned.startswith("learned")

    def run(mishap, trace, env, warnings):
        env = env | {"COLLTRACE_MAX_MB": "1" if mishap != "threads" else "4"}
        result = run_job("record/mishaps.py", 1, trace, args=[mishap], env=env)
        assert (result.codes, result.output.count("colltrace:")) == ([0], warnings), result.output
        assert learned in result.output
        return result

    return run


@pytest.mark.parametrize(
    ("mishap", "reason"), [("full_disk", "File too large"), ("recorder_error", "TypeError")]
)
def test_a_failure_cuts_the_trace(survive, tmp_path, on_path, mishap, reason):
    [cut] = Recorded(survive(mishap, tmp_path / "trace", on_path, warnings=1).trace).all(Cut)
    assert reason in cut.reason


def test_a_deleted_folder(survive, tmp_path, on_path):
    assert not survive("deleted_folder", tmp_path / "trace", on_path, warnings=1).trace.exists()


def test_a_folder_that_cannot_be_made(survive, tmp_path):
    (tmp_path / "file").touch()
    assert "runs on" in survive("nothing", tmp_path / "file" / "trace", {}, warnings=1).output


def test_forked_workers_write_nothing_and_the_trace_is_private(survive, tmp_path, on_path):
    trace = survive("workers", tmp_path / "trace", on_path, warnings=0).trace
    recorded = Recorded(trace)
    assert len(recorded.all(End)) == len(list(trace.glob("processes/*"))) == 1
    assert [c.group.id for c in recorded.calls if c.op == "init"] == ["default", "default.2"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in trace.rglob("*")} == {0o600, 0o700}


def test_many_threads_with_ever_new_calls(survive, tmp_path, on_path):
    calls = Recorded(survive("threads", tmp_path / "trace", on_path, warnings=0).trace).calls
    assert [call.index for call in calls] == list(range(len(calls)))
    threaded = [call for call in calls if call.thread]
    assert len(threaded) == 6 * 300
    assert all(call.shapes == ((call.seq,),) for call in threaded)


def test_the_jobs_own_handlers_and_profiler(survive, tmp_path):
    output = survive("own_handlers", tmp_path / "trace", {}, warnings=0).output
    assert "handled" in output
    assert "most recent call first" in output


def test_python_subclasses_of_group_and_work(survive, tmp_path):
    assert Recorded(survive("subclasses", tmp_path / "trace", {}, warnings=0).trace).calls


def test_another_rank_or_a_second_run_is_another_process(tmp_path):
    source = """
        import os, torch.distributed as dist
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo")
        dist.barrier()
        dist.destroy_process_group()
        if rank == 1:
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            in_flight = dist.barrier(async_op=True)
    """
    env = {"COLLTRACE_RUN": "a/b", "COLLTRACE_SHARED": "1"}
    result = run_job(write_script(tmp_path, source), 2, tmp_path / "trace", env=env)
    assert result.codes == [0, 0]
    sizes = {path.name: path.stat().st_mode & 0o044 for path in result.trace.glob("calls/*")}
    assert sizes == {f"a_b-{name}.0.parquet": 0o044 for name in ("0-r0", "0-r1", "1-r0")}
    again = Recorded(result.trace, 0, attempt=1)
    assert (again.process.run, again.process.world_size) == ("a/b-1", 1)
    assert again.calls[-1].story == []
