"""Serving the app with waitress."""

import errno
import logging
import secrets
import socket

# pyarrow would import this during the first click on Calls, and other threads meet it half made.
import pandas  # noqa: F401
from waitress.server import create_server

from colltrace.dashboard.app import create_app
from colltrace.dashboard.guard import TOKEN, Guard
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
    """The app behind its guard, on a socket. `url` is its address, with a new token."""

    def __init__(self, traces: TraceCache, listener: socket.socket, host: str) -> None:
        token, port = secrets.token_hex(24), listener.getsockname()[1]
        name = _LOOPBACK_OF.get(host, host)
        if ":" in name:
            name = f"[{name}]"
        self.url = f"http://{name}:{port}/?{TOKEN}={token}"
        app = create_app(traces)
        Guard(token, host, port).protect(app.server, app.csp_hashes())
        # A browser asks for more files at once than there are threads, which is no cause to warn.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            app.server,
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )

    def run(self) -> None:
        """Serve until Ctrl-C."""
        self._server.run()
