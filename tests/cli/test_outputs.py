"""What holds for all that the commands write: text stays text, secrets stay hidden."""

import io
import json
import sys

import pytest

from colltrace.cli import main
from support import screens
from support.cli import SAMPLES
from support.screens import COMMANDS, CONTROLS, RAW_CONTROLS, SECRET, SPELLED_OUT

FOR_PEOPLE = [name for name in COMMANDS if name != "json"]  # which gives programs the text itself


@pytest.fixture(scope="module")
def controls(tmp_path_factory):
    return screens.text_everywhere(tmp_path_factory.mktemp("traces") / CONTROLS, CONTROLS)


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return screens.text_everywhere(tmp_path_factory.mktemp("traces") / "模型", "é模型")


def strings_in(value):
    """Every string in a JSON value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


@pytest.fixture
def on_terminal(monkeypatch):
    """Runs a command on a terminal of some encoding, and gives its status and all its bytes."""

    def run(encoding, *arguments):
        terminal = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["colltrace", *map(str, arguments)])
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            with pytest.raises(SystemExit) as leaving:
                main()
        return leaving.value.code, terminal.buffer.getvalue()

    monkeypatch.setenv("COLUMNS", "200")
    return run


@pytest.mark.parametrize("name", FOR_PEOPLE)
def test_control_and_direction_characters_are_spelled_out(cli, controls, name):
    text = cli(*COMMANDS[name], controls).out
    if name == "perfetto":  # its viewer shows the decoded strings
        text = " ".join(strings_in(json.loads(text)))
    assert SPELLED_OUT in text
    assert not RAW_CONTROLS & set(text)


def test_json_gives_programs_the_text_itself_and_a_terminal_only_escapes(cli, controls):
    text = cli("analyze", "--json", controls).out
    assert json.loads(text)["run"].startswith(CONTROLS)
    assert text.rstrip("\n").isprintable()


def test_a_folder_whose_name_is_not_unicode_is_exported(cli, tmp_path):
    trace = screens.late_rank(tmp_path / "trace").rename(tmp_path / "caf\udce9")
    assert r"<title>colltrace: caf\udce9</title>" in cli("export", trace, "-o", "-").out


@pytest.mark.parametrize("name", COMMANDS)
def test_a_secret_in_an_older_trace_is_not_shown(cli, tmp_path, name):
    ran = cli(*COMMANDS[name], screens.with_secrets(tmp_path))
    assert "job.py" in ran.out
    assert SECRET not in ran.out + ran.err
    if name in ("analyze", "json", "html"):
        assert "fetch(url, token=" in ran.out


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", r"\xe9\u6a21"), ("latin-1", r"é\u6a21")])
@pytest.mark.parametrize("name", ["analyze", "show", "listing", "watch", "stats"])
def test_what_a_terminal_cannot_encode_is_spelled_out(on_terminal, foreign, encoding, shown, name):
    _, written = on_terminal(encoding, *COMMANDS[name], foreign)
    assert shown in written.decode(encoding)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
@pytest.mark.parametrize("name", ["json", "csv", "html", "perfetto"])
def test_data_is_written_on_any_terminal(on_terminal, foreign, encoding, name):
    status, written = on_terminal(encoding, *COMMANDS[name], foreign)
    assert status == (1 if name == "json" else 0)
    assert b".py" in written


def test_an_error_names_its_path_on_an_ascii_terminal(on_terminal, tmp_path):
    status, written = on_terminal("ascii", "analyze", tmp_path / "模型")
    assert status == 2
    assert r"\u6a21\u578b does not exist" in written.decode("ascii")


def test_microseconds_keep_the_columns_of_an_ascii_table(on_terminal):
    _, unicode = on_terminal("utf-8", "stats", SAMPLES / "healthy")
    _, written = on_terminal("ascii", "stats", SAMPLES / "healthy")
    assert "µs" in unicode.decode()
    assert written.decode("ascii") == unicode.decode().replace("µs", "us")


def test_sides_at_one_line_show_the_library_frames_at_which_they_part(cli, tmp_path):
    lines = cli("analyze", screens.parted_in_a_library(tmp_path)).out.splitlines()
    frames = [" ".join(line.split()) for line in lines if line.lstrip().startswith("trainer.py")]
    assert frames == [
        *("trainer.py:508 in evaluate", "trainer.py:40 in train"),
        *("trainer.py:513 in training_step", "trainer.py:30 in train"),
    ]


@pytest.mark.parametrize(
    ("make", "status", "words"),
    [
        (screens.late_rank, "undecided", "anks wait, but no fault is proven"),
        (lambda _: SAMPLES / "healthy", "ok", "o fault found"),
    ],
)
def test_terminal_live_table_and_page_give_one_status(cli, tmp_path, make, status, words):
    trace = make(tmp_path)
    checks = "checked for order, arguments, waits, requests, settings and stragglers"
    page = cli("export", trace, "-o", "-").out
    assert f'<span class="severity">{status}</span>' in page
    printed = [cli("analyze", trace).out, cli("watch", trace).out]
    assert all(f"{status}: " in text for text in printed)
    for text in (page, *printed):
        assert words in text
        assert checks in text
