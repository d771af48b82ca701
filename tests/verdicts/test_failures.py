"""Real jobs in which a rank fails, leaves, is elsewhere, or misuses a request."""

import pytest

from support.cases import Case

pytestmark = pytest.mark.job

CASES = {
    "rank_0_holds_a_lock_for_ever": Case(
        3,
        """
        lock = threading.Lock()
        ready()
        for step in range(4):
            if rank == 0:
                lock.acquire()  # here
            dist.all_reduce(x)
        """,
        "rank_stuck",
        (0,),
        "lock.acquire()",
    ),
    "a_checkpoint_outlasts_the_timeout": Case(
        3,
        """
        ready()
        if rank == 1:
            time.sleep(5.5)  # here
        dist.all_reduce(x)
        """,
        "rank_stuck",
        (1,),
        "until the others had timed out",
    ),
    "the_others_wait_on_a_future": Case(
        3,
        """
        ready()
        if rank == 0:
            queue.Queue().get()  # here
        dist.all_reduce(x, async_op=True).get_future().wait()
        """,
        "rank_stuck",
        (0,),
    ),
    "stuck_in_backward_after_the_first_bucket": Case(
        3,
        """
        layers = nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)])
        model = DDP(layers, bucket_cap_mb=0.01)
        def hook(gradient):
            if (rank, step) == (1, 4):
                queue.Queue().get()  # here
        layers[0].weight.register_hook(hook)
        ready()
        for step in range(6):
            model(torch.ones(64)).sum().backward()
        """,
        "rank_stuck",
        (1,),
    ),
    "stuck_beside_a_listening_thread": Case(
        3,
        """
        control = dist.new_group()
        ready()
        if rank == 1:
            threading.Thread(target=dist.recv, args=(x.clone(), 0, control), daemon=True).start()
            queue.Queue().get()  # here
        dist.all_reduce(x)
        """,
        "rank_stuck",
        (1,),
    ),
    "a_download_loses_its_connection": Case(
        3,
        """
        ready()
        if rank == 1:
            raise ConnectionResetError(104, "Connection reset by peer")  # here
        dist.all_reduce(x)
        """,
        "rank_failed",
        (1,),
    ),
    "a_rank_holds_the_gil": Case(
        3,
        """
        import ctypes
        ready()
        if rank == 2:
            ctypes.PyDLL(None).sleep(1000)
        dist.all_reduce(x)  # here
        """,
        "rank_stuck",
        (2,),
        "stopped responding",
    ),
    "a_rank_raises_in_a_mesh": Case(
        4,
        """
        rows, columns = [group_of(0, 1), group_of(2, 3)], [group_of(0, 2), group_of(1, 3)]
        ready()
        for step in range(5):
            1 / (rank + 3 - step)  # here
            dist.all_reduce(x, group=rows[rank // 2])
            dist.all_reduce(x, group=columns[rank % 2])
        """,
        "rank_failed",
        (0,),
        "ZeroDivisionError",
    ),
    "a_rank_raises_and_cleans_up": Case(
        3,
        """
        ready()
        try:
            for step in range(5):
                assert (rank, step) != (1, 2), "bad batch"  # here
                dist.all_reduce(x)
        finally:
            dist.destroy_process_group()
        """,
        "rank_failed",
        (1,),
        "bad batch",
    ),
    "a_rank_raises_and_waits_in_finally": Case(
        3,
        """
        ready()
        try:
            for step in range(5):
                assert (rank, step) != (1, 2), "bad batch"  # here
                dist.all_reduce(x)
        finally:
            dist.barrier()
        """,
        "rank_failed",
        (1,),
        "AssertionError: bad batch",
    ),
    "a_rank_raises_in_a_block_that_always_ends_in_a_barrier": Case(
        3,
        """
        ready()
        for step in range(5):
            try:
                assert (rank, step) != (1, 2), "bad batch"  # here
                dist.all_reduce(x)
            finally:
                dist.barrier()
        """,
        "rank_failed",
        (1,),
        "AssertionError: bad batch",
    ),
    "a_rank_raises_and_waits_at_exit": Case(
        3,
        """
        import atexit
        ready()
        atexit.register(dist.barrier)
        for step in range(5):
            assert (rank, step) != (1, 2), "bad batch"  # here
            dist.all_reduce(x)
        """,
        "rank_failed",
        (1,),
        "AssertionError: bad batch",
    ),
    "a_stage_skips_a_send": Case(
        2,
        """
        pipe = group_of()
        ready()
        for step in range(6):
            if rank:
                dist.recv(x, 0, group=pipe)  # here
            elif step != 4:
                dist.send(x, 1, group=pipe)
            dist.all_reduce(x)
        """,
        "missing_call",
        (0,),
        "rank 0 skips a send",
    ),
    "a_rank_is_killed_in_a_mesh": Case(
        4,
        """
        rows, columns = [group_of(0, 1), group_of(2, 3)], [group_of(0, 2), group_of(1, 3)]
        ready()
        for step in range(5):
            if (rank, step) == (0, 3):
                os.kill(os.getpid(), signal.SIGKILL)
            dist.all_reduce(x, group=rows[rank // 2])  # here
            dist.all_reduce(x, group=columns[rank % 2])
        """,
        "rank_failed",
        (0,),
    ),
    "one_rank_gets_sigterm": Case(
        3,
        """
        ready()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        dist.all_reduce(x)  # here
        """,
        "rank_failed",
        (1,),
        "SIGTERM",
    ),
    "a_rank_exits_with_an_error": Case(
        3,
        """
        ready()
        if rank == 0:
            sys.exit(3)
        dist.all_reduce(x)  # here
        """,
        "rank_failed",
        (0,),
        "status 3",
    ),
    "one_killed_and_another_stuck": Case(
        4,
        """
        pairs = [group_of(0, 1), group_of(2, 3)]
        ready()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2:
            queue.Queue().get()
        dist.all_reduce(x, group=pairs[rank // 2])  # here
        """,
        "rank_failed",
        (1,),
        also=(("rank_stuck", (2,)),),
    ),
    "a_stuck_stage_holds_up_a_pipeline": Case(
        4,
        """
        ready()
        pipe = group_of()
        for step in range(4):
            if rank:
                dist.recv(x, rank - 1, group=pipe)
            if (rank, step) == (1, 2):
                queue.Queue().get()  # here
            if rank < size - 1:
                dist.send(x, rank + 1, group=pipe)
        """,
        "rank_stuck",
        (1,),
    ),
    "three_groups_in_a_cycle": Case(
        4,
        """
        pairs = [group_of(0, 1), group_of(1, 2), group_of(0, 2)]
        ready()
        if rank < 3:
            dist.all_reduce(x, group=pairs[rank])  # here
        dist.barrier()
        """,
        "deadlock",
        (0, 1, 2),
    ),
    "tags_that_differ": Case(
        2,
        """
        pipe = group_of()
        if rank:
            dist.recv(x, 0, group=pipe, tag=2)  # here
        else:
            dist.send(x, 1, group=pipe, tag=1)
        """,
        "deadlock",
        (0, 1),
        "with another tag",
    ),
    "a_message_of_another_dtype": Case(
        2,
        """
        works = dist.batch_isend_irecv([  # here
            dist.P2POp(dist.isend, x, 1 - rank),
            dist.P2POp(dist.irecv, x.int() if rank else x.clone(), 1 - rank),
        ])
        for work in works:
            work.wait()
        dist.barrier()
        """,
        "argument_mismatch",
        (),
        "rank 0 sends float32[4] to rank 1, which expects int32[4]",
    ),
    "a_stage_sends_one_message_too_few": Case(
        2,
        """
        pipe = group_of()
        for step in range(3 + rank):
            dist.recv(x, 0, group=pipe) if rank else dist.send(x, 1, group=pipe)  # here
        """,
        "missing_call",
        (0,),
    ),
    "a_handle_is_pending_at_the_end": Case(
        3,
        """
        work = dist.all_reduce(x, async_op=True)  # here
        if rank:
            work.wait()
        dist.barrier()
        """,
        "invalid_request",
        (0,),
        "never waits",
    ),
    "a_dropped_send": Case(
        2,
        """
        pipe = group_of()
        if rank:
            time.sleep(0.5)
            dist.recv(x, 0, group=pipe)
        else:
            dist.isend(x.clone(), 1, group=pipe)  # here
        dist.barrier(pipe)
        """,
        "invalid_request",
        (0,),
        "drops the handle",
    ),
    "a_call_on_a_destroyed_group": Case(
        3,
        """
        everyone = group_of()
        ready()
        if rank == 2:
            dist.destroy_process_group(everyone)
        dist.broadcast(x, 0, group=everyone)  # here
        dist.barrier()
        """,
        "invalid_request",
        (2,),
    ),
    "a_call_that_gloo_lets_through_on_a_destroyed_group": Case(
        2,
        """
        everyone = group_of()
        if rank == 0:
            dist.destroy_process_group(everyone)
        dist.all_reduce(x, group=everyone)  # here
        dist.barrier()
        """,
        "invalid_request",
        (0,),
        "destroyed",
    ),
    "an_argument_that_torch_refuses": Case(
        3,
        """
        ready()
        dist.all_gather([x.clone()] * (size - (rank == 1)), x)  # here
        """,
        "invalid_request",
        (1,),
    ),
    "a_call_by_a_non_member": Case(
        3,
        """
        pair = group_of(0, 1)
        dist.all_reduce(x, group=pair)  # here
        dist.barrier()
        """,
        "invalid_request",
        (2,),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name, verdict_of):
    verdict_of(name)
