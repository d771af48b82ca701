"""Simulated data x tensor x pipeline jobs, vectorized so that 16,384 ranks take seconds."""

import multiprocessing
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.records import End, Frame, Process
from colltrace.format.segment import CallColumns, Events
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.cores import usable_cores
from colltrace.trace.runs import find_runs
from colltrace.trace.sources import MemorySource
from colltrace.trace.trace import Trace
from colltrace.trace.writer import store

_BOOT_NS = 10**12
_WALL_NS = 1_800_000_000 * 10**9


@dataclass(frozen=True)
class Slow:
    """These ranks' work takes `factor` times as long, or their data group's transfer does."""

    ranks: Sequence[int]
    factor: float = 2.0
    steps: Container[int] | None = None  # None for all
    link: bool = False


@dataclass(frozen=True)
class Job:
    """Rank numbers count through tensor first, then data, then pipeline."""

    data: int = 4
    tensor: int = 1
    pipeline: int = 1
    steps: int = 30
    microbatches: int = 2
    layers: int = 2
    work_ms: float = 20.0  # a layer's forward pass; backward takes twice that
    jitter: float = 0.02  # the spread of each piece of work, as a share of it
    skew_s: float = 0.0  # hosts' clocks are off by up to this much
    drift_ppm: float = 0.0
    ranks_per_host: int = 8
    one_clock: bool = False  # all ranks claim one clock, whatever the truth
    slow: Sequence[Slow] = ()
    odd_rank: int | None = None  # its last call differs, and the job hangs there
    marks: bool = True
    seed: int = 0

    @classmethod
    def sized(cls, ranks: int, calls: int, **fields) -> "Job":
        tensor, pipeline = (8, 4) if ranks >= 64 else (2, 2)
        job = cls(ranks // tensor // pipeline, tensor, pipeline, **fields)
        per_step = np.mean([len(job.program(stage)) for stage in range(pipeline)])
        return replace(job, steps=round(calls / per_step))

    @property
    def width(self) -> int:
        return self.data * self.tensor

    @property
    def ranks(self) -> int:
        return self.width * self.pipeline

    def program(self, stage: int) -> list["Op"]:
        """One step: all forward passes, all backward passes, then the gradients."""
        ops = []
        for way, line, work in ((1, 20, 1.0), (-1, 30, 2.0)):
            one = [Op("recv", "pipeline", line, 0.01, -way)] * (0 <= stage - way < self.pipeline)
            if self.tensor > 1:
                one += [Op("all_reduce", "tensor", line + 2, work)] * self.layers
            rest = 0.01 if self.tensor > 1 else work * self.layers
            sends = 0 <= stage + way < self.pipeline
            one.append(Op("send" if sends else "", "pipeline", line + 4, rest, way))
            ops += one * self.microbatches
        return _without_pure_work([*ops, Op("all_reduce", "data", 40, 0.2)])


class Op(NamedTuple):
    op: str
    axis: str
    line: int
    work: float  # before it, in layers
    way: int = 0  # to the peer's stage


def _without_pure_work(ops: list[Op]) -> list[Op]:
    calls, carried = [], 0.0
    for op in ops:
        if op.op:
            calls.append(op._replace(work=op.work + carried))
        carried = 0.0 if op.op else carried + op.work
    return calls


_TRANSFER_NS = {"pipeline": 300_000, "tensor": 200_000, "data": 4_000_000}
_NBYTES = {"pipeline": 1 << 22, "tensor": 1 << 22, "data": 1 << 26}
_SOURCES = {20: "x = receive()", 22: "x = layer(x)", 24: "send(x)", 40: "reduce_gradients()"}


class _Stage:
    def __init__(self, job: Job, number: int) -> None:
        self.job, self.program, self.next = job, job.program(number), 0
        self.ranks = np.arange(job.width) + number * job.width
        self.random = np.random.default_rng([job.seed, number])
        self.issued, self.done = np.zeros((2, job.steps * len(self.program), job.width), np.int64)
        self.slow = [(slow, np.isin(self.ranks, slow.ranks)) for slow in job.slow]
        self._arrive(0)

    @property
    def op(self) -> Op | None:
        return self.program[self.next % len(self.program)] if self.next < len(self.done) else None

    def meet_in_stage(self) -> None:
        shape, axis = (self.job.data, self.job.tensor), int(self.op.axis == "tensor")
        ready = self.issued[self.next].reshape(shape).max(axis, keepdims=True)
        factor = 1 if axis else self._factor(link=True).reshape(shape).max(0, keepdims=True)
        self.finish(np.broadcast_to(ready + _TRANSFER_NS[self.op.axis] * factor, shape).ravel())

    def finish(self, times) -> None:
        self.done[self.next] = times + self.random.integers(0, 20_000, self.job.width)
        self.next += 1
        if self.op:
            self._arrive(self.done[self.next - 1])

    def _arrive(self, now) -> None:
        jitter = self.random.lognormal(0, self.job.jitter, self.job.width)
        work = self.op.work * self.job.work_ms * 1e6 * jitter * self._factor(link=False)
        self.issued[self.next] = now + work

    def _factor(self, link: bool):
        factor, step = np.ones(self.job.width), self.next // len(self.program)
        for slow, chosen in self.slow:
            if slow.link == link and (slow.steps is None or step in slow.steps):
                factor[chosen] *= slow.factor
        return factor


def simulate(job: Job) -> "Simulation":
    stages = [_Stage(job, number) for number in range(job.pipeline)]
    while any(stage.op for stage in stages):
        for number, stage in enumerate(stages):
            while stage.op and not stage.op.way:
                stage.meet_in_stage()
            peer = stages[number + stage.op.way] if stage.op else stage
            if stage.op and peer.op and peer.op.way == -stage.op.way and peer.op.op != stage.op.op:
                ready = np.maximum(stage.issued[stage.next], peer.issued[peer.next])
                stage.finish(ready + _TRANSFER_NS["pipeline"])
                peer.finish(ready + _TRANSFER_NS["pipeline"])
    return Simulation(job, stages)


class Simulation:
    def __init__(self, job: Job, stages: list[_Stage]) -> None:
        self.job, self._stages = job, stages
        hosts = -(-job.ranks // job.ranks_per_host)
        errors = np.random.default_rng(job.seed).uniform(-1, 1, (2, hosts))
        self._offsets, self._drifts = errors * [[job.skew_s * 1e9], [job.drift_ppm * 1e-6]]

    @property
    def step_ns(self) -> float:
        return max(stage.done[-1].max() for stage in self._stages) / self.job.steps

    def true_issued_ns(self, rank: int):
        return self._stages[rank // self.job.width].issued[:, rank % self.job.width]

    def trace(self) -> Trace:
        sources = [self.source(rank) for rank in range(self.job.ranks)]
        return Trace(Path("simulated"), find_runs(sources)[0])

    def write(self, folder: Path) -> None:
        count = usable_cores() if self.job.ranks > 256 else 1
        fork = multiprocessing.get_context("fork")
        others = [
            fork.Process(target=self._write, args=(folder, n, count)) for n in range(1, count)
        ]
        for other in others:
            other.start()
        self._write(folder, 0, count)
        for other in others:
            other.join()
            assert other.exitcode == 0

    def _write(self, folder: Path, first: int, stride: int) -> None:
        for rank in range(first, self.job.ranks, stride):
            store(self.source(rank), Path(folder))

    def source(self, rank: int) -> MemorySource:
        job, stage = self.job, self._stages[rank // self.job.width]
        builder = SegmentBuilder(self._process(rank))
        refs = {op: self._signature(builder, rank, op) for op in dict.fromkeys(stage.program)}
        issued = self._on_clock(rank, self.true_issued_ns(rank))
        done = self._on_clock(rank, stage.done[:, rank % job.width])
        calls, end = np.arange(len(done)), int(done[-1]) + 1000
        lanes = [(op.op, op.axis, op.way) for op in stage.program]
        step = calls // len(lanes)
        seq = step * np.tile([lanes.count(lane) for lane in lanes], job.steps)
        seq += np.tile([lanes[:n].count(lane) for n, lane in enumerate(lanes)], job.steps)
        signatures = np.tile([refs[op] for op in stage.program], job.steps)
        issues = np.array([calls, signatures, seq, step * job.marks, issued])
        events = np.zeros((len(Events._fields), len(calls)), np.int64)
        events[0], events[1], events[2] = Kind.DONE, done, calls
        if job.marks:
            after = np.arange(1, job.steps + 1) * len(lanes)
            marks = np.zeros((len(events), job.steps), np.int64)
            marks[0], marks[1], marks[3] = Kind.STEP, done[after - 1] + 1, after // len(lanes)
            events = np.insert(events, after, marks, axis=1)
        if job.odd_rank is None:
            builder.note(End(end, "exit"))
        else:
            last = [len(calls), self._last_signature(builder, rank), 0, job.steps * job.marks, end]
            issues = np.column_stack([issues, last])
            events = np.column_stack([events, [Kind.HEARTBEAT, end + 600 * 10**9, 0, 0, 0, 0]])
        segment = replace(
            builder.source().segment, calls=CallColumns(*issues), events=Events(*events)
        )
        return MemorySource(builder.process, segment)

    def _on_clock(self, rank: int, times):
        host = rank // self.job.ranks_per_host
        return (times * (1 + self._drifts[host]) + self._offsets[host]).astype(np.int64) + _BOOT_NS

    def _process(self, rank: int) -> Process:
        host = f"n{rank // self.job.ranks_per_host}"
        started = int(self._on_clock(rank, np.zeros(1))[0])
        return Process(
            *(f"mesh-r{rank}", "torch", "mesh", "mesh", _WALL_NS + started, started),
            rank=rank,
            world_size=self.job.ranks,
            host=host,
            clock="boot" if self.job.one_clock else host,
        )

    def _signature(self, builder: SegmentBuilder, rank: int, op: Op) -> int:
        job = self.job
        stride = {"tensor": 1, "data": job.tensor, "pipeline": job.width}[op.axis]
        size = getattr(job, op.axis)
        first = rank - rank // stride % size * stride
        members = range(first, first + size * stride, stride)
        return builder.signature(
            op.op,
            group=builder.group(f"{op.axis}-{first}", members, name=op.axis),
            stack=_stack(builder, op.line, _SOURCES.get(op.line, "backward()")),
            dtype="float32",
            nbytes=_NBYTES[op.axis],
            **({"peer": rank + op.way * stride} if op.way else {"reduce_op": "sum"}),
        )

    def _last_signature(self, builder: SegmentBuilder, rank: int) -> int:
        world = builder.group("default", range(self.job.ranks), name="default")
        fields = {"group": world, "dtype": "float32", "nbytes": 4}
        if rank == self.job.odd_rank:
            stack = _stack(builder, 52, "dist.broadcast(loss, 0)")
            return builder.signature("broadcast", stack=stack, root=0, **fields)
        stack = _stack(builder, 50, "dist.all_reduce(loss)")
        return builder.signature("all_reduce", stack=stack, reduce_op="sum", **fields)


def _stack(builder: SegmentBuilder, line: int, source: str) -> int:
    return builder.stack((Frame("train.py", line, "train", source),))
