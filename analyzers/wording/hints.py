"""Advice that several checks give."""

CONDITION = (
    "A collective needs every rank of its group. Move it out of any condition that differs between "
    "ranks, such as `if rank == 0`, or have the ranks agree on the condition first."
)
