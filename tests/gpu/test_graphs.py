"""Jobs that replay CUDA graphs, on both paths: healthy ones, and their twins with one fault."""

import pytest
from gpu.faults import Fault, check_fault
from gpu.nccl_jobs import run

import colltrace
from support.recorded import Recorded

pytestmark = [pytest.mark.job, pytest.mark.gpu]

# Each defines `step(batch)`, which replays a graph for a batch of 4 or of 8 rows.
MAKERS = {
    "cuda_graph": """
        def model(data):
            dist.all_reduce(data)  # captured
            dist.all_reduce(x, async_op=True).wait()

        graphs, batches = {}, {4: ones(4, 8), 8: ones(8, 8)}
        for batch, data in batches.items():
            model(data)
            graphs[batch] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[batch]):
                model(data)

        def step(batch):
            graphs[batch].replay()
    """,
    "graphed_callables": """
        class Summed(torch.autograd.Function):
            @staticmethod
            def forward(context, data):
                return data.clone()

            @staticmethod
            def backward(context, gradient):
                gradient = gradient.clone()
                dist.all_reduce(gradient)  # captured
                return gradient

        batches = {batch: ones(batch, 8).requires_grad_() for batch in (4, 8)}
        graphs = {
            batch: torch.cuda.make_graphed_callables(Summed.apply, (data,), num_warmup_iters=1)
            for batch, data in batches.items()
        }

        def step(batch):
            graphs[batch](batches[batch]).sum().backward()
    """,
    "reduce_overhead": """
        import torch.distributed._functional_collectives as funcol

        @torch.compile(mode="reduce-overhead", dynamic=False)
        def model(data):
            return funcol.all_reduce(data @ weights, "sum", dist.group.WORLD).wait()  # captured

        weights, graphs, batches = ones(8, 8), {}, {4: ones(4, 8), 8: ones(8, 8)}

        def step(batch):
            torch.compiler.cudagraph_mark_step_begin()
            model(batches[batch])

        for batch in (4, 4, 8, 8):
            step(batch)
    """,
}
LOOP = """
        ready(timeout=600)
        for number in range(6):
            is_odd_one = rank == 1 and number == 4
            if not (is_odd_one and {skips}):
                step(8 if is_odd_one and {differs} else 4)  # here
            x[0].item()
        graphs.clear()
"""


def source_of(maker, skips=False, differs=False):
    return MAKERS[maker].rstrip() + LOOP.format(skips=skips, differs=differs)


@pytest.mark.parametrize("maker", MAKERS)
def test_healthy_replays_are_recorded_and_seen_to_finish(tmp_path, on_path, maker):
    trace = run(tmp_path, 2, source_of(maker), env=on_path).trace
    assert [alarm for alarm in colltrace.analyze(trace).alarms if alarm.kind != "straggler"] == []
    rank1 = Recorded(trace, 1)
    in_loop = [call for call in rank1.at("captured") if "# here" in str(call.frames)]
    assert [(call.replayed, call.shapes) for call in in_loop] == [(True, ((4, 8),))] * 6
    last = [call for call in rank1.calls if call.queued][-1]
    assert (last.replayed, last.story) == (True, ["DONE ENQUEUED", "DONE UPPER_BOUND"])
    assert rank1.process.limits == ()


@pytest.mark.parametrize("maker", MAKERS)
def test_a_skipped_replay(tmp_path, on_path, maker):
    source = source_of(maker, skips=True) + "        dist.barrier()\n"
    fault = Fault(
        3, source, ("missing_call", "order_mismatch"), (1,), ends="killed", says="# captured"
    )
    check_fault(tmp_path, fault, env=on_path)


@pytest.mark.parametrize("maker", MAKERS)
def test_the_replay_of_another_graph(tmp_path, on_path, maker):
    source = source_of(maker, differs=True)
    fault = Fault(3, source, ("argument_mismatch",), (1,), ends="killed", says="another graph")
    check_fault(tmp_path, fault, env=on_path)


def test_a_rank_that_is_stuck_between_replays(tmp_path):
    source = source_of("cuda_graph", skips="queue.Queue().get()")
    check_fault(tmp_path, Fault(3, source, ("rank_stuck",), (1,), ends="killed"))
