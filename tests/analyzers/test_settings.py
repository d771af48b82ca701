import pytest

from support.programs import all_reduce, analyzed


def severities(name, **options):
    report = analyzed([[all_reduce(10)]] * 3, settings={1: {name: "1"}}, options=options)
    return [(finding.severity, finding.culprits) for finding in report.findings]


@pytest.mark.parametrize(
    "name",
    [
        "NCCL_PROTO",
        "NCCL_PXN_DISABLE",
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
