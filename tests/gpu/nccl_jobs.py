"""Starting a few lines of source as a job on NCCL: on GPUs, or on the stand-in for them."""

import os
import textwrap

import pytest

from support.launch import Job, write_script

TIMEOUT_S = 4
ON_STAND_IN = os.environ.get("GPU_TEST_DEVICES") == "stand-in"
_PRELUDE = f"""
import ctypes, os, queue, signal, sys, threading, time
from datetime import timedelta
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _set_pg_timeout
from torch.nn.parallel import DistributedDataParallel as DDP

stand_in = ctypes.CDLL(None) if {ON_STAND_IN} else None

def ones(*shape):
    return torch.ones(shape).cuda()

def compute(milliseconds):
    if not stand_in:
        return torch.cuda._sleep(int(milliseconds * 1.7e6))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    stand_in.fake_kernel(stream, ctypes.c_long(int(milliseconds * 1000)))

def have_kernel_wait(operator, buffer):
    if not stand_in:
        return
    arrivals = ctypes.c_void_p(buffer.buffer_ptrs[0])
    def kernel(tensor, *_):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        stand_in.fake_barrier(stream, arrivals, size)
        return torch.empty_like(tensor)
    torch.library.impl("symm_mem::" + operator, "CUDA", kernel)

def ready(*groups, timeout={TIMEOUT_S}):
    for group in (None, *groups):
        dist.barrier(group)
        _set_pg_timeout(timedelta(seconds=timeout), group)
    print("ready")

def stay():
    threading.Event().wait()

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(rank)
dist.init_process_group(os.environ["BACKEND"], device_id=torch.device("cuda", rank))
x = ones(1024)
"""


def start(folder, ranks, source, *, backend="nccl", env=None):
    """The running job. It records into `folder / "trace"`, and torch dumps into `"dumps"`."""
    if not ON_STAND_IN and ranks > int(os.environ["GPU_TEST_DEVICES"]):
        pytest.skip(f"needs {ranks} GPUs")
    if not ON_STAND_IN and "stand_in." in source:
        pytest.skip("needs the stand-in")
    for name in ("dumps", "network"):
        (folder / name).mkdir()
    variables = {
        "BACKEND": backend,
        "FAKE_NCCL_DIR": str(folder / "network"),
        "NCCL_SOCKET_IFNAME": "lo",
        "TORCH_FR_DUMP_TEMP_FILE": str(folder / "dumps" / "rank_"),
        "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1000",  # from a timeout to the abort
        "TORCH_DISABLE_ADDR2LINE": "1",
    }
    if ON_STAND_IN:
        variables["TRITON_LIBCUDA_PATH"] = os.path.dirname(os.environ["LD_PRELOAD"])
    end = "dist.destroy_process_group()\n"
    script = write_script(folder, _PRELUDE + textwrap.dedent(source) + end)
    return Job(script, ranks, folder / "trace", env=variables | (env or {}))


def run(folder, ranks, source, **options):
    """The result of a job that must end well, and without a word from the recorder."""
    with start(folder, ranks, source, **options) as job:
        result = job.wait()
    assert result.codes == [0] * ranks, result.output
    assert "colltrace:" not in result.output
    return result
