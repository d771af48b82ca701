"""Where a step's time goes, as text and as JSON. Pages use the same words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from colltrace.analyzers.finding import frame_to_dict
from colltrace.analyzers.queries.step_parts import NO_STEPS, StepParts, StepPeriod, StepPlace
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.places import PARTS, samples_in_words
from colltrace.analyzers.wording.step_time import step_time_in_words
from colltrace.report.terminal import Trimmed, line, user_lines

_MAX_PLACES = 10
_LEAST_SHARE = 0.01  # of a step: smaller places and parts are left to the JSON
_SOME_GARBAGE = 0.1  # of a stretch
_LONG_STEP = 2  # times the mean: such a step is named
_BAR_WIDTH = 30
# A bar's parts differ in their signs too, for a log that has no colours.
_BARS = {
    "work": ("#", "green"),
    "host": ("#", "green"),
    "waiting": (".", "yellow"),
    "transfer": ("=", "blue"),
    "blocked": ("?", "dim"),
}


def summary(parts: StepParts) -> str:
    """The sentences on the time of a step, and on the longest if that stands out."""
    text = f"{step_time_in_words(parts.time)}."
    step, longest_ns = parts.longest
    if longest_ns >= _LONG_STEP * parts.time.mean_ns:
        text += f" The longest, step {step:,}, takes {duration(longest_ns)}."
    return text


def main_places(parts: StepParts, count: int) -> list[StepPlace]:
    """At most so many places that are worth a row."""
    least_ns = _LEAST_SHARE * parts.time.mean_ns
    return [place for place in parts.places[:count] if place.time_ns >= least_ns]


def main_parts(parts: StepParts, periods: Sequence[StepPeriod] = ()) -> list[str]:
    """The parts to show: time that is neither waiting nor transfer only if there is some."""
    unsplit = [parts.parts, *(period.parts for period in periods)]
    if any(one.get("blocked", 0) > _LEAST_SHARE * sum(one.values()) for one in unsplit):
        return list(parts.parts)
    return [part for part in parts.parts if part != "blocked"]


def share(time_ns: float, parts: StepParts) -> str:
    """A time as a share of a step."""
    return f"{time_ns / max(parts.time.mean_ns, 1):.0%}"


def remarks_on(place: StepPlace) -> Iterator[str]:
    """What else is known of a place."""
    if place.slowest is not None:
        rank, time_ns = place.slowest
        yield f"{duration(time_ns)} on rank {rank}"
    if place.queued_ns is not None:
        yield f"kernels are queued for {place.queued_ns / place.time_ns:.0%} of it"
    if place.collecting_ns >= _SOME_GARBAGE * place.time_ns:
        yield f"{duration(place.collecting_ns)} of garbage collection"


def steps_of(period: StepPeriod) -> str:
    """Such as "1-20"."""
    if period.first_step == period.last_step:
        return f"{period.first_step:,}"
    return f"{period.first_step:,}-{period.last_step:,}"


def as_text(parts: StepParts | None, periods: Sequence[StepPeriod]) -> RenderableType:
    """The time of a step, its parts, their places, and the parts over time."""
    if parts is None:
        return Group(line(NO_STEPS), Text())
    split = []
    for part in main_parts(parts):
        time_ns = parts.parts[part]
        split.append(f"{PARTS[part]} {duration(time_ns)} ({share(time_ns, parts)})")
    blocks = [line(summary(parts), "bold"), line(f"On the mean rank: {', '.join(split)}.")]
    tables: list[RenderableType] = [_place_table(parts), Text(), _period_table(parts, periods)]
    notes = [line(remark, "dim") for remark in parts.remarks]
    return Trimmed(Group(*blocks, Text(), *tables, *notes, Text()))


def _table(numbers: Sequence[str], texts: Sequence[str]) -> Table:
    """A table with columns of numbers, and then of text."""
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)
    for name in texts:
        table.add_column(name, overflow="fold")
    return table


def _place_table(parts: StepParts) -> Table:
    """A row for each of the longest places, with its sampled lines below."""
    table, shown = _table(["a step", "share"], ["spent on"]), main_places(parts, _MAX_PLACES)
    for place in shown:
        text = "; ".join([f"{PARTS[place.part]} {place.where}", *remarks_on(place)])
        table.add_row(duration(place.time_ns), share(place.time_ns, parts), line(text))
        for sampled in place.lines:
            count = line(f"  {samples_in_words(sampled)}: ")
            table.add_row("", "", count + user_lines(sampled.frames, 1)[0])
    rest = parts.places[len(shown) :]
    if rest:
        time_ns = sum(place.time_ns for place in rest)
        table.add_row(duration(time_ns), share(time_ns, parts), f"{len(rest):,} more, in --json")
    return table


def _period_table(parts: StepParts, periods: Sequence[StepPeriod]) -> Table:
    """A row for each period, with a bar as long as its steps."""
    names = main_parts(parts, periods)
    headings = [f"{name.replace('blocked', 'either')} {_BARS[name][0]}" for name in names]
    table = _table(["steps", "a step", *headings], [""])
    longest_ns = max(period.step_ns for period in periods)
    for period in periods:
        times = [duration(period.parts[name]) if period.parts[name] else "-" for name in names]
        bar = _bar(period.parts, longest_ns)
        table.add_row(steps_of(period), duration(period.step_ns), *times, bar)
    return table


def _bar(parts: Mapping[str, float], longest_ns: float) -> Text:
    """The parts of a step as signs in a row."""
    bar, so_far = Text(no_wrap=True), 0.0
    for part, time_ns in parts.items():
        so_far += time_ns
        sign, style = _BARS[part]
        bar.append(sign * (round(_BAR_WIDTH * so_far / longest_ns) - len(bar)), style)
    return bar


def as_dict(parts: StepParts | None, periods: Sequence[StepPeriod]) -> dict[str, Any] | None:
    """The field `step` of the JSON."""
    if parts is None:
        return None
    over_time = []
    for period in periods:
        steps = {"first_step": period.first_step, "last_step": period.last_step}
        over_time.append(steps | {"step_ns": round(period.step_ns)} | _times(period.parts))
    places = list(map(_place_to_dict, parts.places))
    more = {"places": places, "over_time": over_time, "remarks": parts.remarks}
    return asdict(parts.time) | _times(parts.parts) | more


def _times(parts: Mapping[str, float]) -> dict[str, int | None]:
    """A field for each part; null for those that the trace cannot show."""
    return {f"{part}_ns": round(parts[part]) if part in parts else None for part in PARTS}


def _place_to_dict(place: StepPlace) -> dict[str, Any]:
    """A place as it stands in the JSON."""
    lines = []
    for frames, inside, hits, total in place.lines:
        where = {"stack": list(map(frame_to_dict, frames)), "inside": inside and inside.function}
        lines.append({"hits": hits, "samples": total} | where)
    slowest = None
    if place.slowest is not None:
        slowest = {"rank": place.slowest[0], "time_ns": round(place.slowest[1])}
    return {
        "part": place.part,
        "where": place.where,
        "time_ns": round(place.time_ns),
        "slowest": slowest,
        "queued_ns": None if place.queued_ns is None else round(place.queued_ns),
        "collecting_ns": round(place.collecting_ns),
        "lines": lines,
    }
