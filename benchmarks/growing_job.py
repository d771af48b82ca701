"""A large simulated job, as the journals that its ranks would write.

Eight ranks share a host and a tensor-parallel group, and FSDP shards twenty layers across the
hosts. Calls are queued on a device, as with NCCL. All ranks keep the same pace.
"""

import ctypes
import os
import random
import resource
import time
from collections import Counter
from pathlib import Path

from colltrace.format import journal
from colltrace.format.journal import Done, Kind, Pending
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths, claim_path
from colltrace.format.records import Frame, Group, Process, Sample, Signature, Stack
from colltrace.live import rereading

SECOND = 1_000_000_000
RANKS_PER_HOST = 8
LAYERS = 20
TENSOR, DATA, WORLD = 1, 2, 3  # the refs of the groups
LOSS, WRONG_CALL, LOADER = 50, 51, 52  # lines of the program, which are their stacks' refs too
HEARTBEAT_NS = 460_000_000
FIRST_SAMPLE_NS = SECOND
JOURNAL_BYTES = 1 << 25
KEPT_S = 180  # where no monitor reads them again, older slots become holes: they would take 20 GB
PUNCH_HOLE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
TURNS = 64  # one in so many files gets its hole at each write


def _step() -> list[tuple[str, int, int, str | None]]:
    """The operation, group, line and owner of each call in a step."""
    calls = []
    for layer in range(LAYERS):
        calls.append(("all_gather", DATA, 10, f"layers.{layer}"))
        calls += [("all_reduce", TENSOR, line, None) for line in (11, 12)]
    for layer in reversed(range(LAYERS)):
        calls.append(("all_gather", DATA, 20, f"layers.{layer}"))
        calls += [("all_reduce", TENSOR, line, None) for line in (21, 22)]
        calls.append(("reduce_scatter", DATA, 23, f"layers.{layer}"))
    return [*calls, ("all_reduce", WORLD, LOSS, None)]


STEP = _step()
ODD_CALL = ("broadcast", WORLD, WRONG_CALL, None)
REFS = {call: ref for ref, call in enumerate(dict.fromkeys([*STEP, ODD_CALL]), 1)}


def _text(*records) -> bytes:
    return b"".join(journal.text(to_line(record)) for record in records)


def _stack(line: int) -> Stack:
    inner = [Frame(f"torch/module{n}.py", 100 + n, f"call{n}", library=True) for n in range(8)]
    return Stack(line, (*inner, Frame("train.py", line, "main", source=f"work({line})")))


def _signatures(local_rank: int, hosts: int) -> bytes:
    """The stacks and signatures of the ranks that use one of a host's devices."""
    records = [_stack(line) for line in {LOADER, *(call[2] for call in REFS)}]
    for (op, group, line, owner), ref in REFS.items():
        count = 1024 * hosts if op == "reduce_scatter" else 1024
        out_count = {"all_gather": 1024 * hosts, "reduce_scatter": 1024}.get(op)
        records.append(
            Signature(
                *(ref, op, group, line),
                queued=True,
                backend="nccl",
                device=f"cuda:{local_rank}",
                stream=0,
                dtype="bfloat16",
                shapes=((count,),),
                nbytes=2 * count,
                out_nbytes=out_count and 2 * out_count,
                owner=owner,
                owner_key=owner,
            )
        )
    return _text(*records)


def _identity(rank: int, ranks: int, started_wall_ns: int) -> bytes:
    """The records of one rank's process and groups."""
    first = rank - rank % RANKS_PER_HOST
    process = Process(
        *(f"job-r{rank}", "torch", "job", "job", started_wall_ns, 0, rank, ranks),
        host=f"n{rank // RANKS_PER_HOST}",
        pid=1000 + rank,
        clock=f"boot{first}",
        versions={"python": "3.12.3", "torch": "2.14.1", "nccl": "2.29.7", "cuda": "13.0"},
        settings={f"NCCL_SETTING_{n}": f"value{n}" for n in range(8)},
        lineage=tuple(f"{1000 + rank - n}.{123_456 - n}" for n in range(4)),
        meeting="job",
    )
    return _text(
        process,
        Group(TENSOR, f"tensor{first}", ((first, first + RANKS_PER_HOST, 1),)),
        Group(DATA, f"data{rank - first}", ((rank - first, ranks, RANKS_PER_HOST),)),
        Group(WORLD, "default", ((0, ranks, 1),)),
    )


class Program:
    """The slots of a usual rank and of the odd one, as time passes.

    Once `fault` is set, the odd rank does not come to the step's last call ("stuck"), or makes
    another ("desync"). The job then hangs from `hung_ns` on, until `release` is called.
    """

    def __init__(self, rate: int) -> None:
        self.fault: str | None = None
        self.hung_ns: int | None = None
        self.calls = 0  # of each rank
        self._period_ns = SECOND // rate
        self._next_ns = self._heard_ns = self._period_ns
        self._seqs: Counter[int] = Counter()
        self._chance = random.Random(0)  # real times differ in their low bits
        self._usual, self._odd = [], []

    def slots_until(self, now_ns: int) -> tuple[bytes, bytes]:
        """What the two kinds of rank have written since the last time."""
        while self.hung_ns is None and self._next_ns < now_ns:
            self._make_call(self._next_ns + self._chance.randrange(self._period_ns // 10))
            self._next_ns += self._period_ns
        while self.hung_ns is not None and self._heard_ns + HEARTBEAT_NS < now_ns:
            self._wait()
        slots = b"".join(self._usual), b"".join(self._odd)
        self._usual, self._odd = [], []
        return slots

    def release(self, now_ns: int) -> None:
        """Let the stuck rank come to its call, and the job go on."""
        self._odd.append(self._call(STEP[-1], self.calls - 1, now_ns))
        self._write(self._done(self.calls - 1, now_ns + 20_000, Done.UPPER_BOUND))
        self.fault, self.hung_ns, self._next_ns = None, None, now_ns + self._period_ns

    def _make_call(self, at_ns: int) -> None:
        step, place = divmod(self.calls, len(STEP))
        call, index = STEP[place], self.calls
        self.calls += 1
        self._seqs[call[1]] += 1
        if not place:
            self._write(journal.event(Kind.STEP, at_ns - 1, value=step))
        if self.fault is None or call[1] != WORLD:
            self._write(self._call(call, index, at_ns))
            self._write(self._done(index, at_ns + self._period_ns // 2, Done.UPPER_BOUND))
            return
        self.hung_ns = self._heard_ns = at_ns
        self._usual.append(self._call(call, index, at_ns))
        if self.fault == "desync":
            self._odd.append(self._call(ODD_CALL, index, at_ns))

    def _wait(self) -> None:
        """Write what a recorder does while its rank makes no progress."""
        was_sampled = self._heard_ns - self.hung_ns > FIRST_SAMPLE_NS
        self._heard_ns += HEARTBEAT_NS
        at_ns = self._heard_ns
        self._write(journal.event(Kind.HEARTBEAT, at_ns))
        if was_sampled or at_ns - self.hung_ns <= FIRST_SAMPLE_NS:
            return
        pending = journal.event(Kind.PENDING, at_ns, self.calls - 1, detail=Pending.REACHED)
        self._usual += [pending, _text(Sample(at_ns, "", LOSS))]
        if self.fault == "desync":
            self._odd += [pending, _text(Sample(at_ns, "", WRONG_CALL))]
        else:
            self._odd.append(_text(Sample(at_ns, "", LOADER)))

    def _call(self, call, index: int, at_ns: int) -> bytes:
        made = journal.event(Kind.CALL, at_ns, index, self._seqs[call[1]], REFS[call])
        return made + self._done(index, at_ns, Done.ENQUEUED)

    def _done(self, index: int, at_ns: int, how: Done) -> bytes:
        at_ns += self._chance.randrange(5_000, 15_000)
        return journal.event(Kind.DONE, at_ns, index, detail=how)

    def _write(self, slots: bytes) -> None:
        self._usual.append(slots)
        self._odd.append(slots)


class GrowingJob:
    """The program's journals in a folder. Its time counts from `started_wall_ns`."""

    def __init__(self, folder: Path, ranks: int, rate: int) -> None:
        self.program, self.rate, self.odd_rank = Program(rate), rate, ranks * 2 // 3
        self._kept_bytes = KEPT_S * rate * 3 * journal.SLOT_SIZE
        self._files, self._starts, self._ends, self._writes = [], [], [], 0
        self._fallocate = ctypes.CDLL(None).fallocate
        self._fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        for rank in range(ranks):
            paths = SegmentPaths(folder, f"job-r{rank}", 0)
            claim = claim_path(folder, paths.name)
            for path in (paths.journal, claim):
                path.parent.mkdir(parents=True, exist_ok=True)
            claim.touch()
            self._files.append(os.open(paths.journal, os.O_WRONLY | os.O_CREAT))
            os.ftruncate(self._files[-1], JOURNAL_BYTES)
        self.started_wall_ns = time.time_ns()
        shared = [_signatures(n, ranks // RANKS_PER_HOST) for n in range(RANKS_PER_HOST)]
        for rank, file in enumerate(self._files):
            head = journal.header() + _identity(rank, ranks, self.started_wall_ns)
            self._starts.append(os.write(file, head + shared[rank % RANKS_PER_HOST]))
        self._ends = list(self._starts)

    def grow_until(self, now_ns: int) -> None:
        """Write what all ranks have done by this time."""
        usual, odd = self.program.slots_until(now_ns)
        for rank, file in enumerate(self._files):
            slots = odd if rank == self.odd_rank else usual
            self._ends[rank] += os.pwrite(file, slots, self._ends[rank])
        if len(self._files) > rereading.MAX_RANKS:
            self._punch_holes()

    def _punch_holes(self) -> None:
        self._writes += 1
        for rank in range(self._writes % TURNS, len(self._files), TURNS):
            old_bytes = self._ends[rank] - self._starts[rank] - self._kept_bytes
            if old_bytes > 0:
                self._fallocate(self._files[rank], PUNCH_HOLE, self._starts[rank], old_bytes)

    def close(self) -> None:
        for file in self._files:
            os.close(file)
