"""The checks of values on NCCL, where the answers come later than the calls."""

from pathlib import Path

import pytest
from gpu.nccl_jobs import ON_STAND_IN, run

import colltrace
from colltrace.format.journal import Kind

pytestmark = [pytest.mark.job, pytest.mark.gpu]

TRAINING = f"""
if stand_in:
    sys.path.append({str(Path(__file__).parent)!r})
    import host_kernels

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.scale = (torch.nn.Parameter(torch.ones(8)) for _ in range(2))

    def forward(self, batch):
        return (batch * self.gain * self.scale).sum()

model = DDP(Net().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
good, bad = (torch.full([8], value).cuda() for value in (1.0 + rank, float("nan")))

def train(steps, fault=""):
    for step in range(steps):
        now = fault if (rank, step) == (2, 3) else ""
        optimizer.zero_grad()
        model(bad if now == "sample" else good).backward()  # gradients
        optimizer.param_groups[0]["lr"] /= 10 if now == "rate" else 1
        optimizer.step()
        dist.all_reduce(total := good.clone(), async_op=True).wait()  # sum
        dist.all_reduce(torch.full([1], float("inf"), device="cuda"), dist.ReduceOp.MIN)
"""
FAULTS = {
    "sample": ("not_finite", 3, ["scale", "gain"]),
    "rate": ("replica_drift", 4, ["gain", "scale"]),
}


def checked(folder, on_path, ranks, source):
    source = f"{TRAINING}{source}\ntorch.cuda.synchronize()\n"
    trace = colltrace.load(
        run(folder, ranks, source, env=on_path | {"COLLTRACE_VALUES": "1"}).trace
    )
    return trace, colltrace.analyze(trace, ignore=["straggler", "slowdown"])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_rank_step_and_place(tmp_path, on_path, fault):
    [finding] = checked(tmp_path, on_path, 3, f"train(6, {fault!r})")[1].findings
    kind, step, parameters = FAULTS[fault]
    assert (finding.kind, finding.severity, finding.culprits) == (kind, "error", (2,))
    assert (finding.step, sorted(finding.extra["parameters"])) == (step, sorted(parameters))
    assert any(frame.source.endswith("# gradients") for frame in finding.sides[0].stack)


def test_a_result_that_differs_is_found(tmp_path, on_path):
    source = """
work = dist.all_reduce(x, async_op=True)
dist.barrier()
torch.cuda.synchronize()
if rank == 2:
    x.data.fill_(7)
work.wait()"""
    [finding] = checked(tmp_path, on_path, 3, source)[1].findings
    assert (finding.kind, finding.culprits) == ("result_mismatch", (2,))


def test_a_healthy_job_gets_nothing_and_its_host_never_waits(tmp_path, on_path):
    """All of the later steps are queued behind a kernel that ends only after them."""
    source = """
train(12)  # DDP itself waits in its first ten, to time them
gate, queued = threading.Event(), torch.cuda.Event()
host_kernels.launch(lambda: gate.wait(60))
queued.record()
train(3)
assert not queued.query()
gate.set()"""
    if not ON_STAND_IN:
        pytest.skip("needs the stand-in")
    trace, report = checked(tmp_path, on_path, 2, source)
    assert (report.findings, report.unchecked) == ([], [])
    log = trace.log(0)
    assert set(log.calls.step[log.events_of(Kind.DIGEST).call]) >= set(range(15))


def test_a_graph_is_captured_unchanged_and_its_replays_are_not_checked(tmp_path, on_path):
    source = """
train(2)
graph, data = torch.cuda.CUDAGraph(), ones(8)
with torch.cuda.graph(graph):
    dist.all_reduce(data)
    optimizer.step()
    time.sleep(0.5)  # the recorder's thread looks for answers meanwhile
for _ in range(2):
    graph.replay()
assert data.tolist() == [4] * 8
train(2)"""
    report = checked(tmp_path, on_path, 2, source)[1]
    assert report.findings == []
    assert "values in the replays of CUDA graphs" in report.unchecked
