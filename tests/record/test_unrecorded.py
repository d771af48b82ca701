"""Which libraries a job is seen to use. Small modules and shared objects take their places."""

import shutil
import subprocess

import pytest

import colltrace
from support.launch import Job, run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job

USERS = """
    import ctypes, os, sys, types
    import torch.distributed as dist

    folder, rank = sys.argv[1], int(os.environ["RANK"])
    state = types.SimpleNamespace(client=None)
    sys.modules["jax._src.distributed"] = types.SimpleNamespace(global_state=state)
    nccl = ctypes.CDLL(folder + "/libnvshmem_host.so.3")
    nccl.ncclGetVersion()
    dist.init_process_group("gloo")
    if rank == 1:
        state.client = object()
        nccl.ncclCommInitRank()
        ctypes.CDLL(folder + "/nvshmem_bootstrap_uid.so.3")
    dist.barrier()
"""
SKIPPED_DISPATCH = """
    import sys
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    sys.path.append(sys.argv[1])
    import deep_ep

    if dist.get_rank() == 1:
        deep_ep.dispatch()  # waits for rank 0
    dist.all_reduce(torch.ones(4))
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_library_counts_once_it_is_used_and_not_when_it_is_only_loaded(tmp_path):
    source = write_script(tmp_path, "void ncclGetVersion() {} void ncclCommInitRank() {}", "lib.c")
    library = tmp_path / "libnvshmem_host.so.3"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True, timeout=60)
    shutil.copy(library, tmp_path / "nvshmem_bootstrap_uid.so.3")
    result = run_job(write_script(tmp_path, USERS), 2, tmp_path / "trace", args=[tmp_path])
    assert result.codes == [0, 0], result.output
    used = [Recorded(result.trace, rank).process.unrecorded for rank in (0, 1)]
    assert used == [(), ("JAX", "NCCL's C interface", "NVSHMEM")]


def test_a_rank_that_waits_in_such_a_library_is_not_blamed(tmp_path):
    def alarms():
        return colltrace.analyze(job.trace, stall_limit=2).alarms

    packages = tmp_path / "site-packages"
    packages.mkdir()
    waiting = "import threading\nprint('loaded')\ndef dispatch(): threading.Event().wait()"
    write_script(packages, waiting, "deep_ep.py")
    script = write_script(tmp_path, SKIPPED_DISPATCH)
    with Job(script, 2, tmp_path / "trace", args=[packages]) as job:
        job.wait_for_output("loaded")
        job.wait_until(lambda: any("waits for rank 0" in str(alarm.sides) for alarm in alarms()))
    report = colltrace.analyze(job.trace, stall_limit=1)
    assert [(alarm.kind, alarm.culprits) for alarm in report.alarms] == [("rank_stuck", ())]
    assert "calls made through DeepEP are not recorded" in report.unchecked
