"""What programs may rely on. Add to these lists; never take away."""

import inspect
import json

import pytest

import colltrace
from colltrace.cli import COMMANDS, cli
from support.cli import ROOT, SAMPLES

ANALYSIS = "--ignore --must-agree --stall-limit --min-slowdown --min-delay"
FLAGS = {
    "analyze": f"--json --all --exclude-hosts --run --scheduler {ANALYSIS}",
    "show": "--group --seq --context --ranks --op --step --run",
    "run": f"--dir --serve --linger --kill-on-hang --grace --on-hang {ANALYSIS}",
    "watch": f"--hosts --json --metrics --kill-on-hang --grace --on-hang --run {ANALYSIS}",
    "serve": "--listen",
    "gather": "--hosts",
    "dashboard": f"--hosts --port --host --public-url --run {ANALYSIS}",
    "stats": "--csv --json --run",
    "diff": "--json --all --max-slowdown --min-slowdown --min-delay --good-run --bad-run",
    "export": f"--format -o --output --run {ANALYSIS}",
    "seal": "--ended",
    "convert": "",
    "demo": "--list --dir",
    "doctor": "",
    "mpi-library": "",
    "nccl-plugin": "",
    "build-native": "",
}
PARAMETERS = {
    "load": "path run",
    "analyze": "trace scheduler options",
    "diff": "good bad max_slowdown min_slowdown min_delay",
    "step": "",
    "TraceWriter": "folder world_size run hosts",
    "TraceWriter.add_group": "self name ranks",
    "TraceWriter.add_call": "self rank op issued_ns done_ns wait_ns group step nbytes dtype "
    "reduce_op root peer tag stack",
    "TraceWriter.close": "self",
}
REPORT = (
    "schema world_size calls unchecked findings consequences run runs running silenced status "
    "action attempts step_time checks"
)
FRAME = "file line function source library replays"
FINDING = "kind severity summary hint culprits sides blocked details group seq step"
COLUMNS = (
    "rank group seq op nbytes dtype shapes out_nbytes reduce_op root peer tag in_splits out_splits "
    "members is_async thread owner api site call step issued_ns wait_ns done_ns completion"
)


@pytest.mark.parametrize("name", COMMANDS)
def test_flags(name):
    flags = {flag for parameter in cli.get_command(None, name).params for flag in parameter.opts}
    assert {flag for flag in flags if flag.startswith("-")} == set(FLAGS[name].split())


def test_commands():
    assert set(COMMANDS) == set(FLAGS)


def test_python_names():
    assert set(colltrace.__all__) == {
        "ColltraceError",
        *(name.split(".")[0] for name in PARAMETERS),
    }
    for name, parameters in PARAMETERS.items():
        owner, _, method = name.partition(".")
        function = getattr(colltrace, owner)
        signature = inspect.signature(getattr(function, method) if method else function)
        assert list(signature.parameters) == parameters.split()


def test_a_trace():
    trace = colltrace.load(SAMPLES / "healthy")
    assert (trace.world_size, trace.ranks, trace.run, trace.runs) == (
        4,
        [0, 1, 2, 3],
        "healthy",
        ["healthy"],
    )
    assert set(trace.calls().columns) == set(COLUMNS.split())


def test_a_report():
    options = {
        "ignore": "a_kind",
        "must_agree": [],
        "stall_limit": 9,
        "min_slowdown": 1.1,
        "min_delay": 0.01,
    }
    report = colltrace.analyze(SAMPLES / "two_models", **options)
    printed = json.loads(json.dumps(report.to_dict()))
    first = printed["findings"][0]
    assert (set(printed), printed["schema"]) == (set(REPORT.split()), 1)
    assert set(first) == {*FINDING.split(), "began_at"}
    assert set(first["sides"][0]) == {"ranks", "what", "stack"}
    assert set(first["sides"][0]["stack"][0]) == set(FRAME.split())
    assert all(hasattr(report, name) for name in [*REPORT.split()[1:], "alarms"])
    assert all(hasattr(report.findings[0], name) for name in FINDING.split())


def test_one_name_may_stand_for_a_list():
    assert colltrace.analyze(SAMPLES / "two_models", ignore="order_mismatch").silenced == 1


def test_every_command_and_flag_is_in_the_docs():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    words = [f"colltrace {name}" for name in FLAGS] + " ".join(FLAGS.values()).split()
    assert [word for word in words if word not in docs] == []
