"""Whole jobs that slow down on NCCL, with default settings."""

import pytest
from gpu.nccl_jobs import run

import colltrace

pytestmark = [pytest.mark.job, pytest.mark.gpu]

SOURCE = """
    import colltrace

    def load(step):
        time.sleep(0.6 * (step >= 10 and {slow!r} == "host"))
        return ones(2, 4)

    model = DDP(torch.nn.Linear(4, 4).cuda(), init_sync=False)
    for step in range(20):
        inputs = load(step)
        compute(600 if step >= 10 and {slow!r} == "device" else 100)
        model(inputs).sum().backward()
        colltrace.step()
    torch.cuda.synchronize()
"""


def recorded(folder, slow=None):
    return colltrace.load(run(folder, 2, SOURCE.format(slow=slow)).trace)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("good"))


def test_healthy_twins_get_no_note_and_do_not_differ(good, tmp_path):
    report = colltrace.analyze(good)
    assert (report.findings, report.step_time.basis) == ([], "device")
    assert 100e6 <= report.step_time.mean_ns < 250e6
    diff = colltrace.diff(good, recorded(tmp_path), min_delay=0.05)
    assert (diff.status, diff.differences) == ("same", [])


@pytest.mark.parametrize("part", ["device", "host"])
def test_a_slowdown_gets_its_step_and_its_slow_part(good, tmp_path, part):
    bad = recorded(tmp_path, part)
    [note] = colltrace.analyze(bad).findings
    assert (note.kind, note.step, note.extra["slow_part"]) == ("slowdown", 10, part)
    assert (note.sides[0].stack[0].function == "load") == (part == "host")
    largest = colltrace.diff(good, bad).differences[0]
    assert (largest.kind, largest.extra["slow_part"]) == ("work", part)
