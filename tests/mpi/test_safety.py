"""The library harms no job and loses no call."""

import json
import os
import signal
import stat

import numpy as np
import pytest

import colltrace
from colltrace.format import secrets
from colltrace.format.journal import Failure, Kind
from colltrace.format.records import Cut, Group, Signature, Stack
from colltrace.format.segment import parse_lines, read_journal
from colltrace.record import environment
from colltrace.record.mpi import library_path
from colltrace.trace.symbols import resolve_frames
from support.mpi import (
    MPICH,
    OPEN_MPI,
    assert_healthy,
    build,
    line_of,
    mounted,
    on,
    run_alone,
    run_mpi,
    stand_in,
)

pytestmark = pytest.mark.job

SMALL_CAP = {"COLLTRACE_MAX_MB": "1"}


def hazard(name, trace, mpi=MPICH, **options):
    return run_mpi(mpi, [build(mpi.compiler, "hazards.c", "-pthread"), name], 2, trace, **options)


def calls_in(trace, rank=0):
    log = colltrace.load(trace).log(rank)
    return list(map(log.call, range(len(log))))


@pytest.fixture(params=["local", "nfs"])
def file_system(request):
    return {"preload": mounted(request.param)}


def test_a_process_without_mpi_is_untouched(tmp_path):
    result = run_alone(["sh", "-c", "ls /proc/$$/task | wc -l; exit 7"], tmp_path / "trace")
    assert (result.returncode, result.stdout, result.stderr) == (7, "1\n", "")
    assert not (tmp_path / "trace").exists()


def test_an_unknown_mpi_gets_its_calls_and_one_warning(tmp_path):
    program = build("cc", "stand_ins.c", "-DUSES_UNKNOWN_MPI", stand_in("UNKNOWN_MPI"))
    result = run_alone([program], tmp_path / "trace")
    assert result.returncode == 7
    assert result.stderr.count("colltrace:") == result.stderr.count("not a known one") == 1
    assert not (tmp_path / "trace").exists()


def test_without_a_folder_nothing_is_said():
    ended = hazard("forks", None)
    assert (ended.code, ended.output) == (0, "survived\n" * 2)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    ended = hazard("forks", tmp_path / "file/trace")
    assert ended.code == 0
    assert ended.output.count("cannot record this job") == 2


def test_a_full_disk_cuts_the_trace(tmp_path, file_system):
    ended = hazard("full_disk", tmp_path, **file_system)
    assert ended.code == 0
    assert ended.output.count("recording stopped") == ended.output.count("survived") == 2
    log = colltrace.load(tmp_path).log(0)
    assert len(log) > 2000
    assert (len(log.notes_of(Cut)), log.problems) == (1, [])
    report = colltrace.analyze(tmp_path)
    assert not report.alarms
    assert "recording stopped" in str(report.unchecked)


def test_a_rank_that_cannot_even_say_that_it_stopped_is_not_blamed(tmp_path):
    ended = hazard("no_more_writes", tmp_path, preload=mounted("nfs"))
    assert ended.code == 0
    assert colltrace.load(tmp_path).log(1).lost_end
    assert not colltrace.analyze(tmp_path).alarms


def test_a_deleted_folder(tmp_path):
    ended = hazard("deleted_folder", tmp_path / "trace", env=SMALL_CAP)
    assert ended.code == 0
    assert ended.output.count("recording stopped") == ended.output.count("survived") == 2


def test_the_cap_keeps_the_newest_calls_with_their_definitions(tmp_path):
    assert_healthy(hazard("many_calls", tmp_path, env=SMALL_CAP), tmp_path)
    journals = list(tmp_path.glob("journal/*-r0.*"))
    assert 0.7 < sum(path.stat().st_size for path in journals) / (1 << 20) <= 1
    for segment in map(read_journal, journals):
        records, bad = parse_lines(segment.lines)
        refs = {
            cls: {r.ref for r in records if type(r) is cls} for cls in (Group, Stack, Signature)
        }
        signatures = [record for record in records if isinstance(record, Signature)]
        assert (segment.closed, segment.damaged_slots, bad) == (True, 0, 0)
        assert set(segment.calls.signature) <= refs[Signature]
        assert all(s.group in refs[Group] and s.stack in refs[Stack] for s in signatures)
    calls = colltrace.load(tmp_path).log(0).calls.call
    assert calls.tolist() == list(range(calls[0], 100 * 1001 + 2))


def test_sigkill_loses_no_call(tmp_path, file_system):
    hazard("killed", tmp_path, **file_system)
    log = colltrace.load(tmp_path).log(0)
    assert (len(log), log.end, log.problems, log.running) == (3002, None, [], False)


def test_a_crash_keeps_its_signal(tmp_path):
    result = run_alone([build(MPICH.compiler, "hazards.c", "-pthread"), "abort"], tmp_path)
    assert result.returncode == -signal.SIGABRT
    assert colltrace.load(tmp_path).log(0).end.name == "SIGABRT"


def test_a_rank_that_no_launcher_announced(tmp_path):
    for _ in range(2):
        run_alone([build(MPICH.compiler, "hazards.c", "-pthread"), "forks"], tmp_path)
    report = colltrace.analyze(tmp_path)
    assert (report.world_size, report.calls, len(report.runs), report.alarms) == (1, 7, 2, [])
    assert colltrace.load(tmp_path).log(0).groups_by_id["world"].ranks == (0,)


def test_a_lone_mpi_inside_a_torch_rank_leaves_no_run(tmp_path):
    command = [build(MPICH.compiler, "hazards.c", "-pthread"), "none"]
    assert run_alone(command, tmp_path, RANK="1", WORLD_SIZE="4").returncode == 0
    assert not list(tmp_path.iterdir())


def test_spawned_processes_are_left_out_and_that_is_said(tmp_path):
    report = assert_healthy(
        hazard("spawns", tmp_path, env={"LD_PRELOAD": str(library_path())}), tmp_path
    )
    assert len(list(tmp_path.glob("processes/*"))) == 2
    assert "spawning" in str(report.unchecked)


def test_ranks_on_two_hosts_are_one_run(tmp_path):
    (tmp_path / "hosts").write_text("localhost\n127.0.0.1\n")
    hazard("none", tmp_path / "trace", env={"HYDRA_HOST_FILE": str(tmp_path / "hosts")})
    assert (
        len({process.job for process in colltrace.load(tmp_path / "trace").processes.values()}) == 1
    )
    assert colltrace.load(tmp_path / "trace").ranks == [0, 1]


def test_a_forked_child_writes_nothing(tmp_path):
    assert_healthy(hazard("forks", tmp_path), tmp_path)
    log = colltrace.load(tmp_path).log(0)
    assert len(log) == 7
    assert [end.time_ns > log.done_ns[-1] for end in log.notes] == [True]


@on(MPICH, OPEN_MPI)
def test_threads(mpi, tmp_path):
    assert_healthy(hazard("threads", tmp_path, mpi), tmp_path)
    messages = [call for call in calls_in(tmp_path) if call.signature.op in ("send", "recv")]
    assert len(messages) == 1600
    assert all(call.done_ns >= call.issued_ns for call in messages)
    assert len({(call.signature.thread, call.group.id) for call in messages}) == 4


@on(MPICH, OPEN_MPI)
def test_refused_calls_give_their_numbers_back(mpi, tmp_path):
    assert hazard("handled_error", tmp_path, mpi).code == 0
    _, root, op, barrier, _ = calls_in(tmp_path)
    assert (root.failure, op.failure, barrier.seq) == (Failure.REFUSED, Failure.REFUSED, 0)
    assert "operation" in op.error


def test_empty_polls_are_folded(tmp_path):
    assert_healthy(hazard("polls", tmp_path), tmp_path)
    log = colltrace.load(tmp_path).log(0)
    polls = log.events_of(Kind.POLL)
    assert polls.value.sum() == 5000
    assert len(polls.value) <= 2 + (polls.time_ns[-1] - polls.time_ns[0]) // 10**9
    assert resolve_frames(log.frames(polls.ref[0]))[0].line == line_of("hazards.c", "@poll")


def test_callers_of_one_wrapper_are_told_apart(tmp_path):
    hazard("two_callers", tmp_path)
    callers = [resolve_frames(call.frames)[1].line for call in calls_in(tmp_path)[1:-1]]
    assert callers == [line_of("hazards.c", "@first"), line_of("hazards.c", "@second")] * 3


@on(MPICH, OPEN_MPI)
def test_reused_handles_are_described_anew(mpi, tmp_path):
    hazard("reused_handles", tmp_path, mpi)
    calls = [call for call in calls_in(tmp_path) if call.signature.op == "broadcast"]
    assert [call.signature.nbytes for call in calls] == [4, 4, 8, 8, 12, 12]
    assert [call.seq for call in calls] == [0, 1] * 3
    assert len({call.group.id for call in calls}) == 3


def test_times_follow_the_monotonic_clock(tmp_path):
    hazard("timed", tmp_path / "trace", env={"TIMES": str(tmp_path / "times")})
    after = np.loadtxt(tmp_path / "times", np.int64)
    log, slack_ns = colltrace.load(tmp_path / "trace").log(0), 2000
    assert (log.done_ns[1:-1] < after + slack_ns).all()
    assert (log.calls.issued_ns[2:] > after - slack_ns).all()


def stored_settings(trace):
    """As they are in the file, before any reader hides what it would not have kept."""
    (journal,) = trace.glob("journal/*.journal")
    return json.loads(read_journal(journal).lines[0])["settings"]


def test_no_secret_is_stored(tmp_path):
    given = {
        "OMPI_MCA_plm_rsh_agent": "sshpass -p hunter2 ssh",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--password hunter2",
        "OMPI_MCA_mca_base_env_list": "DB_PASS=hunter2",
        "NCCL_SOCKET_MAGIC": "hunter2",
        "NCCL_TOPO_FILE": "https://me:hunter2@example.invalid/",
        "OTHER": "hunter2",
    }
    run_alone([build(MPICH.compiler, "hazards.c", "-pthread"), "none"], tmp_path, **given)
    settings = stored_settings(tmp_path)
    assert "hunter2" not in str(settings)
    assert given.keys() - settings.keys() == {"OTHER"}


def test_values_and_digests_are_those_of_the_python_recorder(tmp_path):
    values = ["", "1", "-12", "1234", "on", "On", "5\n", "Ring,Tree", "^[a]/b:c", "a b", "a=b"]
    values += ['a "tree"\\\té', "\udcff", "x" * 1000, "x" * 1001]
    names = [pattern.replace("*", "NCCL_X") for pattern in secrets.HARMLESS_NAMES]
    given = {f"{name}{end}": "abc" for name in names for end in ("", "_X")}
    for number, value in enumerate(values):
        for end in ("ALGO", "algo", "UNHEARD_OF", "key", "MONKEY_MODE", "TOKEN_FILE"):
            given[f"NCCL_{number}_{end}"] = value
    given = {name: value for name, value in given.items() if name.startswith("NCCL_")}
    given |= {f"{prefix}X_DIR": "abc" for prefix in secrets.PREFIXES}
    run_alone([build(MPICH.compiler, "hazards.c", "-pthread"), "none"], tmp_path, **given)
    stored = stored_settings(tmp_path)
    assert {name: stored[name] for name in given} == environment.settings(given)
    assert 0 < sum(stored[name] == value for name, value in given.items()) < len(given)


@pytest.mark.parametrize(("shared", "file_mode"), [("", 0o600), ("1", 0o666)])
def test_files_are_private_unless_shared(tmp_path, shared, file_mode):
    folder = tmp_path / "new/tracé with spaces"
    umask = os.umask(0)
    try:
        hazard("none", folder, env={"COLLTRACE_SHARED": shared})
    finally:
        os.umask(umask)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in folder.rglob("*")}
    assert modes == {(False, file_mode), (True, file_mode | file_mode >> 2 & 0o111)}


@on(MPICH, OPEN_MPI)
def test_two_launches_are_two_runs(mpi, tmp_path):
    for name in ("none", "forks"):
        hazard(name, tmp_path, mpi)
    trace = colltrace.load(tmp_path)
    assert (len(trace.runs), trace.ranks, len(trace.log(1))) == (2, [0, 1], 7)
