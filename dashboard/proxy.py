"""Serving behind a reverse proxy, such as JupyterHub's or Open OnDemand's."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from colltrace.errors import ColltraceError

_Application = Callable[[dict[str, Any], Any], Iterable[bytes]]  # as WSGI has it

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_NAME = re.compile(r"[a-z0-9_.:-]+")
_SAFE_IN_PATH = "/%@~+,=:!$*()"


@dataclass(frozen=True)
class PublicUrl:
    """The address at which a proxy serves the dashboard.

    `https://hub.example.org/user/ann/proxy/8050` has the `origin` "https://hub.example.org", the
    `host` "hub.example.org" and the `prefix` "/user/ann/proxy/8050/".
    """

    origin: str  # as a browser writes it
    host: str
    prefix: str

    @classmethod
    def parse(cls, text: str, port: int) -> "PublicUrl":
        """The address in a text, in which `{port}` stands for the port that is listened on."""
        mistake = ColltraceError(
            f"{text} is no address for --public-url. "
            "Write it like https://hub.example.org/user/ann/proxy/{port}/"
        )
        try:
            url = urlsplit(text.strip().replace("{port}", str(port)))
            host, public_port = url.hostname or "", url.port
        except ValueError:
            raise mistake from None
        if url.scheme not in _DEFAULT_PORTS or not _HOST_NAME.fullmatch(host):
            raise mistake
        if url.query or url.fragment:
            raise mistake
        origin = f"{url.scheme}://{bracketed(host)}"
        if public_port not in (None, _DEFAULT_PORTS[url.scheme]):
            origin += f":{public_port}"
        return cls(origin, host, quote(url.path.rstrip("/"), safe=_SAFE_IN_PATH) + "/")

    def without_prefix(self, application: _Application) -> _Application:
        """An application that takes the prefix off a path. Some proxies have done so already."""
        prefix = unquote(self.prefix, encoding="latin-1")  # as WSGI decodes a path

        def serve(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
            """Answer one request."""
            path = environ["PATH_INFO"]
            if f"{path}/".startswith(prefix):
                environ["PATH_INFO"] = "/" + path[len(prefix) :]
            return application(environ, start_response)

        return serve


def bracketed(host: str) -> str:
    """A host as it stands in a URL."""
    if ":" in host:
        return f"[{host}]"
    return host
