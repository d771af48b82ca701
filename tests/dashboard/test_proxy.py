"""The dashboard behind nginx on loopback, acting as JupyterHub and Open OnDemand do."""

import os
import shutil
import socket
import subprocess
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from colltrace.dashboard.proxy import PublicUrl
from colltrace.errors import ColltraceError
from support.cli import SAMPLES
from support.dashboard import Visitor, fetch, serving
from support.launch import wait_until

HOST = "hub.localhost"  # Chromium takes any such name for the loopback
_CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy; proxy_buffering off;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{  # takes the prefix off, and passes the browser's Host on
    listen 127.0.0.1:{stripping};
    location {prefix} {{ proxy_pass http://127.0.0.1:{port}/; proxy_set_header Host $http_host; }}
  }}
  server {{  # leaves the prefix, and names the dashboard's machine as Host
    listen 127.0.0.1:{keeping};
    location {prefix} {{ proxy_pass http://127.0.0.1:{port}; }}
  }}
}}
"""


class Proxied(NamedTuple):
    printed: str
    prefix: str
    stripping: str  # the two proxies, by their addresses
    keeping: str


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need nginx")
    folder, (stripping, keeping) = tmp_path_factory.mktemp("nginx"), free_ports()
    public = f"--public-url=http://{HOST}:{stripping}/user/ann@lab/proxy/{{port}}"
    with serving(SAMPLES / "stuck_rank", public, "--run=stuck_rank") as printed:
        prefix = urlsplit(printed).path
        ports = {"stripping": stripping, "keeping": keeping, "port": prefix.split("/")[-2]}
        (folder / "nginx.conf").write_text(_CONFIGURATION.format(prefix=prefix, **ports))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                wait_until(lambda: is_listening(keeping))
                yield Proxied(
                    printed, prefix, *(f"http://127.0.0.1:{n}" for n in (stripping, keeping))
                )
            finally:
                process.kill()


@pytest.mark.job
@pytest.mark.browser
def test_the_printed_address_works_through_the_proxy_and_asks_for_nothing_outside_it(
    chromium, proxied
):
    visitor = Visitor(chromium, proxied.printed)
    page = visitor.open()
    expect(page.locator(".finding h2").first).to_contain_text("Rank 3 is stuck")
    visitor.click("text=See step 5 in time")
    expect(page.locator("#timeline")).to_contain_text("culprit: rank 3")
    visitor.click("nav a:has-text('Calls')")
    assert page.url.startswith(proxied.printed.partition("?")[0])
    assert "token" not in page.url
    assert "?run=stuck_rank&token=" in proxied.printed
    assert [cookie["path"] for cookie in visitor.context.cookies()] == [proxied.prefix[:-1]]
    assert visitor.faults == []
    visitor.context.close()


@pytest.mark.job
@pytest.mark.parametrize("style", ["stripping", "keeping"])
def test_either_style_of_proxy_is_served_and_only_with_the_token(proxied, style):
    proxy, printed = getattr(proxied, style), urlsplit(proxied.printed)
    own = {"Host": printed.netloc, "Origin": f"http://{printed.netloc}"}
    layout = f"{proxied.prefix}_dash-layout"
    assert fetch(proxy, proxied.prefix, **own)[0] == fetch(proxy, layout, **own)[0] == 403
    _, headers, body = fetch(proxy, f"{proxied.prefix}?{printed.query}", **own)
    assert f'src="{proxied.prefix}assets/navigation.js' in body.decode()
    own["Cookie"] = headers["Set-Cookie"].partition(";")[0]
    assert fetch(proxy, layout, **own)[1]["Content-Type"] == "application/json"
    assert fetch(proxy, layout, **own | {"Origin": "http://other.localhost"})[0] == 403


@pytest.mark.job
def test_no_other_host_name_is_answered(proxied):
    path = f"{proxied.prefix}?{urlsplit(proxied.printed).query}"
    status, _, body = fetch(proxied.stripping, path, Host="other.localhost")
    assert (status, b"--public-url" in body) == (400, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://Hub.test:443/a b/{port}", ("https://hub.test", "hub.test", "/a%20b/7/")),
        ("http://[::1]:81", ("http://[::1]:81", "::1", "/")),
    ],
)
def test_a_public_url_is_read_as_a_browser_writes_it(text, expected):
    assert PublicUrl.parse(text, 7) == PublicUrl(*expected)


@pytest.mark.parametrize("text", ["", "hub.test/x", "/proxy/1", "http://hub.test:x", "http://h/?a"])
def test_a_bad_public_url_is_explained(text):
    with pytest.raises(ColltraceError, match="Write it like https://"):
        PublicUrl.parse(text, 7)
