"""Serving the app with waitress."""

import errno
import logging
import secrets
import socket

# pyarrow would import this during the first click on Calls, and other threads meet it half made.
import pandas  # noqa: F401
from waitress.server import create_server

from colltrace.dashboard.address import Address
from colltrace.dashboard.app import create_app
from colltrace.dashboard.guard import TOKEN, Guard
from colltrace.dashboard.proxy import PublicUrl, bracketed
from colltrace.dashboard.traces import TraceCache
from colltrace.errors import ColltraceError

_USUAL_PORT = 8050
_THREADS = 8
_MAX_REQUEST_BYTES = 1 << 20
# Where to reach a server that listens on every address.
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int | None) -> socket.socket:
    """A listening socket. Without a port, it is on the usual one, or else any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    wanted = _USUAL_PORT if port is None else port
    try:
        return socket.create_server((host, wanted), family=family)
    except OSError as error:
        if error.errno != errno.EADDRINUSE or port == 0:
            raise ColltraceError(f"cannot listen on {host}: {error.strerror}") from None
    if port is None:
        return listen(host, 0)
    raise ColltraceError(f"port {port} is in use. Give another with --port, or leave --port out.")


class Server:
    """The app behind its guard, on a socket. It has a new token."""

    def __init__(
        self, traces: TraceCache, listener: socket.socket, host: str, public: PublicUrl | None
    ) -> None:
        token, port = secrets.token_hex(24), listener.getsockname()[1]
        origin, prefix = f"http://{bracketed(_LOOPBACK_OF.get(host, host))}:{port}", "/"
        if public:
            origin, prefix = public.origin, public.prefix
        self._home, self._token = origin + prefix, token
        app = create_app(traces, prefix)
        Guard(token, host, port, public).protect(app.server, app.csp_hashes())
        # A browser asks for more files at once than there are threads, which is no cause to warn.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            public.without_prefix(app.server) if public else app.server,
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )

    def url(self, run: str) -> str:
        """The address to open, with the token. It leads to this run, or else to the newest."""
        search = Address(run=run).href()
        if run:
            search += "&"
        return f"{self._home}{search}{TOKEN}={self._token}"

    def run(self) -> None:
        """Serve until Ctrl-C."""
        self._server.run()
