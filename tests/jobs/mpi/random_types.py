"""Posts pairs of receives with random datatypes. Prints those that would fill a byte twice."""

import random

import numpy as np
from mpi4py import MPI

PAIRS, SIZE = 400, 1 << 16
chance = random.Random(1)
memory = np.zeros(SIZE, np.uint8)


def numbers(count, low, high):
    return [chance.randint(low, high) for _ in range(count)]


def random_type(depth):
    if not depth:
        return chance.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE_INT])
    part, (count, length) = random_type(depth - 1), numbers(2, 1, 3)
    lengths, order = numbers(count, 1, 2), chance.choice([MPI.ORDER_C, MPI.ORDER_FORTRAN])
    steps, places = numbers(count, -6, 6), numbers(count, -60, 60)
    makers = [
        part.Dup,
        lambda: part.Create_contiguous(count),
        lambda: part.Create_vector(count, length, chance.choice([-5, 4, 7])),
        lambda: part.Create_hvector(count, length, chance.choice([-40, 24, 56])),
        lambda: part.Create_indexed(lengths, steps),
        lambda: part.Create_hindexed(lengths, places),
        lambda: part.Create_indexed_block(length, steps),
        lambda: part.Create_hindexed_block(length, places),
        lambda: part.Create_subarray([4, 5], [count, length], numbers(2, 0, 1), order),
        lambda: part.Create_resized(places[0], chance.randint(1, 40)),
        lambda: MPI.Datatype.Create_struct(
            lengths, places, [random_type(depth - 1) for _ in lengths]
        ),
    ]
    return chance.choice(makers)()


def post(tag):
    """A receive that nothing matches, and the bytes that it would fill."""
    datatype, count = random_type(chance.randint(1, 2)).Commit(), chance.randint(1, 2)
    whole = datatype.Create_contiguous(count).Create_resized(0, 1).Commit()
    start = SIZE // 2 + chance.randint(0, 24)
    memory[:] = 0
    whole.Unpack(b"\1" * whole.size, 0, memory[start : start + 1], MPI.COMM_SELF)
    return MPI.COMM_SELF.Irecv([memory[start:], count, datatype], 0, tag), memory.copy()


for pair in range(PAIRS):
    (first, filled), (second, also_filled) = post(pair), post(pair)
    if (filled & also_filled).any():
        print(pair)
    for request in (first, second):
        request.Cancel()
        request.Wait()
