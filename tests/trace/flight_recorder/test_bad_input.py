"""Damaged and hostile dumps. For a longer run: FUZZ_ROUNDS=100 pytest this file."""

import gzip
import io
import json
import os
import pickle
import random
import shutil
import tarfile
import zipfile

import pytest

import colltrace
from colltrace.errors import ColltraceError
from colltrace.trace.importers import search_budget
from colltrace.trace.importers.flight_recorder import files, find_dumps
from colltrace.trace.importers.flight_recorder.dump import Dump
from colltrace.trace.importers.flight_recorder.files import DumpFile, read_dump_file
from colltrace.trace.importers.flight_recorder.sandbox import parse_all
from colltrace.trace.importers.search import Search
from support.dumps import NcclJob, as_hook, as_json, as_pickle, hung_job

ROUNDS = range(int(os.environ.get("FUZZ_ROUNDS", 1)))
MARKED = b"\x80\x02X\t\x00\x00\x00pg_config"
ODD_VALUES = [None, -1, 0, 3, 10**9, 2**61, 2**70, 1.5, True, "", "x\ud800", "[7]", [], [[]], {}]


def varied_job():
    job = NcclJob(3, [0, 1])
    job.steps(1)
    for rank in (0, 1):
        job.batch(rank, [("send", 1 - rank), ("recv", 1 - rank)], group="1")
    job.call(ranks=[0, 1], pending=True)
    return job


def outcomes(blobs):
    return [outcome for _, outcome in parse_all(DumpFile("", blob, 0) for blob in blobs)]


def analyze_or_refuse(path):
    """The refusal's text, or the report as JSON."""
    try:
        return json.dumps(colltrace.analyze(path).to_dict())
    except ColltraceError as error:
        return str(error)


class _Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_in_a_dump_is_run(tmp_path):
    job, proof = hung_job(), tmp_path / "proof"
    folder = job.write(tmp_path / "dumps")
    (folder / "trace_0").write_bytes(as_pickle(job.dump(0) | {"extra": _Touch(proof)}))
    dump = job.dump(1)
    dump["pg_config"]["0"]["ranks"] = f"__import__('os').mkdir({str(proof)!r})"
    (folder / "trace_1").write_bytes(as_pickle(dump))
    assert find_dumps(folder)[1] == [
        "trace_0 was skipped (it refers to posix.mkdir, and a dump holds only plain data)",
        "trace_1 was skipped (a field is damaged: a group's ranks are not a list of ranks)",
    ]
    assert not proof.exists()


@pytest.mark.parametrize("content", [b"", b"\0" * 999, as_pickle(hung_job().dump(1))[:900]])
def test_a_corrupt_dump_is_skipped_by_name(tmp_path, content):
    (hung_job().write(tmp_path) / "trace_1").write_bytes(content)
    report = colltrace.analyze(tmp_path)
    assert any(line.startswith("trace_1 was skipped") for line in report.unchecked)
    assert report.findings[0].culprits == (2,)


def test_small_pickles_cannot_take_much_memory_time_or_stack():
    blobs = [
        MARKED + b"r\xff\xff\xff\x3f.",  # a memo of a billion slots
        MARKED + b"\x96" + (1 << 40).to_bytes(8, "little"),  # a bytearray of a terabyte
        MARKED + b"})" + b"\x85" * 1_000_000 + b"Ns.",  # a key nested a million deep
        MARKED + b"})" + b"2\x86" * 80 + b"Ns.",  # a key with 2**80 leaves
        b'{"pg_config":' + b"[" * 100_000,
        as_pickle(hung_job().dump(0)),
    ]
    assert [type(outcome) for outcome in outcomes(blobs)] == [str] * 5 + [Dump]


def test_a_world_of_a_billion_is_refused(tmp_path):
    dump = hung_job().dump(0)
    dump["pg_config"]["0"]["ranks"] = "[0, 999999999]"
    (tmp_path / "trace_0").write_bytes(as_pickle(dump))
    assert "must differ, and lie below 1,048,576" in analyze_or_refuse(tmp_path)
    (tmp_path / "trace_0").unlink()
    (tmp_path / "rank_999999999").write_bytes(as_pickle(dump | {"pg_config": {}}))
    assert "its name says rank 999999999" in analyze_or_refuse(tmp_path)


def test_a_dump_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_DUMP_BYTES", 1 << 20)
    (tmp_path / "trace_0.gz").write_bytes(gzip.compress(MARKED + bytes(2 << 20)))
    assert find_dumps(tmp_path) == ([], ["trace_0.gz was skipped (it is larger than 1 MiB)"])


def test_archives_are_refused_by_the_size_that_they_declare(tmp_path):
    member = tarfile.TarInfo("trace_0")
    member.size = 1 << 40
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("trace_0", MARKED)
        archive.filelist[0].file_size = 1 << 31
    assert find_dumps(tmp_path)[1] == [
        "a.tgz was skipped (it unpacks to more than 256 GiB)",
        "b.zip was skipped (it unpacks to more than 400 times its size)",
    ]


def test_an_archive_writes_nothing_wherever_its_names_point(tmp_path):
    data = as_pickle(hung_job().dump(0))
    (tmp_path / "in").mkdir()
    with tarfile.open(tmp_path / "in" / "a.tar", "w") as archive:
        member = tarfile.TarInfo("../trace_0")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    assert colltrace.load(tmp_path / "in" / "a.tar").ranks == [0]
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.tar"]


def test_the_search_ends_in_a_large_foreign_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(search_budget, "MAX_OPENED", 80)
    for number in range(500):
        (tmp_path / f"rank_{number}.log").touch()
    assert len(list(Search(hung_job().write(tmp_path), read_dump_file).results())) == 4
    for letter in "abcdefghijklmnopqrstuvwxyz":
        (tmp_path / f"sample_{letter}").touch()
    sources, [problem] = find_dumps(tmp_path)
    assert sources == []
    assert "too many other files" in problem


@pytest.mark.parametrize("encode", [as_pickle, as_json])
def test_truncation_at_every_offset_is_noticed(encode):
    data = encode(varied_job().dump(0))
    assert {type(outcome) for outcome in outcomes(data[:n] for n in range(len(data)))} == {str}


def flipped(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), *b"019\xff"])
    return bytes(data)


def with_odd_value(dump, rng):
    dump = node = pickle.loads(pickle.dumps(dump))
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9):
            node[key] = rng.choice(ODD_VALUES)
            return as_pickle(dump)
        node = node[key]


@pytest.mark.parametrize("form", [as_pickle, as_hook])
@pytest.mark.parametrize("seed", ROUNDS)
def test_a_changed_dump_gives_a_report_or_a_refusal(tmp_path, seed, form, monkeypatch):
    rng, job = random.Random(seed), varied_job()
    dump = pickle.loads(form(job.dump(0)))
    blobs = [flipped(encode(dump), rng) for encode in (as_pickle, as_json) * 75]
    blobs += [with_odd_value(dump, rng) for _ in range(100)]
    intact = [form(job.dump(rank)) for rank in (1, 2)]
    *results, one, two = outcomes([*blobs, *intact])
    assert {str, Dump} <= {type(result) for result in results}
    assert not any("far more" in str(result) for result in results[150:]), "the reader crashed"
    # What got through is analyzed beside the other ranks, without a new reader for each.
    for changed in [result for result in results if isinstance(result, Dump)]:
        parsed = [(f"trace_{rank}", dump) for rank, dump in enumerate([changed, one, two])]
        for name, dump in parsed:
            dump.name = name
        monkeypatch.setattr(f"{files.__package__}.importing.parse_all", lambda _, p=parsed: p)
        text = analyze_or_refuse(tmp_path)
        assert text.startswith(('{"schema"', "cannot tell which rank"))


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar", "zip"])
@pytest.mark.parametrize("seed", ROUNDS)
def test_a_damaged_archive_gives_what_it_can(tmp_path, form, seed):
    rng = random.Random(seed)
    path = tmp_path / shutil.make_archive(tmp_path / "a", form, hung_job().write(tmp_path / "in"))
    data, counts = path.read_bytes(), set()
    cut = [data[: rng.randrange(len(data))] for _ in range(100)]
    for blob in [data, *cut, *(flipped(data, rng) for _ in range(200))]:
        path.write_bytes(blob)
        counts.add(len(list(Search(path, read_dump_file).results())))
    assert {0, 4} <= counts
