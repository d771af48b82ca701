"""Sealing and reading beside copies, unreliable locks, NFS and object stores."""

import builtins
import errno
import os
import shutil
import signal
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

import colltrace
from colltrace.format import journal
from colltrace.format.lines import to_line
from colltrace.format.records import Error
from colltrace.trace.sealing import seal_folder
from support import programs as p
from support.cli import write_journals, write_sealed
from support.hosts import BAD_LOCKS, break_locks, move_to_another_host, refuse
from support.launch import Job, write_script

PAUSING = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
x = torch.ones(4)
dist.all_reduce(x)
print("paused")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
for _ in range(20):
    dist.all_reduce(x)
dist.all_reduce(x, dist.ReduceOp.MAX if dist.get_rank() else dist.ReduceOp.MIN)
dist.destroy_process_group()
"""
PROGRAMS = [[p.all_reduce(10)] * 9 + [p.all_reduce(11, 4 + (rank == 1))] for rank in range(3)]


def early():
    return p.play(PROGRAMS, rounds=3, ending=0)


def late():
    return p.play(PROGRAMS)


def rows(folder):
    return len(pd.read_parquet(folder / "calls"))


def paused_job(tmp_path):
    return Job(write_script(tmp_path, PAUSING), 2, tmp_path / "trace", args=[tmp_path / "go"])


def assert_is_whole(folder):
    report = colltrace.analyze(folder)
    assert p.only_alarm(report).kind == "argument_mismatch"
    assert (report.calls, report.unchecked) == (2 * 24, [])


@pytest.mark.job
def test_a_copy_made_while_the_job_runs_and_again_afterwards(tmp_path):
    copy = tmp_path / "copy"
    with paused_job(tmp_path) as job:
        job.wait_for_output("paused")
        shutil.copytree(job.trace, copy)
        (tmp_path / "go").touch()
        job.wait()
    shutil.copytree(job.trace, copy, dirs_exist_ok=True)
    assert_is_whole(copy)
    assert seal_folder(copy).problems == []
    assert_is_whole(copy)
    assert (rows(copy), os.listdir(copy / "journal")) == (2 * 24, [])


@pytest.mark.job
@pytest.mark.parametrize("where", [*BAD_LOCKS, "another host"])
def test_seal_beside_a_frozen_job_whose_locks_it_cannot_see(cli, tmp_path, monkeypatch, where):
    with paused_job(tmp_path) as job:
        job.wait_for_output("paused")
        job.signal(signal.SIGSTOP)
        break_locks(monkeypatch, where)
        if where == "another host":
            move_to_another_host(monkeypatch)
        said = cli("seal", job.trace).out
        job.signal(signal.SIGCONT)
        (tmp_path / "go").touch()
        job.wait()
    assert_is_whole(job.trace)
    assert "Kept 2 journals" in said
    assert (rows(job.trace), os.listdir(job.trace / "journal")) == (2 * 24, [])


def test_journals_of_another_host_go_only_on_the_users_word(cli, tmp_path):
    write_journals(tmp_path, late())
    assert "Kept 3 journals" in cli("seal", tmp_path).out
    assert (rows(tmp_path), len(os.listdir(tmp_path / "journal"))) == (30, 3)
    assert cli("seal", "--ended", tmp_path).out == "Sealed 3 journals.\n"
    assert (rows(tmp_path), os.listdir(tmp_path / "journal")) == (30, [])


@pytest.mark.parametrize(("journals", "sealed"), [(early, late), (late, early)])
def test_the_form_that_holds_more_is_read(tmp_path, journals, sealed):
    whole = colltrace.analyze(write_sealed(tmp_path / "whole", late()))
    write_journals(write_sealed(tmp_path / "both", sealed()), journals())
    assert colltrace.analyze(tmp_path / "both") == whole


@pytest.mark.parametrize("later", ["a", "b"])
def test_of_two_copies_of_a_process_the_fuller_is_read(tmp_path, later):
    for name in "ab":
        write_journals(tmp_path / name, late() if name == later else early())
    assert colltrace.analyze(tmp_path) == colltrace.analyze(tmp_path / later)


def test_a_copy_that_was_interrupted_keeps_its_newer_calls(tmp_path):
    write_journals(write_sealed(tmp_path, late()), early())
    shutil.rmtree(tmp_path / "events")
    assert len(seal_folder(tmp_path).problems) == 3
    assert (rows(tmp_path), len(os.listdir(tmp_path / "journal"))) == (30, 3)


@pytest.mark.parametrize("part", ["calls", "events"])
def test_two_files_from_different_sealings_blame_nobody(tmp_path, part):
    programs = [[p.all_reduce(10)] * 9] * 3
    write_sealed(tmp_path / "early", p.play(programs, rounds=3, ending=0))
    folder = write_sealed(tmp_path / "late", p.play(programs))
    shutil.copy(tmp_path / "early" / part / "job-r1.0.parquet", folder / part)
    report = colltrace.analyze(folder)
    assert (report.alarms, report.unchecked) == ([], ["rank 1: the journal is truncated"])


def test_an_earlier_jobs_parquet_of_the_same_name_is_neither_read_nor_replaced(tmp_path):
    write_sealed(tmp_path, p.play([[p.barrier()] * 2]))
    builder = p.builder_for(0, 1, started_wall_ns=p.SECOND)
    for count in (1, 9):
        for _ in range(count):
            builder.call(builder.signature("scan"), 1)
        write_journals(tmp_path, [builder])
        assert set(colltrace.load(tmp_path).calls().op) == {"scan"}
        assert seal_folder(tmp_path, ended=True).problems
        assert rows(tmp_path) == 2


@pytest.mark.parametrize("write", [write_journals, write_sealed])
@pytest.mark.parametrize("every", [2, 3])
def test_a_stale_file_handle_empties_no_rank(tmp_path, monkeypatch, write, every):
    write(tmp_path, late())
    whole, uses = colltrace.analyze(tmp_path), Counter()

    def sometimes_stale(function):
        def stale(path, *args, **kwargs):
            is_data = str(path).startswith(str(tmp_path)) and "/processes" not in str(path)
            uses[path] += 1
            if is_data and uses[path] % every == 1:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return function(path, *args, **kwargs)

        return stale

    for owner, name in ((builtins, "open"), (os, "listdir"), (os, "scandir")):
        monkeypatch.setattr(owner, name, sometimes_stale(getattr(owner, name)))
    assert colltrace.analyze(tmp_path) == whole


def test_a_journal_that_stays_stale_gives_way_to_its_parquet(tmp_path, monkeypatch):
    [path, *_] = write_journals(write_sealed(tmp_path, late()), early())
    real_open = open

    def stale_open(file, *args, **kwargs):
        if file == path:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return real_open(file, *args, **kwargs)

    monkeypatch.setattr(builtins, "open", stale_open)
    assert len(colltrace.load(tmp_path).log(0)) == 10


@pytest.mark.parametrize("refused", [["replace"], ["replace", "unlink"]])
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM])
def test_sealing_on_a_mount_that_cannot_rename(cli, tmp_path, monkeypatch, code, refused):
    write_journals(tmp_path, late())
    whole = colltrace.analyze(tmp_path)
    with monkeypatch.context() as mount:
        refuse(mount, code, *refused)
        assert "Left 3 journals" in cli("seal", tmp_path).out
        assert cli("seal", "--ended", tmp_path).status == 0
    assert (rows(tmp_path), colltrace.analyze(tmp_path)) == (30, whole)
    assert bool(list(tmp_path.glob("journal/*.journal"))) == ("unlink" in refused)


def test_a_full_disk_costs_no_journal(cli, tmp_path, monkeypatch):
    write_journals(tmp_path, late())
    refuse(monkeypatch, errno.ENOSPC, "fsync")
    ran = cli("seal", "--ended", tmp_path)
    assert (ran.status, ran.err.count("No space left")) == (1, 3)
    assert colltrace.analyze(tmp_path).calls == 30


def test_an_older_journals_credentials_are_neither_read_nor_sealed(tmp_path):
    builder = p.builder_for(0, 1)
    [path] = write_journals(tmp_path, [builder])
    process = replace(builder.process, settings={"NCCL_DEBUG": "INFO"})
    lines = [
        to_line(process).replace(b'NCCL_DEBUG":"', b'OMPI_MCA_plm_rsh_agent":"sshpass -p hunter2 '),
        to_line(Error(1, 0, "URL")).replace(b"URL", b"https://me:hunter2@example.com/"),
    ]
    path.write_bytes(journal.header() + b"".join(map(journal.text, lines)) + bytes(64))
    log = colltrace.load(tmp_path).log(0)
    assert "hunter2" not in repr([log.process, log.notes])
    seal_folder(tmp_path)
    assert "hunter2" not in pd.read_parquet(tmp_path / "events").to_csv()
