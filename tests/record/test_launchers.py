"""The variable alone turns recording on, however the ranks are started."""

import subprocess
import sys

import pytest

from colltrace.format.records import End
from support.launch import job_environment, run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job

SPAWNING = """
    import multiprocessing, sys, torch.distributed as dist, torch.multiprocessing as mp

    def main(rank):
        dist.init_process_group("gloo", rank=rank, world_size=1)
        dist.barrier()
        raise ValueError("no batch")

    if __name__ == "__main__" and sys.argv[1] == "process":
        process = multiprocessing.get_context("fork").Process(target=main, args=(0,))
        process.start()
        process.join()
    elif __name__ == "__main__":
        mp.start_processes(main, start_method=sys.argv[1])
"""


@pytest.mark.parametrize("method", ["spawn", "fork", "process"])
def test_a_child_that_raises_leaves_its_exception_and_parquet(tmp_path, method):
    result = run_job(write_script(tmp_path, SPAWNING), 1, tmp_path / "trace", args=[method])
    recorded = Recorded(result.trace)
    [end] = recorded.all(End)
    assert (end.how, end.name, end.message) == ("exception", "ValueError", "no batch")
    assert recorded.stacks[end.stack][0].function == "main"
    assert [len(list(result.trace.glob(f"{part}/*"))) for part in ("processes", "calls")] == [1, 1]


def test_torchrun_and_its_restart_overwrite_nothing(tmp_path):
    source = """
        import os, torch.distributed as dist
        os.chdir("/")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.destroy_process_group()
        os._exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
    """
    env = job_environment("my trace é")
    command = [sys.executable, "-m", "torch.distributed.run", "--max-restarts=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={env['MASTER_PORT']}"]
    command.append(write_script(tmp_path, source))
    subprocess.run(command, env=env, cwd=tmp_path, check=True, timeout=200, capture_output=True)
    names = sorted(path.name for path in (tmp_path / "my trace é" / "processes").iterdir())
    job = f"127_0_0_1_{env['MASTER_PORT']}"
    assert names == [f"{job}-0-r0", f"{job}-restart1-0-r0"]


@pytest.mark.parametrize(
    ("folder", "modules"),
    [(None, []), ("trace", ["exit_hooks", "hook", "imports", "warning", "wrapping"])],
)
def test_a_process_without_torch_imports_next_to_nothing(tmp_path, folder, modules):
    code = "import sys; print(*sorted(name for name in sys.modules if name[:9] == 'colltrace'))"
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(command, env=job_environment(folder), cwd=tmp_path, text=True)
    packages = ["colltrace", "colltrace.record"] if folder else []
    assert output.split() == packages + [f"colltrace.record.{name}" for name in modules]
    assert not any(tmp_path.iterdir())


def test_a_torch_that_does_not_fit_gives_one_warning(tmp_path):
    source = "__version__ = (9, 0)\nclass distributed: is_available = lambda: True"
    write_script(tmp_path, source, "torch.py")
    path = write_script(tmp_path, "import torch; print('ran')")
    result = run_job(path, 1, tmp_path / "trace", fresh=True)
    assert (result.codes, result.output.count("colltrace:")) == ([0], 1)
    assert result.output.endswith("ran\n")
