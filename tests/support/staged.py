"""Small hung jobs written call by call, for what the dashboard and the exports must show."""

from dataclasses import replace
from pathlib import Path

from colltrace.format.journal import Kind
from colltrace.format.records import Frame, Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.writer import store

MARKUP = '<img src="x" onerror="document.title=1"><a href="#x">link</a></script>'
_MS = 1_000_000
_HANG_MS = 60_000


class _Rank:
    def __init__(self, rank: int, world_size: int, **fields) -> None:
        process = Process(f"r{rank}", "torch", "run", "job", 10**18, 0, rank, world_size, "n0")
        self.builder = SegmentBuilder(replace(process, clock="one", **fields))
        self.world = self.builder.group("default", range(world_size), name="default")
        self.now = 0

    def call(self, op: str, frame: Frame, *, done: bool = True, **fields) -> None:
        stack = self.builder.stack((frame, Frame("job.py", 90, "<module>", "main()")))
        fields = {"group": self.world, "dtype": "float32", "nbytes": 64} | fields
        self.now += 10 * _MS
        index = self.builder.call(self.builder.signature(op, stack=stack, **fields), self.now)
        if done:
            self.builder.event(Kind.DONE, self.now + 2 * _MS, index)

    def hang(self, folder: Path) -> None:
        self.builder.event(Kind.HEARTBEAT, self.now + _HANG_MS * _MS)
        store(self.builder.source(), folder)


def markup_everywhere(folder: Path) -> None:
    """Every text that a job can choose is HTML. The last rank's last call differs."""
    frame = Frame(f"{MARKUP}.py".replace("/", ""), 7, MARKUP, MARKUP)
    for number in range(100):
        odd = number == 99
        rank = _Rank(number, 100, host=MARKUP, settings={"NCCL_ALGO": MARKUP * odd})
        fields = {"group": rank.builder.group("g", range(100), name=MARKUP), "owner": MARKUP}
        for _ in range(6):  # enough to show steps
            rank.call(MARKUP, frame, **fields)
        rank.call("broadcast" if odd else "all_reduce", frame, done=False, **fields)
        rank.hang(folder)


def crossed_groups(folder: Path) -> None:
    """Ranks 0, 1 and 2 each wait for the next on a group of two. Ranks 3 to 5 wait for them."""
    for number in range(6):
        rank = _Rank(number, 6)
        rank.call("barrier", Frame("job.py", 10, "main", "dist.barrier()"))
        pairs = {n: [n, (n + 1) % 3] for n in range(3) if number in (n, (n + 1) % 3)}
        groups = {n: rank.builder.group(f"pair{n}", sorted(pair)) for n, pair in pairs.items()}
        if number < 3:
            frame = Frame("job.py", 20 + number, "main", f"dist.all_reduce(x, group=pair{number})")
            rank.call("all_reduce", frame, done=False, group=groups[number])
        else:
            rank.call("barrier", Frame("job.py", 30, "main", "dist.barrier()"), done=False)
        rank.hang(folder)


def skipped_call(folder: Path) -> None:
    """Of 40 asynchronous calls of rising size, rank 2 leaves out number 20."""
    frame = Frame("job.py", 15, "main", "works.append(dist.all_reduce(w, async_op=True))")
    for number in range(4):
        rank = _Rank(number, 4)
        for size in range(40):
            if (number, size) != (2, 20):
                rank.call("all_reduce", frame, done=size < 20, nbytes=4 * size + 4, mode="managed")
        rank.hang(folder)
