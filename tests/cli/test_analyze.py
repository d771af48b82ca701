import json
import subprocess
import sys

import pytest

import colltrace
from colltrace.format.records import End, Frame
from support import programs as p
from support.cli import SAMPLES, write_sealed

VERDICTS = {
    "even_odd": ("deadlock", [0, 1, 2, 3]),
    "two_models": ("order_mismatch", [1, 3]),
    "stuck_rank": ("rank_stuck", [3]),
    "straggler": ("straggler", [2]),
    "mpi_weights": ("missing_call", [1, 3]),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_a_faulty_sample(cli, name):
    ran = cli("analyze", SAMPLES / name, "--json")
    first = json.loads(ran.out)["findings"][0]
    assert (ran.status, first["kind"], first["culprits"]) == (1, *VERDICTS[name])
    assert f"{first['summary']}   [{first['kind']}]" in cli("analyze", SAMPLES / name).out


def test_a_healthy_run_says_what_was_checked(cli):
    ran = cli("analyze", SAMPLES / "healthy")
    assert ran.status == 0
    assert ran.out.startswith("ok: no fault found\n")
    assert "calls checked for order" in ran.out


def test_samples_name_no_machine():
    for sample in (path for path in SAMPLES.iterdir() if (path / "calls").is_dir()):
        trace = colltrace.load(sample)
        for log in map(trace.log, trace.ranks):
            frames = [frame for stack in log.stacks.values() for frame in stack.frames]
            assert log.process.host == "node0"
            assert not any(path.startswith("/") for f in frames for path in (f.file, f.module))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "is empty"),
        (lambda path: path.write_text("notes"), "is not a trace"),
        (lambda path: path.write_text(""), "is empty: its writer"),
        (lambda path: path.mkdir() or (path / "notes.txt").write_text("notes"), "holds no trace"),
    ],
)
@pytest.mark.parametrize("command", ["analyze", "show"])
def test_bad_input_gets_one_message(cli, tmp_path, make, cause, command):
    make(tmp_path / "trace")
    ran = cli(command, tmp_path / "trace")
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert cause in ran.err


@pytest.mark.parametrize("command", [["analyze", "--all"], ["show"], ["watch"]])
def test_text_from_a_trace_stays_text(cli, tmp_path, command):
    text = "\x1b[2J[red]x[/red]\u202e"
    builder = p.builder_for(0, 1)
    stack = builder.stack((Frame(text, 1, text, text),))
    builder.call(builder.signature(text, group=builder.group(text, [0]), stack=stack), 1)
    builder.note(End(2, "exception", text, text, stack=stack))
    out = cli(*command, write_sealed(tmp_path, [builder])).out
    assert r"\x1b[2J[red]x[/red]\u202e" in out
    assert not {"\x1b", "\u202e"} & set(out)


def test_analysis_writes_nothing_and_imports_neither_torch_nor_pandas():
    before = {path: path.stat().st_mtime_ns for path in SAMPLES.rglob("*")}
    program = (
        "import sys, colltrace; assert 'numpy' not in sys.modules\n"
        "assert colltrace.analyze(sys.argv[1]).alarms\n"
        "assert not {'torch', 'pandas', 'dash'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, SAMPLES / "straggler"], check=True, timeout=60)
    assert before == {path: path.stat().st_mtime_ns for path in SAMPLES.rglob("*")}
