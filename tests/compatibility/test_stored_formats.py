"""A trace that a release stored opens whole. These fixtures are never made again."""

from pathlib import Path

import pandas as pd
import pytest

import colltrace
from colltrace.format.journal import PACK_VERSION, VERSION

FORMATS = Path(__file__).with_name("formats")


def test_every_version_has_its_fixtures():
    expected = {
        f"{v}/{form}" for v in range(1, VERSION + 1) for form in ("journal_form", "parquet_form")
    }
    expected.add(f"{PACK_VERSION}/pack_form")
    assert {str(path.relative_to(FORMATS)) for path in FORMATS.glob("*/*")} == expected


@pytest.mark.parametrize("form", ["journal_form", "parquet_form"])
def test_version_1(form):
    trace = colltrace.load(FORMATS / "1" / form)
    calls = trace.calls()
    assert list(calls[calls["rank"] == 1].op) == [
        "init",
        "new_group",
        "all_reduce",
        "recv",
        "broadcast",
    ]
    reduction = calls[calls.op == "all_reduce"].iloc[0]
    assert [reduction[name] for name in ("nbytes", "dtype", "reduce_op", "step")] == [
        24,
        "float32",
        "max",
        0,
    ]
    assert reduction.issued_ns < reduction.wait_ns < reduction.done_ns

    report = colltrace.analyze(trace)
    [finding] = report.findings
    assert (report.calls, report.unchecked, finding.kind, finding.step) == (9, [], "rank_failed", 1)
    assert finding.sides[0].stack[0].source == 'raise ValueError("bad batch")'


def test_version_1_in_plain_pandas():
    calls = pd.read_parquet(FORMATS / "1/parquet_form/calls")
    assert (len(calls), set(calls["run"])) == (9, {"fixture"})


def test_version_2():
    folder = FORMATS / "2/pack_form"
    report = colltrace.analyze(folder)
    assert (report.world_size, report.calls, report.alarms[0].culprits) == (64, 447, (41,))
    assert pd.read_parquet(folder / "calls").groupby("rank").size()[[40, 41]].tolist() == [7, 6]
