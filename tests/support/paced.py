"""Imagined training loops whose times and calls a test changes."""

import numpy as np

from support.loops import Loop

LOADER = "batch = next(loader)"


def training(
    *, ranks=4, steps=40, load=5, transfer=1, nbytes=4096, extra=None, marks=True, seed=0, **process
):
    """A step loads, reduces at line 20, works for 10 ms, and reduces at line 30: 17 ms in all.

    `load` is in milliseconds: a number, or a function of step and rank. `transfer` is that of the
    first call: a number, or a function of the step. `extra(loop, step)` runs after that call.
    """
    loop, random = Loop(ranks, **process), np.random.default_rng(seed)
    for step in loop.steps(steps) if marks else range(steps):
        for rank in loop.ranks:
            load_ms = load(step, rank) if callable(load) else load
            if load_ms > 50 and step % 3 == 0:
                loop.sample(rank, 12, LOADER, after_ms=40)
            loop.now[rank] += load_ms * random.lognormal(0, 0.01)
        loop.meet(
            line=20, nbytes=nbytes, transfer=transfer(step) if callable(transfer) else transfer
        )
        if extra:
            extra(loop, step)
        loop.work(10)
        loop.meet(line=30)
    return loop


def busy_machine(seed, steps=40):
    """A `load` with a scheduler's time slices, in bursts that last for some steps."""
    random = np.random.default_rng(seed)
    rivals = np.repeat(random.integers(0, 4, steps), random.integers(1, steps // 2, steps))
    return lambda step, rank: 5 + 4 * random.poisson(rivals[step])
