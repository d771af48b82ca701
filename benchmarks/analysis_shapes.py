"""`colltrace analyze` on calls whose shapes never repeat, beside as many that do.

python benchmarks/analysis_shapes.py [CALLS]
"""

import json
import multiprocessing
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from commands import COLLTRACE, compile_package, cost_of
from table import Row, print_rows

from colltrace.format.journal import Kind
from colltrace.format.layouts import with_sizes
from colltrace.format.lines import to_line
from colltrace.format.parquet import write_segment
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Group, Process, Signature, SizeLayout
from colltrace.format.segment import CallColumns, Events, Segment
from colltrace.format.sizes import CallSizes

RANKS, ODD_RANK = 4, 2
SEGMENT_CALLS = 40_000  # about as many of these as a journal holds
WIDTH = 1024  # bytes of a token
SHARED = Signature(
    1,
    "all_to_all",
    group=1,
    dtype="uint8",
    out_dtype="uint8",
    uneven=True,
    layout=SizeLayout((2,), (2,), RANKS, RANKS),
)
# How the calls are stored, and how many times the cost of repeating calls that may take.
FORMS = {"repeating": 1, "numbers beside one signature": 3, "a signature each": 10}


def routed_numbers(rank, count, repeating):
    """A row of numbers for each call. In the last, one rank expects a token too many of each."""
    tokens = np.random.default_rng(0).integers(1, 4096, (count, RANKS, RANKS))
    if repeating:
        tokens = tokens[np.arange(count) % 8]
    sent, expected = tokens[:, rank], tokens[:, :, rank].copy()
    expected[-1] += rank == ODD_RANK
    columns = []
    for shares in (sent, expected):
        total = shares.sum(axis=1)
        columns += [total * WIDTH, total, np.full(count, WIDTH)]
    return np.column_stack([*columns, sent * WIDTH, expected * WIDTH])


def signature_lines(rows):
    """A whole signature for each row of a ref and numbers, at a tenth of `to_line`'s cost."""
    ref, *numbers = (f"<{column}>" for column in range(rows.shape[1]))
    line = to_line(replace(with_sizes(SHARED, numbers), ref=ref)).decode()
    pattern = line.replace("{", "{{").replace("}", "}}").replace('"<', "{").replace('>"', "}")
    return [pattern.format(*row).encode() for row in rows.tolist()]


def segment_of(calls, numbers, form):
    """The segment of the calls with these indices, without its process and group."""
    zeros, issued_ns = np.zeros_like(calls), calls * 1_000_000
    events = Events(zeros + Kind.DONE, issued_ns + 100_000, calls, zeros, zeros, zeros)
    columns = CallColumns(calls, zeros + 1, calls, calls // 100, issued_ns)
    if form == "numbers beside one signature":
        sizes = CallSizes(zeros + numbers.shape[1], numbers.ravel())
        return Segment(columns, events, [to_line(SHARED)], sizes=sizes)
    distinct, firsts, rows = np.unique(numbers, axis=0, return_index=True, return_inverse=True)
    refs = calls[firsts] + 1
    lines = signature_lines(np.column_stack([refs, distinct]))
    return Segment(columns._replace(signature=refs[rows.ravel()]), events, lines)


def write_trace(folder, calls, form):
    folder.mkdir()
    for rank in range(RANKS):
        process = Process(f"job-r{rank}", "torch", "job", "job", 0, 0, rank, RANKS)
        head = [to_line(process), to_line(Group(1, "default", ((0, RANKS, 1),)))]
        numbers = routed_numbers(rank, calls // RANKS, form == "repeating")
        for number, start in enumerate(range(0, len(numbers), SEGMENT_CALLS)):
            own = numbers[start : start + SEGMENT_CALLS]
            segment = segment_of(start + np.arange(len(own)), own, form)
            segment = replace(segment, lines=head + segment.lines)
            write_segment(segment, process, SegmentPaths(folder, process.name, number), 0o600)


def cost_of_analysis(calls, form):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "trace")
        # In a process of its own, or its peak memory would count for those forked after it.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(write_trace, (folder, calls, form))
        costs = [cost_of(COLLTRACE, "analyze", folder, "--json", status=1) for _ in range(3)]
    culprits = json.loads(costs[0].output)["findings"][0]["culprits"]
    if culprits != [ODD_RANK]:
        raise RuntimeError(f"colltrace blames {culprits}, not rank {ODD_RANK}")
    return sorted(costs, key=lambda cost: cost.cpu_s)[1]


def measure(calls=555_000):
    compile_package()
    costs = {form: cost_of_analysis(calls, form) for form in FORMS}
    usual = costs.pop("repeating")
    rows = []
    for form, cost in costs.items():
        ratio = cost.cpu_s / usual.cpu_s
        rows.append(
            Row(
                f"`analyze`, {calls:,} calls whose splits never repeat, as {form}",
                f"{cost.cpu_s:.1f} CPU s ({ratio:.1f}x), {cost.peak_mib:.0f} MiB",
                f"repeating: {usual.cpu_s:.1f} CPU s, {usual.peak_mib:.0f} MiB",
                f"at most {FORMS[form]}x, and twice the memory",
                ratio <= FORMS[form] and cost.peak_mib <= 2 * usual.peak_mib,
            )
        )
    return rows


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:])))
