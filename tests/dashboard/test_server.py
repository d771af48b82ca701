"""Who is served, and what is said when nothing can be."""

import gzip
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from flask import Flask

from colltrace.dashboard.guard import Guard
from colltrace.dashboard.server import listen
from support.dashboard import fetch

pytestmark = pytest.mark.job


@pytest.fixture
def cookie(url):
    return fetch(url, f"/?{urlsplit(url).query}")[1]["Set-Cookie"].partition(";")[0]


def test_the_printed_address_is_on_loopback_and_sets_a_cookie_that_scripts_cannot_read(url):
    status, headers, _ = fetch(url, f"/?{urlsplit(url).query}")
    assert (urlsplit(url).hostname, status, headers["Server"]) == ("127.0.0.1", 200, "waitress")
    assert len(urlsplit(url).query) >= len("token=") + 32
    assert "HttpOnly" in headers["Set-Cookie"]
    assert "default-src 'self'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "path", ["/", "/_dash-layout", "/_dash-dependencies", "/assets/dashboard.js"]
)
def test_nothing_is_served_without_the_token(url, cookie, path):
    assert fetch(url, path, Cookie=cookie)[0] == 200
    assert fetch(url, path)[0] == 403
    assert fetch(url, f"{path}?token=wr%C3%B6ng")[0] == 403
    assert fetch(url, path, Cookie=cookie[:-1])[0] == 403


def test_callbacks_need_the_token_and_the_dashboards_own_origin(url, cookie):
    path = "/_dash-update-component"
    assert fetch(url, path, "POST")[0] == 403
    assert fetch(url, path, "POST", Cookie=cookie, Origin="http://127.0.0.1:1")[0] == 403


def test_a_shared_link_asks_for_the_token_and_keeps_its_view_as_text(url):
    body = fetch(url, "/?view=waits&group=%22%3E%3Cb%3E")[2].decode()
    assert '<input type="hidden" name="view" value="waits">' in body
    assert "<b>" not in body


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("evil.test", 400),
        ("localhost.test", 400),
        ("[", 400),
    ],
)
def test_only_this_machines_names_are_answered_on_any_port(url, cookie, host, status):
    assert fetch(url, "/", Cookie=cookie, Host=host)[0] == status


def test_beyond_loopback_the_machines_own_name_is_answered_too():
    app = Flask(__name__)
    app.get("/")(lambda: "served")
    Guard("secret", "0.0.0.0", 1).protect(app, [])
    hosts = (socket.gethostname(), "192.0.2.7:1", "evil.test")
    answers = [app.test_client().get("/?token=secret", headers={"Host": host}) for host in hosts]
    assert [answer.status_code for answer in answers] == [200, 200, 400]


@pytest.mark.parametrize("path", ["/assets/../guard.py", "/assets/%2e%2e/guard.py", "/guard.py"])
def test_no_file_is_served_because_a_request_names_it(url, cookie, path):
    assert b"class Guard" not in fetch(url, path, Cookie=cookie)[2]


def test_answers_are_compressed_for_a_browser_that_asks(url, cookie):
    _, headers, body = fetch(url, "/", Cookie=cookie, Accept_Encoding="gzip")
    assert headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(body).startswith(b"<!DOCTYPE html>")


def refusal(*arguments):
    command = [sys.executable, "-m", "colltrace", "dashboard", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


def test_a_busy_port_gives_one_clear_line(traces):
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in refusal(traces, "--port", port)


def test_an_unreadable_trace_gives_one_clear_line(traces):
    assert "r0.0.parquet cannot be read" in refusal(traces / "ruined", "--port", 0)


def test_without_a_port_a_second_dashboard_finds_a_free_one():
    with listen("127.0.0.1", None) as first, listen("127.0.0.1", None) as second:
        assert first.getsockname() != second.getsockname()
