"""mpi4py jobs, most of them for 3 ranks. The argument names one."""

import os
import pickle
import signal
import sys
import threading
import time
from array import array

from mpi4py import MPI

import colltrace

comm = MPI.COMM_WORLD
rank = comm.rank


def total(value):
    values = array("d", [value])
    comm.Allreduce(MPI.IN_PLACE, values)  # @reduces
    return values[0]


def healthy():
    colltrace.step()
    assert total(rank) == 3  # @first
    assert total(1) == 3  # @second
    assert comm.allgather("x" * rank) == ["", "x", "xx"]
    assert comm.alltoall([[rank] * peer for peer in range(3)]) == [[r] * rank for r in range(3)]
    assert comm.scatter(["a", "bb", "ccc"] if rank == 0 else None) == "abc"[rank] * (rank + 1)
    assert comm.gather(rank) == (None if rank else [0, 1, 2])
    assert comm.sendrecv(rank, (rank + 1) % 3) == (rank - 1) % 3
    gathered = array("i", [0] * 6)
    comm.Iallgatherv(array("i", [rank] * (rank + 1)), [gathered, [1, 2, 3]]).Wait()
    assert list(gathered) == [0, 1, 1, 2, 2, 2]
    worker = threading.Thread(target=comm.Dup().Barrier, name="worker")
    worker.start()
    worker.join()
    try:
        comm.Barrier_init().Free()
    except NotImplementedError:
        assert MPI.Get_version() < (4, 0)


def raises():
    if rank == 1:
        raise ValueError("bad batch")  # @raises
    total(1)


def stuck():
    if rank == 1:
        time.sleep(600)  # @sleeps
    total(1)


def obeys_a_signal():
    """All are signalled, but Python runs no handler on the ranks that are inside a call."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    total(1)
    if rank == 1:
        signal.raise_signal(getattr(signal, sys.argv[2]))
    total(1)


def uneven_reductions():
    """The arguments: the method, the odd rank, and whether it "skips" a call or "adds" one."""
    reduce, is_odd = getattr(comm, sys.argv[2]), rank == int(sys.argv[3])
    for step in range(5):
        if step != 3 or not is_odd or sys.argv[4] != "skips":
            reduce(step)  # @skips
        if step == 3 and is_odd and sys.argv[4] == "adds":
            reduce(step)  # @adds
        total(1)


def cleans_up():
    try:
        total(1)
        if rank == 1:
            raise ValueError("bad shard")  # @cleans
        total(1)
    finally:
        comm.Barrier()


def calls_at_the_recursion_limit():
    """Makes a call from each of the deepest frames that Python allows, and then an ordinary one."""

    def descend():
        try:
            height = descend() + 1
        except RecursionError:
            return 0
        if height < 20:
            MPI.COMM_SELF.Barrier()
        return height

    print(descend())
    for _ in range(20):
        time.sleep(0)  # where Python would raise an exception that is pending
    MPI.COMM_SELF.Barrier()  # @shallow


def joins_and_reaps_everything():
    """The calls fill several segments under the smallest cap, which a helper process seals."""
    for _ in range(5000):
        MPI.COMM_SELF.Barrier()
    child = os.fork()
    if not child:
        os.closerange(3, 2048)
        time.sleep(1)
        os._exit(3)
    print(os.wait() == (child, 3 << 8))
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()
    print(pickle.loads(pickle.dumps(os._exit)).__name__)


globals()[sys.argv[1]]()
