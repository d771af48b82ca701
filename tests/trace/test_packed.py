"""Traces as people attach them to tickets: packed, compressed in place, or copied in part."""

import gc
import gzip
import io
import itertools
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

import colltrace
from colltrace.errors import ColltraceError
from colltrace.format.exits import exit_path
from colltrace.format.lines import to_line
from colltrace.format.pieces import piece_path
from colltrace.format.records import Reaped
from colltrace.trace.sealing import seal_folder
from support import programs as p
from support.cli import write_journals, write_sealed
from support.dumps import hung_job

SIGTERM_DUMP = 'Stack (most recent call first):\n  File "job.py", line 11 in main\n'


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.fixture
def trace(tmp_path):
    """Ranks 0 and 1 are sealed. Rank 2, the culprit, left a journal and a SIGTERM dump."""
    programs = [[p.all_reduce(10), p.all_reduce(11, 4 + (rank == 2))] for rank in range(3)]
    builders = p.play(programs, ending=30)
    folder = write_sealed(tmp_path / "job 7" / "trace", builders[:2])
    write_journals(folder, builders[2:])
    (folder / "processes").mkdir()
    for rank in range(3):
        (folder / f"processes/job-r{rank}").write_text(SIGTERM_DUMP * (rank == 2))
    return folder


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def files_of(folder, prefix=""):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in paths}


def tar(files):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return output.getvalue()


def zipped(files):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return output.getvalue()


def renamed(files, pattern):
    return {pattern.format(name): data for name, data in files.items()}


def from_a_mac(files):
    forks = {f"__MACOSX/t/{name.replace('/', '/._')}": b"\0\5\26\7" for name in files}
    return zipped(renamed(files, "t/{}") | forks)


PACKINGS = {
    "t.tar": lambda files: tar(renamed(files, "./{}")),
    "t.tgz": lambda files: gzip.compress(tar(renamed(files, "trace/{}"))),
    "t.tar.xz": lambda files: lzma.compress(tar(renamed(files, "a/b/c/d/e/tracé 1/{}"))),
    "t.tar.zst": lambda files: zstd(tar(files)),
    "no suffix": lambda files: zstd(tar(renamed(files, "/scratch/trace/{}"))),
    "t.zip": from_a_mac,
    "windows.zip": lambda files: zipped({n.replace("/", "\\"): d for n, d in files.items()}),
    "artifact.zip": lambda files: zipped({"t.tgz": gzip.compress(tar(files))}),
    "ticket.tgz": lambda files: gzip.compress(tar({"t.zip": zipped(files), "log": b"hung"})),
    "gzipped.tar": lambda files: tar({f"{n}.gz": gzip.compress(d) for n, d in files.items()}),
    "climbing.tar": lambda files: tar(renamed(files, "../../{}")),
}


def assert_reads_like(path, trace):
    assert colltrace.analyze(path) == colltrace.analyze(trace)
    assert colltrace.load(path).log(2).end.name == "SIGTERM"


@pytest.mark.parametrize("name", PACKINGS)
def test_an_archive_reads_like_its_folder_and_leaves_nothing(trace, tmp_path, scratch, name):
    archive = tmp_path / "ticket" / "files" / name
    archive.parent.mkdir(parents=True)
    archive.write_bytes(PACKINGS[name](files_of(trace)))
    before = sorted(tmp_path.rglob("*"))
    for path in (archive, tmp_path / "ticket"):
        assert_reads_like(path, trace)
    gc.collect()
    assert sorted(tmp_path.rglob("*")) == before
    assert not list(scratch.iterdir())


def test_an_archive_for_each_node(trace, tmp_path):
    (tmp_path / "nodes").mkdir()
    for rank in range(3):
        own = {name: data for name, data in files_of(trace).items() if f"-r{rank}" in name}
        (tmp_path / f"nodes/n{rank}.tgz").write_bytes(gzip.compress(tar(own)))
    assert_reads_like(tmp_path / "nodes", trace)


def test_the_trace_counts_before_dumps_in_the_same_archive(trace, tmp_path):
    dumps = files_of(hung_job().write(tmp_path / "dumps"), "dumps/")
    (tmp_path / "both.tar").write_bytes(tar(dumps | files_of(trace, "trace/")))
    assert_reads_like(tmp_path / "both.tar", trace)


@pytest.mark.parametrize("pattern", ["*/*", "journal/*", "calls/*r0*"])
@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".zst", zstd)])
def test_files_compressed_in_place(trace, tmp_path, pattern, suffix, compress):
    copy = shutil.copytree(trace, tmp_path / "copy")
    for path in list(copy.glob(pattern)):
        Path(f"{path}{suffix}").write_bytes(compress(path.read_bytes()))
        path.unlink()
    assert_reads_like(copy, trace)


def test_a_journal_in_pieces_and_the_launchers_word_travel_too(tmp_path):
    builder = p.builder_for(0, 1, lineage=("7.1",))
    for number in range(9):
        builder.call(builder.signature("barrier"), number)
    folder = tmp_path / "trace"
    [journal] = write_journals(folder, [builder])
    data = journal.read_bytes().rstrip(b"\0")
    data += bytes(-len(data) % 32)
    cuts = [len(data) - 32 * slots for slots in (6, 2, 0)]
    files = {journal: data[: cuts[0]]}
    for start, end in itertools.pairwise(cuts):
        files[piece_path(journal, start, end)] = data[start:end]
    files[exit_path(folder, "boot", "7.1")] = to_line(Reaped(99, "SIGKILL"))
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    (tmp_path / "t.tar").write_bytes(tar(files_of(folder)))
    logs = [colltrace.load(path).log(0) for path in (folder, tmp_path / "t.tar")]
    seal_folder(folder, ended=True)
    assert list(folder.glob("journal/*")) == []
    for log in (*logs, colltrace.load(folder).log(0)):
        assert (len(log), log.lost_end, log.last_ns, log.reaped.signal) == (9, False, 8, "SIGKILL")


def test_seal_says_that_it_leaves_packed_journals(cli, trace, tmp_path):
    (tmp_path / "t.tar").write_bytes(tar(files_of(trace)))
    assert "unpack it first" in cli("seal", tmp_path / "t.tar").err
    journal = trace / "journal/job-r2.0.journal"
    Path(f"{journal}.gz").write_bytes(gzip.compress(journal.read_bytes()))
    journal.unlink()
    assert "it is compressed; unpack it to seal it" in cli("seal", trace).err


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("kept", "missing"),
    [
        (["calls"], "events/"),
        (["events"], "calls/"),
        (["processes"], "calls/ and events/ and journal/"),
    ],
)
def test_a_copy_that_cannot_be_read_names_the_missing_folder(
    trace, tmp_path, kept, missing, packed
):
    path = tmp_path / "copy"
    for part in kept:
        shutil.copytree(trace / part, path / part)
    if packed:
        path = Path(shutil.make_archive(path, "zip", path))
    with pytest.raises(ColltraceError, match=f"is part of a trace, and lacks {missing}"):
        colltrace.analyze(path)


@pytest.mark.parametrize("part", ["calls", "events", "journal"])
def test_a_copy_that_can_be_read_in_part_names_the_missing_folder(trace, part):
    shutil.rmtree(trace / part)
    report = colltrace.analyze(trace.parent)
    assert f"the trace lacks trace/{part}/" in report.unchecked
    assert not {0, 1} & {rank for finding in report.alarms for rank in finding.culprits}


def test_one_file_of_a_trace_is_told_from_a_foreign_file(trace):
    with pytest.raises(ColltraceError, match=r"job-r0\.0\.parquet is one file of a trace"):
        colltrace.load(trace / "calls/job-r0.0.parquet")


def test_an_archive_that_is_cut_short_gives_what_it_has(trace, tmp_path):
    whole = tar(files_of(trace))
    (tmp_path / "t.tar").write_bytes(whole[: whole.index(b"colltrace journal") + 600])
    report = colltrace.analyze(tmp_path / "t.tar")
    assert report.calls == 4
    assert any(line.startswith("journal/job-r2.0.journal was skipped") for line in report.unchecked)


def test_a_file_that_unpacks_past_the_limit_is_skipped(trace, tmp_path, monkeypatch):
    for module in ("colltrace.format.files", "colltrace.trace.unpacking"):
        monkeypatch.setattr(f"{module}.MAX_FILE_BYTES", 1 << 20)
    journal = trace / "journal/job-r2.0.journal"
    Path(f"{journal}.zst").write_bytes(zstd(journal.read_bytes() + bytes(2 << 20)))
    journal.unlink()
    (tmp_path / "t.tar").write_bytes(tar(files_of(trace)))
    for path in (trace, tmp_path / "t.tar"):
        assert any("than 1 MiB" in line for line in colltrace.analyze(path).unchecked)


def test_unpacking_never_fills_the_temporary_folder(trace, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    (tmp_path / "t.tar").write_bytes(tar(files_of(trace)))
    with pytest.raises(ColltraceError, match="Set TMPDIR"):
        colltrace.load(tmp_path / "t.tar")
