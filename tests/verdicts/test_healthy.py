"""Real jobs that look suspicious, and are right."""

import pytest

from support.cases import Case

pytestmark = pytest.mark.job

CASES = {
    "two_models_with_a_group_each": Case(
        4,
        """
        models = [DDP(nn.Linear(4, 4), process_group=dist.new_group()) for _ in range(2)]
        for step in range(4):
            order = -1 if rank % 2 and step > 1 else 1
            sum(model(x).sum() for model in models[::order]).backward()
        dist.barrier()
        """,
    ),
    "join": Case(
        3,
        """
        from torch.distributed.algorithms import Join
        model, optimizer = trained(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
        with Join([model]):
            for step in range(2 + 2 * rank):
                model(torch.randn(3, 4)).sum().backward()
                optimizer.step()
        dist.barrier()
        """,
    ),
    "ranks_take_turns": Case(
        2,
        """
        for turn in range(6):
            if turn % size == rank:
                dist.all_reduce(x)
                dist.broadcast(x, rank)
                dist.barrier()
            else:
                dist.all_reduce(torch.zeros(4))
                dist.broadcast(torch.empty(4), turn % size)
                dist.barrier()
        """,
    ),
    "a_dummy_call_for_a_batch_that_is_skipped": Case(
        2,
        """
        for step in range(8):
            if step == 2 + 3 * rank:
                dist.all_reduce(torch.zeros(4))
                continue
            dist.all_reduce(x)
        dist.barrier()
        """,
    ),
    "a_dummy_call_after_an_error": Case(
        2,
        """
        for step in range(8):
            try:
                1 / (step - 2 - rank)
                dist.all_reduce(x)
            except ZeroDivisionError:
                dist.all_reduce(torch.zeros(4))
        dist.barrier()
        """,
    ),
    "a_group_for_each_rank_alone": Case(
        2,
        """
        dist.all_reduce(x, group=dist.new_group([rank]))
        dist.barrier()
        """,
    ),
    "local_synchronization": Case(
        4,
        """
        pair = dist.new_group([rank % 2, rank % 2 + 2], use_local_synchronization=True)
        for _ in range(2 + rank % 2):
            dist.all_reduce(x, group=pair)
        dist.barrier()
        """,
    ),
    "uneven_splits_and_objects": Case(
        3,
        """
        sends = [rank + peer for peer in range(size)]
        dist.all_to_all_single(torch.empty(sum(sends)), torch.ones(sum(sends)), sends, sends)
        dist.gather_object("x" * 100 * rank, [None] * size if rank == 1 else None, dst=1)
        dist.scatter_object_list([None], ["x" * 99 * n for n in range(size)], src=2)
        dist.scatter(x, [x.clone()] * size if rank == 0 else None)
        dist.barrier()
        """,
    ),
    "any_source_and_tags_out_of_order": Case(
        3,
        """
        if rank:
            works = [dist.isend(torch.ones(tag + 1), 0, tag=tag) for tag in range(3)]
            for work in works:
                work.wait()
        else:
            for tag in (2, 2, 0, 1, 0, 1):
                dist.recv(torch.empty(tag + 1), tag=tag)
        dist.barrier()
        """,
    ),
    "futures_and_polling": Case(
        2,
        """
        dist.all_reduce(x, async_op=True).get_future().then(lambda done: done.value()).wait()
        work = dist.all_reduce(x, async_op=True)
        while not work.is_completed():
            pass
        dist.barrier()
        """,
    ),
    "all_ranks_probe_what_the_backend_can_do": Case(
        2,
        """
        try:
            dist.all_gather([x], x)
        except (RuntimeError, ValueError):
            dist.all_gather([x.clone(), x.clone()], x)
        dist.barrier()
        """,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name, verdict_of):
    verdict_of(name)
