import csv
import io
import json

import pytest
from click.testing import CliRunner

from colltrace import TraceWriter
from colltrace.cli.stats import command

MS, MIB = 1_000_000, 1 << 20


def stats(*arguments, width=120):
    runner = CliRunner(env={"COLUMNS": str(width)})
    result = runner.invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def write(folder, op, group="g", file="job.py", steps=100, **fields):
    """Of four ranks, the last comes 8 ms late. Transfer takes 2 ms."""
    with TraceWriter(folder, 4, hosts=dict.fromkeys(range(4), "n0")) as writer:
        writer.add_group(group, range(4))
        for step in range(steps):
            for rank in range(4):
                start = 20 * step * MS
                times = {"issued_ns": start + 8 * MS * (rank == 3), "done_ns": start + 10 * MS}
                place = {"group": group, "stack": [(file, 7, "main")]}
                writer.add_call(rank, op, nbytes=MIB, **times, **place, **fields)
    return folder


@pytest.mark.parametrize(
    ("op", "fields", "size", "factor"),
    [
        ("all_reduce", {}, MIB, 1.5),
        ("all_gather", {}, 4 * MIB, 0.75),
        ("reduce_scatter", {}, MIB, 0.75),
        ("all_to_all", {}, MIB, 0.75),
        ("broadcast", {"root": 3}, MIB, 1),
    ],
)
def test_figures(tmp_path, op, fields, size, factor):
    [row] = json.loads(stats(write(tmp_path, op, **fields), "--json"))["rows"]
    assert (row["group"], row["op"], row["site"], row["size_class"]) == ("g", op, "job.py:7", size)
    assert (row["calls"], row["bytes"], row["max_ns"]) == (400, 400 * MIB, 10 * MS)
    assert row["p50_ns"] == pytest.approx(10 * MS, rel=0.012)
    assert row["waiting_share"] == pytest.approx(24 / 32)
    assert row["algbw_gb_s"] == pytest.approx(size / (2 * MS))
    assert row["busbw_gb_s"] == pytest.approx(factor * size / (2 * MS))


def test_percentiles_cover_the_whole_run_and_the_sample_is_stated(tmp_path):
    with TraceWriter(tmp_path, 1) as writer:
        for n in range(10_000):
            writer.add_call(0, "barrier", issued_ns=n * 20 * MS, done_ns=n * 20 * MS + n * 1000)
    [row] = json.loads(stats(tmp_path, "--json"))["rows"]
    percentiles = [row[f"p{share}_ns"] for share in (50, 90, 99)]
    assert percentiles == pytest.approx([5 * MS, 9 * MS, 9.9 * MS], rel=0.012)
    assert "a sample: 4,096 of 10,000 steps" in stats(tmp_path)


def test_text_from_the_trace_stays_text(tmp_path):
    write(tmp_path, "all_reduce", group='=HYPERLINK("x")', file="@a\x1b[2J\n[red]", steps=2)
    [row] = csv.DictReader(io.StringIO(stats(tmp_path, "--csv")))
    assert (row["group"], row["site"]) == ('\'=HYPERLINK("x")', "'@a\\x1b[2J\\n[red]:7")
    assert "@a\\x1b[2J\\n[red]:7" in stats(tmp_path)


def test_a_narrow_terminal_loses_numbers_before_names_are_folded(tmp_path):
    table = stats(write(tmp_path, "all_reduce", file="train_model.py"), width=80)
    assert ["g", "all_reduce", "train_model.py:7"] in [row.split()[:3] for row in table.split("\n")]
    assert "also gives: bytes" in table


def test_a_call_that_never_ended_has_no_times(tmp_path):
    with TraceWriter(tmp_path, 2) as writer:
        writer.add_call(0, "barrier", issued_ns=0, done_ns=None)
    [row] = json.loads(stats(tmp_path, "--json"))["rows"]
    assert (row["calls"], row["p50_ns"], row["waiting_share"]) == (1, None, None)
    assert "Rows without times" in stats(tmp_path)
