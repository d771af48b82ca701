"""What analyzers return."""

from dataclasses import asdict, dataclass, field
from enum import IntEnum
from typing import Any, Literal

from colltrace.analyzers.kinds import CHECKS, KINDS, Cause
from colltrace.format.ops import Lane
from colltrace.format.records import Frame
from colltrace.trace.log import LaneKey

SCHEMA = 1
Severity = Literal["error", "warning", "note"]
ReportStatus = Literal["fault", "undecided", "ok"]


class Precedence(IntEnum):
    """Which kind of cause explains which, from the first to blame to the last."""

    INVALID = 0
    GROUPS = 1
    DIVERGENCE = 2
    ABSENCE = 3
    CYCLE = 4
    LEAK = 5
    SETTINGS = 6
    UNEXPLAINED = 7
    STANDSTILL = 8  # only the lack of progress, which any cause explains
    ADVICE = 9  # neither explains a failure nor follows from one


@dataclass(frozen=True)
class Side:
    """Ranks that did the same thing at the same line."""

    ranks: tuple[int, ...]
    what: str
    stack: tuple[Frame, ...] = ()  # innermost first

    def to_dict(self) -> dict[str, Any]:
        """The side as it stands in the JSON."""
        stack = list(map(frame_to_dict, self.stack))
        return {"ranks": list(self.ranks), "what": self.what, "stack": stack}


@dataclass(frozen=True)
class Finding:
    """One fault or remark, as data that any screen can show.

    If rank 2 of three skips all_reduce number 7, the kind is `missing_call`, `culprits` is (2,),
    `sides` holds ranks 0,1 in the all_reduce and rank 2 in what it called instead, and `group` and
    `seq` say where.
    """

    kind: str
    severity: Severity
    summary: str
    hint: str
    culprits: tuple[int, ...] = ()
    sides: tuple[Side, ...] = ()
    blocked: tuple[int, ...] = ()  # the other ranks that wait as a result; causes.py fills it in
    details: tuple[str, ...] = ()  # lines of evidence; the first says where
    group: str | None = None  # a group's id
    seq: int | None = None
    lane: Lane = Lane.COLLECTIVE  # which of the group's counters `seq` is of
    step: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON fields of this kind
    cause: Cause | None = None  # where the fault lies, if that is not usual for its kind
    precedence: Precedence = Precedence.ADVICE
    # For each party, the index of its call at which this began. It tells cause from consequence.
    call_indices: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"{self.kind} is not in the table of kinds")

    @property
    def lane_key(self) -> LaneKey | None:
        """The sequence in which `seq` is a position, if the finding has one."""
        if self.group is None or self.seq is None:
            return None
        return LaneKey(self.group, self.lane)

    @property
    def parties(self) -> set[int]:
        """The ranks that the finding is about."""
        return {rank for side in self.sides for rank in side.ranks} | set(self.culprits)

    @property
    def can_stop_a_job(self) -> bool:
        """Whether it may hold ranks up. A fault that all got through has no `call_indices`."""
        lasting = bool(self.call_indices) or self.precedence is Precedence.ABSENCE
        return self.severity == "error" and self.precedence < Precedence.ADVICE and lasting

    def to_dict(self) -> dict[str, Any]:
        """The finding as it stands in the JSON."""
        return {
            "kind": self.kind,
            "severity": self.severity,
            "summary": self.summary,
            "hint": self.hint,
            "culprits": list(self.culprits),
            "sides": [side.to_dict() for side in self.sides],
            "blocked": list(self.blocked),
            "details": list(self.details),
            "group": self.group,
            "seq": self.seq,
            "step": self.step,
            **self.extra,
        }


@dataclass(frozen=True)
class RankProcess:
    """Where a rank ran. None is unknown."""

    rank: int
    host: str | None
    pid: int | None
    device: str | None


@dataclass(frozen=True)
class Action:
    """The answer for a scheduler."""

    cause: Cause
    exclude_hosts: tuple[str, ...] = ()
    processes: tuple[RankProcess, ...] = ()  # of the first alarm's culprits


@dataclass(frozen=True)
class Attempt:
    """An earlier run of a job that was started again, and why it ended."""

    run: str
    cause: Cause
    kind: str | None = None
    summary: str | None = None
    culprits: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()  # the culprits'
    last_step: int = 0
    lost_s: float = 0  # from its last progress to the next attempt's first call after start-up


@dataclass(frozen=True)
class StepTime:
    """How long the job's steps take, without its start-up."""

    mean_ns: int  # the two longest steps count only as much as the third
    median_ns: int
    steps: int  # that were measured
    marked: bool  # False: a step is one repeat of the calls
    basis: str  # "host", "device", or "enqueue" where nothing shows when calls ended


@dataclass(frozen=True)
class Report:
    """The result of an analysis."""

    world_size: int
    calls: int
    findings: list[Finding]  # cause first
    unchecked: list[str]
    consequences: list[Finding]  # what follows from the findings
    run: str
    runs: list[str]
    running: bool
    silenced: int = 0
    action: Action = Action("none")
    attempts: tuple[Attempt, ...] = ()  # those before this run, oldest first
    step_time: StepTime | None = None
    checks: tuple[str, ...] = CHECKS  # what was looked for

    @property
    def alarms(self) -> list[Finding]:
        """The errors and warnings."""
        return [finding for finding in self.findings if finding.severity != "note"]

    @property
    def status(self) -> ReportStatus:
        """The verdict in one word, which every screen shows."""
        if self.alarms:
            return "fault"
        if any(KINDS[finding.kind].undecided for finding in self.findings):
            return "undecided"
        return "ok"

    def to_dict(self) -> dict[str, Any]:
        """What `colltrace analyze --json` prints."""
        return {
            "schema": SCHEMA,
            "world_size": self.world_size,
            "calls": self.calls,
            "unchecked": self.unchecked,
            "findings": [finding.to_dict() for finding in self.findings],
            "consequences": [finding.to_dict() for finding in self.consequences],
            "run": self.run,
            "runs": self.runs,
            "running": self.running,
            "silenced": self.silenced,
            "status": self.status,
            "checks": list(self.checks),
            "action": _plain(self.action),
            "attempts": list(map(_plain, self.attempts)),
            "step_time": self.step_time and asdict(self.step_time),
        }


def frame_to_dict(frame: Frame) -> dict[str, Any]:
    """A frame as it stands in the JSON. A native one without symbols shows module and offset."""
    function = frame.function
    if frame.module and not function:
        function = f"+{frame.offset:#x}"
    return {
        "file": frame.file or frame.module,
        "line": frame.line,
        "function": function,
        "source": frame.source,
        "library": frame.library,
        "replays": frame.replays,
    }


def _plain(record: Action | Attempt) -> dict[str, Any]:
    """A record as it stands in the JSON, with lists for its tuples."""
    fields = asdict(record)
    for name, value in fields.items():
        if isinstance(value, tuple):
            fields[name] = list(value)
    return fields
