import pytest

from colltrace.record import config
from colltrace.record.environment import settings
from colltrace.record.identity import job_id


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NCCL_ALGO", "Ring"),
        ("NCCL_IB_PKEY", "0x8001"),
        ("NCCL_IB_HCA", "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"),
        ("NCCL_TOPO_FILE", "/opt/cluster/topology/ndv5-topo.xml"),
        ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),
        ("MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", "reduce_scatter_allgather"),
    ],
)
def test_a_setting_is_kept(name, value):
    assert settings({name: value}) == {name: value}


def test_a_variable_of_no_communication_library_is_left_out():
    assert settings({"HOME": "/home/someone", "HF_TOKEN": "abc"}) == {}


ADDRESS = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
REQUEUED = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}
RESTARTED = {"TORCHELASTIC_RUN_ID": "x", "TORCHELASTIC_RESTART_COUNT": "2"}


@pytest.mark.parametrize(
    ("rendezvous", "environ", "job"),
    [
        ("", ADDRESS | {"COLLTRACE_RUN": "mine", "SLURM_JOB_ID": "7"}, "mine"),
        ("", ADDRESS | {"TORCHELASTIC_RUN_ID": "none"}, "n1:29500"),
        ("", ADDRESS | {"TORCHELASTIC_RUN_ID": "none", "SLURM_JOB_ID": "7"}, "7"),
        ("", ADDRESS | {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "2"}, "7.2"),
        ("", ADDRESS | REQUEUED | {"SLURM_STEP_ID": "2"}, "7.2-requeue1"),
        ("", REQUEUED | {"TORCHELASTIC_RUN_ID": "x"}, "x-requeue1"),
        ("", REQUEUED | {"COLLTRACE_RUN": "mine"}, "mine-requeue1"),
        ("", REQUEUED | RESTARTED, "x-requeue1-restart2"),
        ("", RESTARTED, "x-restart2"),
        ("", RESTARTED | {"GROUP_WORLD_SIZE": "4"}, "x"),
        ("tcp://user:word@n2:80?rank=3", ADDRESS, "n2:80"),
        ("", {}, "job"),
    ],
)
def test_job_id(rendezvous, environ, job):
    assert job_id(rendezvous, environ) == job


@pytest.mark.parametrize("value", ["lots", "-1", "nan", "inf"])
def test_a_bad_cap_gives_a_warning_and_the_default(monkeypatch, value):
    warnings = []
    monkeypatch.setattr(config, "warn_once", warnings.append)
    monkeypatch.setenv("COLLTRACE_DIR", "trace")
    monkeypatch.setenv("COLLTRACE_MAX_MB", value)
    assert config.read_config().cap_bytes == 256 << 20
    assert "COLLTRACE_MAX_MB" in warnings[0]
