"""`errors.py NAME` commits one fault on rank 1, on the line marked @NAME. For 2 ranks."""

import sys

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

world = MPI.COMM_WORLD
other = 1 - world.rank


def too_large():
    sending = world.isend(bytes(9 if world.rank else 90_000), other)
    world.irecv(source=other).wait()  # @too_large
    sending.wait()


def unwrapped():
    MPI.DOUBLE.Create_contiguous(-1 if world.rank else 1)  # @unwrapped


def healthy():
    sends = [world.isend(bytes(size), other) for size in (5, 50_000, 7)]
    first, second = world.mprobe(), world.mprobe()
    world.recv()
    second.recv()
    first.irecv().wait()
    MPI.Request.waitall(sends)

    grid = np.zeros((2, 4))
    world.Isend(grid[0], other).Free()
    world.Recv(grid[1], other)
    world.Barrier()

    out_of_band = pkl5.Intracomm(world)
    sending = out_of_band.isend([grid, grid + 1], other)
    out_of_band.recv()
    sending.wait()


globals()[sys.argv[1]]()
world.Barrier()
