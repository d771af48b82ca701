"""The package as users get it: built from its source archive, and installed elsewhere."""

import json
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from support.cli import ROOT
from support.launch import job_environment, write_script

pytestmark = pytest.mark.job

JOB = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", rank=0, world_size=1)
dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
"""


def run(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, timeout=240, **options
    ).stdout


def test_a_wheel_records_and_analyzes_a_job(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {n.split("/")[0] for n in names if "dist-info" not in n} == {
        "colltrace",
        "colltrace.pth",
    }
    assert any(name.startswith("colltrace/dashboard/assets/") for name in names)

    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel)
    # This lends it the dependencies, but not the checkout: .pth files do not nest.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))

    run(python, write_script(tmp_path, JOB), env=job_environment("trace"), cwd=tmp_path)
    report = json.loads(
        run(python.with_name("colltrace"), "analyze", "trace", "--json", cwd=tmp_path)
    )
    assert (report["calls"], report["findings"]) == (3, [])
    for library in ("mpi-library", "nccl-plugin"):
        assert run(python.with_name("colltrace"), library).decode().startswith(str(packages))
