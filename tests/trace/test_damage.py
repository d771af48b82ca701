"""Damage to one rank's file gives a partial result that says so. It never gives a culprit.

For a longer run, set FUZZ_EXAMPLES.
"""

import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import colltrace
from colltrace.format import journal
from colltrace.format.lines import to_line
from colltrace.format.ops import ANY
from colltrace.format.segment import NewerFormatError, decode
from support import programs as p
from support.cli import write_journals, write_sealed

fuzz = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "100")),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
EXCHANGE = p.collective("all_to_all", 12, 6, out_nbytes=24)
CALLS_OF_TWO_RANKS = 9 + 6


def healthy():
    own = [[p.send(20, 1)], [p.recv(21, ANY)], []]
    return p.play([[p.all_reduce(10), *calls, EXCHANGE, p.STEP] * 3 for calls in own])


def assert_is_honest(report, whole):
    """Damage to one rank's file blames nobody, is declared, and costs the others nothing."""
    assert report.alarms == []
    assert report.unchecked or report.calls == whole.calls
    assert report.calls >= CALLS_OF_TWO_RANKS


def test_a_journal_truncated_at_every_offset(tmp_path):
    path = write_journals(tmp_path, healthy())[1]
    data, whole = path.read_bytes(), colltrace.analyze(tmp_path)
    written = len(data.rstrip(b"\0"))
    for size in range(written):
        # Within a slot every cut reads alike, which spares analyzing each.
        if size % journal.SLOT_SIZE > 1 and size > journal.HEADER.size:
            start = size - size % journal.SLOT_SIZE
            cut, same = (decode(data[journal.HEADER.size : end]) for end in (size, start))
            assert (cut.truncated, cut.lines, len(cut.calls.call)) == (
                True,
                same.lines,
                len(same.calls.call),
            )
            continue
        path.write_bytes(data[:size])
        report = colltrace.analyze(tmp_path)
        assert report.unchecked, size
        assert_is_honest(report, whole)


@fuzz
@given(st.booleans(), st.randoms(use_true_random=False))
def test_flipped_bytes(tmp_path, sealed, random):
    shutil.rmtree(tmp_path)
    (write_sealed if sealed else write_journals)(tmp_path, healthy())
    whole = colltrace.analyze(tmp_path)
    path = random.choice(sorted(tmp_path.glob("*/job-*")))
    data = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 3)):
        data[random.randrange(len(data))] ^= random.randint(1, 255)
    path.write_bytes(data)
    try:
        report = colltrace.analyze(tmp_path)
    except NewerFormatError:  # the one refusal that is due, if the version itself was hit
        assert stored_version(path) > journal.VERSION
    else:
        assert_is_honest(report, whole)


def stored_version(path):
    if path.suffix == ".journal":
        return journal.HEADER.unpack_from(path.read_bytes())[1]
    return int(pq.read_metadata(path).metadata[b"colltrace.format"])


absurd = st.sampled_from([-(2**63), -2, -1, 0, 1, 3, 10**9, 2**31, 2**63 - 1])
values = st.one_of(
    absurd, st.none(), st.booleans(), st.text(max_size=3), st.lists(absurd, max_size=3)
)


@fuzz
@given(st.data())
def test_absurd_values_with_valid_checks(tmp_path, data):
    shutil.rmtree(tmp_path)
    builders = healthy()
    path = write_journals(tmp_path, builders)[1]
    record = json.loads(data.draw(st.sampled_from(builders[1].source().segment.lines)))
    record[data.draw(st.sampled_from([*record, "root", "peer", "in_splits"][1:]))] = data.draw(
        values
    )
    numbers = [data.draw(absurd) % 2**64 for _ in range(3)]
    event = journal.event(
        data.draw(st.integers(1, 14)), *numbers, *data.draw(st.tuples(*[st.integers(0, 9)] * 2))
    )
    written = path.read_bytes()[: -4 * journal.SLOT_SIZE]
    path.write_bytes(
        written
        + journal.text(json.dumps(record, separators=(",", ":")).encode())
        + event
        + bytes(64)
    )
    report = colltrace.analyze(tmp_path)
    assert json.loads(json.dumps(report.to_dict()))["calls"] >= CALLS_OF_TWO_RANKS
    trace = colltrace.load(tmp_path)
    assert (len(trace.log(0)), len(trace.log(2))) == (9, 6)


def test_a_world_of_a_billion_is_refused_by_name(tmp_path):
    line = to_line(p.builder_for(0, 2).process).replace(
        b'"world_size":2', b'"world_size":1000000000'
    )
    path = write_journals(tmp_path, healthy()[:1])[0]
    path.write_bytes(journal.header() + journal.text(line) + bytes(64))
    with pytest.raises(colltrace.ColltraceError, match=r"job-r0\.0\.journal cannot be read"):
        colltrace.analyze(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    path = write_journals(tmp_path, healthy())[0]
    path.write_bytes(journal.HEADER.pack(journal.MAGIC, journal.VERSION + 1) + bytes(64))
    with pytest.raises(colltrace.ColltraceError, match="Upgrade colltrace"):
        colltrace.analyze(tmp_path)


def test_a_fault_is_still_found_beside_a_damaged_file(tmp_path):
    programs = [[p.all_reduce(10, 5 if rank == 3 else 4)] for rank in range(5)]
    write_sealed(tmp_path, p.play(programs))
    (tmp_path / "calls/job-r0.0.parquet").write_bytes(b"PAR1")
    report = colltrace.analyze(tmp_path)
    assert p.only_alarm(report).culprits == (3,)
    assert report.unchecked[0].startswith("rank 0: job-r0.0.parquet cannot be read")
