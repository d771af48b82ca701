"""Jobs that call a stand-in for NCCL themselves, with the plugin asked for."""

import contextlib
import re
import textwrap
import time
from pathlib import Path

import colltrace
from colltrace.errors import ColltraceError
from colltrace.record.native.build import source_folders
from support.launch import JOBS, Job, write_script
from support.mpi import build

PROGRAMS = JOBS / "nccl"
DRIVER = Path(__file__).with_name("driver")
STALL_LIMIT_S = 2
FIND_PYNCCL = f"import sys; sys.path.append({str(PROGRAMS)!r})"
_PRELUDE = f"""{FIND_PYNCCL}
import os, threading, time
import pynccl
if "IDLE_GPU" in os.environ:
    import real_nccl
from pynccl import Communicator, group, library

rank, size = int(os.environ["PLACE"]), int(os.environ["PLACES"])
stay = threading.Event().wait
"""
_WITH_TORCH = """
import torch
import torch.distributed as dist
dist.init_process_group("gloo")
"""


def nccl_library():
    stand_in = Path(__file__).parents[1] / "gpu/stand_in/nccl.cpp"
    flags = ("-std=c++17", "-shared", "-fPIC", "-pthread", f"-I{DRIVER}", "-ldl")
    return build("g++", stand_in, DRIVER / "cuda.cpp", *flags, name="libnccl.so.2")


def other_plugin(version):
    flags = (f"-DVERSION={version}", f"-I{source_folders('nccl')[0]}", "-shared", "-fPIC")
    return build("cc", PROGRAMS / "other_plugin.c", *flags, name="libother.so")


def told(result):
    """What `other_plugin` has printed on rank 0."""
    return re.findall("told: (.*)", result.outputs[0])


def variables(folder, **more):
    (folder / "network").mkdir(exist_ok=True)
    return {
        "COLLTRACE_NCCL_PLUGIN": "1",
        "FAKE_NCCL_DIR": str(folder / "network"),
        "NCCL_LIBRARY": more.get("NCCL_LIBRARY") or str(nccl_library()),
    } | more


def start(folder, ranks, source, *, torch=False, fresh=False, **env):
    """The running job. With `torch` it uses gloo too; with WORLD_SIZE="" it has no launcher."""
    folder.mkdir(exist_ok=True)
    script = write_script(folder, _PRELUDE + _WITH_TORCH * torch + textwrap.dedent(source))
    env = variables(folder, PLACES=str(ranks), **env)
    rank_env = {rank: env | {"PLACE": str(rank)} for rank in range(ranks)}
    return Job(script, ranks, folder / "trace", rank_env=rank_env, fresh=fresh)


def run(folder, ranks, source, **options):
    """The result of a job that must end well, and without a word from the recorder."""
    with start(folder, ranks, source, **options) as job:
        result = job.wait()
    assert result.codes == [0] * ranks, result.output
    assert "colltrace:" not in result.output
    return result


def wait_for_report(job, condition=lambda report: report.alarms):
    """The first report on the running job that meets the condition."""

    def look():
        time.sleep(0.3)  # leave the ranks some of the processor
        with contextlib.suppress(ColltraceError):
            report = colltrace.analyze(job.trace, stall_limit=STALL_LIMIT_S)
            return report if condition(report) else None

    return job.wait_until(look)


def faults(report):
    """Ranks that outnumber the cores do wait for each other."""
    return [alarm for alarm in report.alarms if alarm.kind != "straggler"]


def calls_of(trace, rank, *columns):
    table = colltrace.load(trace).calls()
    table = table.loc[table["rank"] == rank, list(columns)].astype(object)
    return [tuple(row) for row in table.where(table.notna(), None).values]


def shown_lines(finding):
    return {frame.source for side in finding.sides for frame in side.stack}
