"""Killing a recorder at a random moment of its writing, rotating or sealing."""

import random
import time

from support.launch import Job
from support.recorded import Recorded

_CALLS = 6000  # six small segments, all sealed at the end


def kill_once(folder, seed):
    """Checks the trace that is left, and returns what the writer was doing."""
    chance, count, trace = random.Random(seed), folder / f"count{seed}", folder / f"trace{seed}"
    count.write_bytes(bytes(8))

    def issued():
        return int.from_bytes(count.read_bytes(), "little")

    with Job("record/writer.py", 1, trace, args=[count, _CALLS]) as job:
        goal = _CALLS if seed % 2 else chance.randrange(1, _CALLS // 2)
        while issued() < goal and job.codes == [None]:
            time.sleep(0.0005)
        time.sleep(chance.random() * (0.1 if seed % 2 else 0.002))
    left = [(call.index, call.seq) for call in Recorded(trace).calls]
    assert left == [(number, number) for number in range(len(left))]
    assert len(left) - issued() in (0, 1)
    if issued() < _CALLS:
        return "recording"
    return "sealing" if any(trace.glob("journal/*")) else "finished"
