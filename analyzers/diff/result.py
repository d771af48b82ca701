"""What a comparison of two runs returns."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from colltrace.analyzers.finding import SCHEMA, StepTime, frame_to_dict
from colltrace.format.records import Frame

DiffStatus = Literal["fault", "slower", "faster", "same", "undecided"]
Section = Literal["faults", "times", "calls", "environment"]


@dataclass(frozen=True)
class Difference:
    """One thing that differs. docs/step-time.md lists the kinds, and what `good` and `bad` hold.

    A slow loader is of the kind "work" among the "times". `good` and `bad` are the nanoseconds a
    step that its stretch of code takes, and `stack` is the loader's.
    """

    section: Section
    kind: str
    summary: str
    good: Any = None
    bad: Any = None
    change_ns: int | None = None  # a step
    ranks: tuple[int, ...] = ()  # none, where it is not only some ranks'
    stack: tuple[Frame, ...] = ()  # innermost first
    details: tuple[str, ...] = ()
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON fields of this kind

    def to_dict(self) -> dict[str, Any]:
        """The difference as it stands in the JSON."""
        fields = {name: value for name, value in vars(self).items() if name != "extra"}
        lists = {"ranks": list(self.ranks), "details": list(self.details)}
        return fields | lists | {"stack": list(map(frame_to_dict, self.stack))} | self.extra


@dataclass(frozen=True)
class ComparedRun:
    """One of the two runs, and those of its steps that were compared."""

    path: str
    run: str
    world_size: int
    step_time: StepTime | None
    first_step: int | None = None
    last_step: int | None = None


@dataclass(frozen=True)
class Diff:
    """How a run differs from a good one."""

    status: DiffStatus  # of the time of a step, unless only the bad run has some error
    good: ComparedRun
    bad: ComparedRun
    differences: list[Difference]  # section by section, the largest first
    unchecked: list[str]
    remarks: list[str]  # on how the runs were compared

    @property
    def slowdown(self) -> float | None:
        """How many times as long the bad run's steps take, be that noise or not."""
        if not self.good.step_time or not self.bad.step_time:
            return None
        return self.bad.step_time.mean_ns / max(self.good.step_time.mean_ns, 1)

    def to_dict(self) -> dict[str, Any]:
        """What `colltrace diff --json` prints."""
        return {
            "schema": SCHEMA,
            "status": self.status,
            "slowdown": self.slowdown and round(self.slowdown, 3),
            "good": asdict(self.good),
            "bad": asdict(self.bad),
            "differences": [difference.to_dict() for difference in self.differences],
            "unchecked": self.unchecked,
            "remarks": self.remarks,
        }
