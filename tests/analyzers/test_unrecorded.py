"""Jobs that also communicate through a library whose calls are not recorded."""

from dataclasses import replace

import pytest

import colltrace
from colltrace.format.records import End, Frame, Sample
from support import programs as p
from support.programs import KERNEL_HANGS, SECOND, Queued, all_reduce, only_alarm

CALLER = Frame("job.py", 50, "main", "y = layer(x)")
IN_DEEP_EP = Frame("/env/site-packages/deep_ep/buffer.py", 9, "dispatch", library=True), CALLER
IN_QUEUE = Frame("/usr/lib/python3.11/threading.py", 9, "wait", library=True), CALLER
IN_RENDEZVOUS = (
    Frame("/env/torch/distributed/_symmetric_memory/__init__.py", 9, "rendezvous", library=True),
    CALLER,
)
ASLEEP = (replace(CALLER, source="time.sleep(1000)"),)
AT_A_RESULT = (replace(CALLER, source="print(loss.item())"),)
HEALTHY = [[all_reduce(10)]] * 3
ONE_IS_AWAY = [[all_reduce(10)] * 2, [all_reduce(10), p.stuck(50)], [all_reduce(10)] * 2]


def report_of(builders, **facts):
    for builder in builders:
        builder.process = replace(builder.process, **facts)
        builder.note(builder.process)
    return colltrace.analyze(p.trace_of(builders))


def with_rank_1_at(stack, programs=ONE_IS_AWAY, **how):
    builders = p.play(programs, **how)
    builders[1].note(Sample(SECOND, "", builders[1].stack(stack)))
    return builders


def test_a_healthy_job_is_told_what_was_not_seen():
    report = report_of(p.play(HEALTHY), unrecorded=("DeepEP", "NVSHMEM", "pynccl"))
    assert report.findings == []
    assert report.unchecked == [
        "calls made through pynccl are not recorded; set COLLTRACE_NCCL_PLUGIN=1",
        "calls made through DeepEP or NVSHMEM are not recorded",
    ]


def test_the_plugin_sees_what_passes_through_nccl():
    facts = {"unrecorded": ("DeepEP", "JAX", "pynccl"), "versions": {"nccl_plugin": "v5"}}
    report = report_of(p.play(HEALTHY), **facts)
    assert report.unchecked == ["calls made through DeepEP are not recorded"]


@pytest.mark.parametrize(
    ("libraries", "versions", "noted"),
    [
        (("libnccl.so.2", "libnvshmem_host.so.3"), {"python": "3.11"}, []),
        (("libmpi.so.40", "libnccl.so.2", "libucc.so.1"), {}, []),
        (("libmpi.so.40", "libnccl.so.2"), {}, ["NCCL's C interface"]),
        (("libmpi.so.40", "libnvshmem_host.so.3"), {}, ["NVSHMEM"]),
    ],
)
def test_only_a_compiled_program_is_taken_to_use_what_it_loads(libraries, versions, noted):
    lines = report_of(p.play(HEALTHY), libraries=libraries, versions=versions).unchecked
    assert [line.partition("through ")[2].partition(" are ")[0] for line in lines] == noted


@pytest.mark.parametrize(
    ("stack", "unrecorded", "culprits"),
    [
        (IN_DEEP_EP, ("DeepEP",), ()),
        (AT_A_RESULT, ("pynccl",), ()),
        (IN_RENDEZVOUS, (), ()),
        (AT_A_RESULT, (), (1,)),
        (IN_QUEUE, ("DeepEP",), (1,)),
        (ASLEEP, ("DeepEP",), (1,)),
    ],
)
def test_a_rank_that_may_be_waiting_unseen_is_shown_and_not_blamed(stack, unrecorded, culprits):
    finding = only_alarm(report_of(with_rank_1_at(stack), unrecorded=unrecorded))
    assert (finding.kind, finding.culprits) == ("rank_stuck", culprits)
    assert p.sides_of(finding) == [[0, 2], [1]]
    assert ("no rank is blamed" in finding.hint) == (not culprits)


@pytest.mark.parametrize(("unrecorded", "culprits"), [(("DeepEP",), ()), ((), (1,))])
def test_a_device_that_may_be_waiting_unseen_costs_no_host(unrecorded, culprits):
    programs = [[all_reduce(10)], [KERNEL_HANGS, all_reduce(10)], [all_reduce(10)]]
    report = report_of(p.play(programs, queued=Queued()), unrecorded=unrecorded, host="n1")
    assert (only_alarm(report).kind, only_alarm(report).culprits) == ("device_stalled", culprits)
    assert report.action.exclude_hosts == (("n1",) if culprits else ())


@pytest.mark.parametrize(
    ("message", "stack", "culprits"),
    [
        ("DeepEP error: CPU recv timeout", IN_DEEP_EP, ()),
        ("CUDA error: unspecified launch failure", AT_A_RESULT, ()),
        ("expected a contiguous tensor", IN_DEEP_EP, (1,)),
        ("the download timed out", AT_A_RESULT, (1,)),
    ],
)
def test_a_rank_whose_unseen_wait_timed_out_is_not_blamed(message, stack, culprits):
    builders = p.play([ONE_IS_AWAY[0], [all_reduce(10), p.DIES], ONE_IS_AWAY[2]])
    builders[1].note(
        End(SECOND, "exception", "RuntimeError", message, stack=builders[1].stack(stack))
    )
    finding = only_alarm(report_of(builders, unrecorded=("DeepEP",)))
    assert (finding.kind, finding.culprits) == ("rank_failed", culprits)


def test_a_job_that_stands_still_is_not_said_to_be_outside_the_library():
    builders = with_rank_1_at(IN_DEEP_EP, [[all_reduce(10), p.stuck(50)]] * 3, ending=700)
    finding = only_alarm(report_of(builders, unrecorded=("DeepEP",)))
    assert finding.culprits == ()
    assert {side.ranks: side.what for side in finding.sides}[1,] == "inside DeepEP"
    assert "wait for each other in DeepEP" in finding.hint
