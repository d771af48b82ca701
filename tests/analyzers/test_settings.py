import pytest

import colltrace
from support.launch import run_job, write_script
from support.programs import all_reduce, analyzed


def severities(name, **options):
    report = analyzed([[all_reduce(10)]] * 3, settings={1: {name: "1"}}, options=options)
    return [(finding.severity, finding.culprits) for finding in report.findings]


@pytest.mark.parametrize(
    "name",
    [
        "NCCL_PROTO",
        "NCCL_PXN_DISABLE",
        "NCCL_TUNER_PLUGIN",
        "NCCL_NET_PLUGIN",
        "NCCL_RUNTIME_CONNECT",
        "NCCL_CUMEM_ENABLE",
        "NCCL_CUMEM_HOST_ENABLE",
        "NCCL_MAX_NCHANNELS",
        "TORCH_DIST_USE_NCCL2",
        "TORCH_NCCL_RANKS_PER_ROOT",
        "MPIR_CVAR_NOLOCAL",
        "I_MPI_ADJUST_ALLREDUCE",
        "OMPI_MCA_coll_tuned_x",
    ],
)
def test_a_setting_that_must_agree_is_a_warning(name):
    assert severities(name) == [("warning", (1,))]


@pytest.mark.parametrize(
    "name", ["NCCL_DEBUG", "GLOO_SOCKET_IFNAME", "UCX_NET_DEVICES", "NCCL_IB_HCA"]
)
def test_a_setting_that_rightly_differs_is_no_finding(name):
    assert severities(name) == []


def test_an_unlisted_setting_is_a_note_until_the_user_lists_it():
    assert severities("NCCL_NEW_KNOB") == [("note", ())]
    assert severities("NCCL_NEW_KNOB", must_agree=["NCCL_NEW_*"]) == [("warning", (1,))]


@pytest.mark.parametrize(
    "settings",
    [
        {0: {"NCCL_ALGO": "Ring"}, 1: {"NCCL_ALGO": "ring"}},
        {1: {"NCCL_IB_DISABLE": "0"}},
        {0: {"TORCH_DISTRIBUTED_DEBUG": "INFO"}},
    ],
)
def test_two_ways_to_say_the_same_are_no_finding(settings):
    assert analyzed([[all_reduce(10)]] * 2, settings=settings).findings == []


def test_unlisted_settings_that_are_left_out_are_counted():
    report = analyzed([[all_reduce(10)]] * 2, settings={1: {f"NCCL_X{n}": "1" for n in range(9)}})
    assert len(report.findings) == 8
    assert report.unchecked[0].startswith("9 settings")


@pytest.mark.job
def test_a_real_jobs_settings_are_recorded_and_compared(tmp_path):
    own = {
        "NCCL_CUMEM_ENABLE": "0",
        "NCCL_NET_PLUGIN": "/opt/ofi/lib/libnccl-net.so",
        "NCCL_RUNTIME_CONNECT": "0",
        "NCCL_TUNER_PLUGIN": "libnccl-tuner.so",
        "TORCH_DIST_USE_NCCL2": "0",
    }
    source = """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        dist.destroy_process_group()
        """
    result = run_job(write_script(tmp_path, source), 3, tmp_path / "trace", rank_env={2: own})
    alarms = colltrace.analyze(result.trace).alarms
    assert {(alarm.culprits, alarm.sides[-1].what) for alarm in alarms} == {
        ((2,), f"{name}={value}") for name, value in own.items()
    }
