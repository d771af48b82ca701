"""The plugin in NCCL's own library, which runs here on a GPU that does nothing.

The library is torch's, or each of those that $GPU_TEST_NCCL lists with colons between them.
"""

import ctypes
import os
import platform
import subprocess
import sysconfig

import pytest
from nccl.plugin_jobs import PROGRAMS, calls_of, faults, other_plugin, run, shown_lines, told
from nccl.scenarios import (
    CALLS,
    CHANNELS,
    COLUMNS,
    EVERY_CALL,
    LAUNCHES,
    REPLAYS,
    TWO_CALLS,
    every_call_of_rank_0,
)

import colltrace
from support.launch import DEADLINE_S
from support.mpi import build

pytestmark = [
    pytest.mark.job,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="idle_gpu.c is for x86-64"),
]

_TORCHS = sysconfig.get_path("purelib") + "/nvidia/nccl/lib/libnccl.so.2"
_FIRST_RELEASES = {"7": 23100, "6": 22900, "5": 22800, "4": 22700}  # by interface
_PLAIN = {"LD_PRELOAD": "", "fresh": True}
_SHARED_MEMORY_ONLY = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET_PLUGIN": "none",
    **dict.fromkeys(["NCCL_IB_DISABLE", "NCCL_P2P_DISABLE"], "1"),
    **{f"NCCL_{name}_ENABLE": "0" for name in ("RAS", "CUMEM", "CUMEM_HOST", "NVLS", "MNNVL")},
}


@pytest.fixture(scope="module", params=os.environ.get("GPU_TEST_NCCL", _TORCHS).split(":"))
def real(request, tmp_path_factory):
    """The options of a job on one library."""
    symbols = tmp_path_factory.mktemp("nccl") / "symbols"
    symbols.write_bytes(subprocess.check_output(["nm", request.param], timeout=DEADLINE_S))
    flags = ("-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1")
    gpu = build("cc", PROGRAMS / "idle_gpu.c", *flags, name="libidle_gpu.so")
    paths = {"NCCL_LIBRARY": request.param, "NCCL_SYMBOLS": str(symbols), "IDLE_GPU": str(gpu)}
    return _PLAIN | _SHARED_MEMORY_ONLY | paths


@pytest.fixture(scope="module")
def version(real):
    """The newest interface that the library has."""
    release = ctypes.c_int()
    ctypes.CDLL(real["NCCL_LIBRARY"]).ncclGetVersion(ctypes.byref(release))
    return next(name for name, first in _FIRST_RELEASES.items() if release.value >= first)


@pytest.mark.parametrize("mode", ["1", "device"])
def test_each_call_is_recorded_as_on_the_stand_in(tmp_path, real, version, mode):
    trace = run(tmp_path, 3, EVERY_CALL, **real, COLLTRACE_NCCL_PLUGIN=mode).trace
    assert sorted(calls_of(trace, 0, *COLUMNS)) == sorted(every_call_of_rank_0(version))
    assert colltrace.load(trace).processes[0].versions["nccl_plugin"] == f"v{version}"
    assert not faults(colltrace.analyze(trace))


def test_a_mismatch_is_found_with_its_rank_and_line(tmp_path, real):
    source = """
        comm = Communicator("all", size, rank)
        for step in range(4):
            comm.all_reduce(16 if (rank, step) == (1, 3) else 8)
    """
    (finding,) = faults(colltrace.analyze(run(tmp_path, 3, source, **real).trace))
    assert (finding.kind, list(finding.culprits)) == ("argument_mismatch", [1])
    assert "comm.all_reduce(16 if (rank, step) == (1, 3) else 8)" in shown_lines(finding)


def test_each_replay_is_a_call_that_the_device_finishes(tmp_path, real):
    source = REPLAYS + "    pynccl.cuda.destroy_graph()\n    comm.destroy()"
    trace = run(tmp_path, 2, source, **real, COLLTRACE_NCCL_PLUGIN="device").trace
    assert calls_of(trace, 1, "op") == [("all_gather",), *[("all_reduce",)] * 3]
    assert (colltrace.load(trace).log(1).done_ns > 0).all()


@pytest.mark.parametrize("merges", ["0", "1"])
def test_no_completion_is_believed_after_a_merged_broadcast(tmp_path, real, version, merges):
    source = """
        comm = Communicator("all", size, rank)
        comm.broadcast(root=0)
        comm.all_reduce()
        comm.destroy()
    """
    options = {"COLLTRACE_NCCL_PLUGIN": "device", "NCCL_ALLGATHERV_ENABLE": merges}
    trace = run(tmp_path, 2, source, **real, **options).trace
    is_merged = merges == "1" and version >= "6"
    assert list(colltrace.load(trace).log(1).done_ns > 0) == [not is_merged] * 2
    assert any("ALLGATHERV" in line for line in colltrace.analyze(trace).unchecked) == is_merged


@pytest.mark.parametrize(("interface", "mask"), [(4, LAUNCHES), (5, CALLS), (5, CHANNELS)])
def test_a_plugin_is_told_the_same_behind_ours(tmp_path, real, version, interface, mask):
    theirs = {"NCCL_PROFILER_PLUGIN": str(other_plugin(min(interface, int(version))))}
    theirs["MASK"] = str(mask)
    alone = run(tmp_path / "alone", 2, TWO_CALLS, **real, **theirs, COLLTRACE_NCCL_PLUGIN="0")
    behind = run(tmp_path / "behind", 2, TWO_CALLS, **real, **theirs)
    assert sorted(told(behind)) == sorted(told(alone)) != []


def test_the_stand_in_reports_in_the_same_order(tmp_path, real, version):
    theirs = {"NCCL_PROFILER_PLUGIN": str(other_plugin(min(5, int(version))))}
    theirs |= {"MASK": str(CALLS | LAUNCHES), "COLLTRACE_NCCL_PLUGIN": "0"}
    by_nccl = told(run(tmp_path / "real", 2, TWO_CALLS, **real, **theirs))
    by_stand_in = told(run(tmp_path / "stand-in", 2, TWO_CALLS, **_PLAIN, **theirs))
    assert by_stand_in == by_nccl
    assert len(by_nccl) >= 10
