"""Programs that run on the stand-in, and again on NCCL's own library."""

LAUNCHES, CHANNELS, CALLS = 2 | 4, 64, 512 | 1024  # as masks
TWO_CALLS = """
    comm = Communicator("all", size, rank)
    comm.all_reduce()
    comm.synchronize()
    comm.send(1) if rank == 0 else comm.recv(0)
    comm.synchronize()
    comm.destroy()
"""
REPLAYS = """
    comm = Communicator("all", size, rank, pynccl.new_stream())
    comm.all_gather()
    with comm.capture() as replay:
        comm.all_reduce()
    for _ in range(3):
        replay()
    comm.synchronize()
"""
EVERY_CALL = """
    # The places are not the ranks: rank 0 has place 1, and rank 2 has place 0.
    place = (rank + 1) % size
    comm = Communicator("all", size, place)
    comm.all_reduce(4, pynccl.INT32)
    comm.all_reduce(3, pynccl.UINT8)
    comm.reduce(root=0)
    comm.broadcast(root=2)
    comm.all_gather()
    comm.reduce_scatter()
    with group():
        comm.send((place + 1) % size, 2)
        comm.recv((place - 1) % size, 2)
    comm.all_reduce(0)
    Communicator(f"alone{rank}", 1, 0).all_reduce()
    comm.synchronize()
    comm.destroy()
"""
COLUMNS = ("op", "seq", "dtype", "nbytes", "out_nbytes", "root", "peer")


def every_call_of_rank_0(version):
    copied = None if version == "4" else "float32"  # NCCL tells only the bytes
    return [
        ("all_reduce", 0, "int32", 16, None, None, None),
        ("all_reduce", 1, "uint8", 3, None, None, None),
        ("reduce", 2, "float32", 32, None, 2, None),
        ("broadcast", 3, copied, 32, None, 1, None),
        ("all_gather", 4, copied, 32, 96, None, None),
        ("reduce_scatter", 5, "float32", 96, 32, None, None),
        ("send", 0, "float32", 8, None, None, 1),
        ("recv", 0, "float32", 8, None, None, 2),
    ]
