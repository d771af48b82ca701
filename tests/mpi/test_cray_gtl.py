"""The check for Cray's GPU transport layer, with stand-ins for Cray MPICH and for that library."""

import pytest

import colltrace
from colltrace.record.mpi import library_path
from support.mpi import MPICH, assert_healthy, build, run_mpi

pytestmark = pytest.mark.job

ENABLED = {"MPICH_GPU_SUPPORT_ENABLED": "1"}


def launch(trace, env, with_gtl):
    shared = ("-shared", "-fPIC", "-Wl,--no-as-needed", "-lmpi")
    cray = build(MPICH.compiler, "stand_ins.c", "-DCRAY_MPICH", *shared, name="libstand_in.so")
    gtl = build("cc", "stand_ins.c", "-DGTL", "-shared", "-fPIC", name="libmpi_gtl_cuda.so.0")
    own = {rank: {"LD_PRELOAD": f"{library_path()} {cray} {gtl}"} for rank in with_gtl}
    command = [build(MPICH.compiler, "hazards.c", "-pthread"), "none"]
    return run_mpi(MPICH, command, 3, trace, env=env, rank_env=own, preload=[cray])


@pytest.mark.parametrize("with_gtl", [(), (0, 2)])
def test_missing_library(tmp_path, with_gtl):
    assert launch(tmp_path, ENABLED, with_gtl).code != 0
    finding = colltrace.analyze(tmp_path).alarms[0]
    assert finding.kind == "config_mismatch"
    assert "no GTL library" in finding.summary
    # The launcher may end a rank before it reaches MPI_Init.
    assert set() < set(finding.culprits) <= {0, 1, 2} - set(with_gtl)


@pytest.mark.parametrize(("env", "with_gtl"), [(ENABLED, (0, 1, 2)), ({}, ())])
def test_library_is_there_or_not_needed(tmp_path, env, with_gtl):
    assert_healthy(launch(tmp_path, env, with_gtl), tmp_path)
