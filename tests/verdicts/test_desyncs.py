"""Real jobs whose ranks make different calls."""

import pytest

from support.cases import Case

pytestmark = pytest.mark.job

CASES = {
    "even_and_odd_in_different_all_reduces": Case(
        4,
        """
        statistics = group_of()
        ready()
        for step in range(5):
            if step == 3 and rank % 2 == 0:
                dist.all_reduce(torch.ones(2), group=statistics)  # here
            dist.all_reduce(x)
        """,
        "deadlock",
        (0, 1, 2, 3),
        "even and odd ranks",
    ),
    "even_ranks_skip_one_of_128": Case(
        4,
        """
        ready()
        for step in range(3):
            count = 127 if step == 2 and rank % 2 == 0 else 128
            works = [dist.all_reduce(torch.ones(8), async_op=True) for _ in range(count)]  # here
            for work in works:
                work.wait()
            dist.barrier()
        """,
        "missing_call",
        (0, 2),
        "calls 259-386",
    ),
    "two_equal_models_in_opposite_order": Case(
        4,
        """
        encoder = DDP(nn.Linear(4, 4))
        decoder = DDP(nn.Linear(4, 4))
        ready()
        for step in range(5):
            models = [decoder, encoder] if step >= 3 and rank < 2 else [encoder, decoder]
            sum(model(x).sum() for model in models).backward()  # here
        """,
        "order_mismatch",
        (0, 1),
        "gradients of decoder and encoder in opposite order",
    ),
    "one_rank_recomputes_sharded_layers": Case(
        3,
        """
        from torch.distributed.fsdp import fully_shard
        from torch.utils.checkpoint import checkpoint
        layers = [fully_shard(nn.Linear(4, 4), reshard_after_forward=True) for _ in range(3)]
        ready()
        block, x = nn.Sequential(*layers), torch.ones(2, 4, requires_grad=True)
        y = checkpoint(block, x, use_reentrant=True) if rank == 2 else block(x)
        y.sum().backward()  # here
        """,
        "order_mismatch",
        (2,),
        "A sharded layer needs all ranks",
    ),
    "two_unequal_models_in_opposite_order": Case(
        3,
        """
        encoder = DDP(nn.Linear(4, 4))
        decoder = DDP(nn.Linear(4, 9))
        ready()
        for model in [decoder, encoder] if rank == 0 else [encoder, decoder]:
            model(x).sum().backward()  # here
        """,
        "order_mismatch",
        (0,),
        "a group of its own",
    ),
    "rank_0_skips_a_backward_pass": Case(
        2,
        """
        model, optimizer = trained(nn.Linear(4, 1))
        ready()
        for step in range(8):
            loss = model(x).sum()
            if rank != 0 or step != 3:
                loss.backward()  # here
                optimizer.step()
        dist.barrier()
        """,
        "missing_call",
        (0,),
        "it began at step 3",
    ),
    "uneven_inputs": Case(
        3,
        """
        model, optimizer = trained(nn.Linear(4, 1))
        ready()
        for step in range(4 if rank == 0 else 5):
            model(x).sum().backward()  # here
            optimizer.step()
        """,
        "missing_call",
        (0,),
        "Join",
    ),
    "uneven_accumulation": Case(
        3,
        """
        import contextlib
        model, optimizer = trained(nn.Linear(4, 1))
        ready()
        for batch in range(1, 13):
            sync = batch % (3 if rank == 2 else 2) == 0
            with contextlib.nullcontext() if sync else model.no_sync():
                model(x).sum().backward()  # here
            if sync:
                optimizer.step()
        dist.barrier()
        """,
        "missing_call",
        (2,),
        "made 3 forward passes where",
    ),
    "evaluation_on_rank_0_only": Case(
        2,
        """
        model, optimizer = trained(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
        ready()
        for epoch in range(3):
            for step in range(2):
                model(torch.randn(3, 4)).sum().backward()
                optimizer.step()
            if rank == 0 and epoch == 2:
                with torch.no_grad():
                    model(torch.randn(3, 4))  # here
            dist.barrier()
        """,
        "order_mismatch",
        (0,),
    ),
    "unused_parameter_in_the_last_step": Case(
        3,
        """
        class Heads(nn.Module):
            def __init__(self):
                super().__init__()
                self.main, self.extra = nn.Linear(4, 1), nn.Linear(4, 1)
            def forward(self, both):
                return self.main(x) + self.extra(x) if both else self.main(x)
        model, optimizer = trained(Heads())
        ready()
        for step in range(4):
            model(rank != 0 or step < 3).sum().backward()  # here
            optimizer.step()
        dist.barrier()
        """,
        "missing_call",
        (0,),
        "left a parameter unused",
    ),
    "skipped_fsdp_layer": Case(
        3,
        """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        class Layers(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(3))
            def forward(self, hidden, skip):
                for number, layer in enumerate(self.layers):
                    hidden = hidden if number == skip else layer(hidden)  # here
                return hidden
        model, mesh = Layers(), init_device_mesh("cpu", (size,))
        for module in (*model.layers, model):
            fully_shard(module, mesh=mesh)
        for step in range(4):
            model(torch.ones(6), 1 if (rank, step) == (1, 2) else None).sum().backward()
            ready()
        """,
        "missing_call",
        (1,),
        "layers.1",
    ),
    "two_threads_on_one_group": Case(
        3,
        """
        def report():
            dist.all_reduce(torch.ones(4))  # here
        ready()
        for step in range(4):
            logger = threading.Thread(target=report, name="logger")
            if (rank, step) == (1, 2):
                logger.start()
                logger.join()
            dist.all_reduce(x)
            if (rank, step) != (1, 2):
                logger.start()
                logger.join()
        """,
        "order_mismatch",
        (1,),
        "Two threads use this group",
    ),
    "swap_written_out_in_two_branches": Case(
        3,
        """
        loss, tokens = torch.ones(1), torch.ones(1)
        if rank == 0:
            dist.all_reduce(tokens)  # here
            dist.all_reduce(loss)
        else:
            dist.all_reduce(loss)
            dist.all_reduce(tokens)
        dist.barrier()
        """,
        "order_mismatch",
        (0,),
        "wrong results",
    ),
    "swap_through_one_helper": Case(
        3,
        """
        def total(value):
            dist.all_reduce(torch.tensor([value]))
        def sum_loss():
            total(1.0)  # here
        def sum_tokens():
            total(2.0)
        for step in range(3):
            for function in (sum_tokens, sum_loss) if rank == 1 else (sum_loss, sum_tokens):
                function()
        dist.barrier()
        """,
        "order_mismatch",
        (1,),
    ),
    "skipped_gradient_among_unequal_ones": Case(
        3,
        """
        ready()
        for step in range(3):
            for width in (4, 8, 16):
                if (rank, step, width) != (0, 2, 8):
                    dist.all_reduce(torch.ones(width))  # here
        """,
        "order_mismatch",
        (0,),
        "skips or postpones",
    ),
    "rank_0_alone_saves_through_a_helper_with_a_barrier": Case(
        3,
        """
        def save():
            dist.barrier()  # here
        def publish():
            dist.barrier()
        ready()
        dist.all_reduce(x)
        if rank == 0:
            save()
        publish()
        dist.barrier()
        """,
        "missing_call",
        (0,),
        "rank 0 is in `save`, ranks 1,2 in `publish`",
    ),
    "one_of_two_ranks_evaluates_once_more_at_the_end": Case(
        2,
        """
        def evaluate():
            dist.all_gather([torch.zeros(4), torch.zeros(4)], x)
        ready()
        for step in range(4):
            dist.all_reduce(x)
            evaluate()
        if rank == 0:
            evaluate()  # here
        """,
        "missing_call",
        (0,),
        "under `rank == 0`",
    ),
    "one_of_two_ranks_logs_in_every_step_with_a_call_that_fits": Case(
        2,
        """
        def mean(value):
            dist.all_reduce(value)
        logger = print if rank == 1 else None
        ready()
        for step in range(6):
            mean(x)
            if logger:
                mean(torch.ones(4))  # here
        dist.barrier()
        """,
        "missing_call",
        (1,),
        "under `logger`",
    ),
    "one_of_two_ranks_logs_in_the_first_step": Case(
        2,
        """
        def log(value):
            if dist.get_rank() != 0:
                return
            dist.all_reduce(torch.tensor([value]))  # here
        ready()
        log(1.0)
        dist.barrier()
        """,
        "order_mismatch",
        (0,),
        "keep only the printing",
    ),
    "an_added_log_call_has_the_size_of_one_that_is_due": Case(
        3,
        """
        ready()
        for step in range(4):
            if (rank, step) == (2, 3):
                dist.all_reduce(torch.ones(1))  # here
            dist.broadcast(x, 0)
            dist.all_reduce(torch.ones(1))
        """,
        "order_mismatch",
        (2,),
        "rank 2 calls all_reduce where ranks 0,1 call broadcast",
    ),
    "a_scaler_skips_the_step_of_a_sharded_optimizer": Case(
        2,
        """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        model = nn.Linear(4, 1)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.01)
        scaler = torch.amp.GradScaler("cpu")
        ready()
        for step in range(6):
            batch = x * (1e30 if (rank, step) == (0, 3) else 1)
            optimizer.zero_grad()
            scaler.scale(model(batch).square().mean()).backward()
            scaler.step(optimizer)  # here
            scaler.update()
        dist.barrier()
        """,
        "order_mismatch",
        (0,),
        "left out optimizer.step(), which makes this call. GradScaler",
    ),
    "an_empty_batch_leaves_out_a_norm": Case(
        2,
        """
        class Head(nn.Linear):
            def forward(self, boxes):
                if len(boxes):
                    dist.barrier()  # here
                return super().forward(x)
        model, optimizer = trained(Head(4, 1))
        ready()
        for step in range(5):
            model(torch.ones(0 if (rank, step) == (1, 3) else 2)).sum().backward()
            optimizer.step()
        """,
        "order_mismatch",
        (1,),
        "under `len(boxes)`",
    ),
    "ranks_take_turns_in_the_arms_of_a_match_and_of_nested_ifs": Case(
        2,
        """
        for step in range(6):
            match (step + rank) % 2:
                case 0:
                    dist.all_reduce(x)
                case _:
                    dist.all_reduce(torch.zeros(4))
        for step in range(6):
            if (step + rank) % 2:
                if size > 1:
                    dist.all_reduce(torch.ones(3))
            else:
                dist.all_reduce(torch.zeros(3))
        dist.barrier()
        """,
    ),
    "wrong_root_in_a_subgroup": Case(
        4,
        """
        trio = group_of(1, 2, 3)
        ready()
        if rank:
            dist.broadcast(x, 2 if rank == 3 else 1, group=trio)  # here
        dist.barrier()
        """,
        "argument_mismatch",
        (3,),
        "root",
    ),
    "wrong_dtype_on_rank_0": Case(
        5,
        """
        ready()
        dist.all_reduce(x.int() if rank == 0 else x)  # here
        dist.barrier()
        """,
        "argument_mismatch",
        (0,),
        "dtype",
    ),
    "new_group_on_members_only": Case(
        3,
        """
        ready()
        if rank:
            pair = group_of(1, 2)  # here
        everyone = group_of()
        dist.all_reduce(x, group=everyone)
        """,
        "group_mismatch",
        (0,),
    ),
    "a_member_never_calls_new_group": Case(
        3,
        """
        ready()
        if rank != 1:
            everyone = group_of()  # here
        dist.barrier()
        """,
        "group_mismatch",
        (1,),
    ),
    "a_silent_fault_and_then_a_stuck_rank": Case(
        4,
        """
        ready()
        dist.all_reduce(x, dist.ReduceOp.MAX if rank == 3 else dist.ReduceOp.SUM)  # here
        if rank == 0:
            queue.Queue().get()
        dist.barrier()
        """,
        "argument_mismatch",
        (3,),
        also=(("rank_stuck", (0,)),),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name, verdict_of):
    verdict_of(name)
