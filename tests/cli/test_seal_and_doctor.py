import pytest

from support import programs as p
from support.cli import write_journals
from support.launch import Job, write_script


def test_seal_reports_what_it_could_not_read(cli, tmp_path):
    paths = write_journals(tmp_path, p.play([[p.barrier()]] * 3))
    paths[0].write_bytes(b"something else")
    ran = cli("seal", "--ended", tmp_path)
    assert (ran.status, ran.out) == (1, "Sealed 2 journals.\n")
    assert paths[0].name in ran.err
    assert paths[0].exists()


@pytest.mark.job
def test_seal_leaves_a_running_job_alone(cli, tmp_path):
    source = """
        import signal, torch.distributed as dist
        dist.init_process_group("gloo")
        print("ready")
        signal.pause()
    """
    with Job(write_script(tmp_path, source), 2, tmp_path / "trace") as job:
        job.wait_for_output("ready")
        assert "Left 2 journals" in cli("seal", job.trace).out
    assert cli("seal", job.trace).out == "Sealed 2 journals.\n"


@pytest.mark.job
def test_doctor(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("COLLTRACE_DIR", str(tmp_path / "file/trace"))
    ran = cli("doctor")
    assert ran.status == 1
    assert [line.split()[0] for line in ran.out.splitlines()[1:3]] == ["ok", "ok"]
    assert "is not writable: Not a directory" in ran.out
