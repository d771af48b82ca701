"""Advice that several checks give."""

CONDITION = (
    "A collective needs every rank of its group. Move it out of any condition that differs between "
    "ranks, such as `if rank == 0`, or have the ranks agree on the condition first."
)
OPAQUE = (
    "The trace does not show what this call waits for: a rank that never sends, storage, or a "
    "process outside the job. If it is only slow, raise --stall-limit."
)
