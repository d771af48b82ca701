"""Serving the app with waitress."""

import errno
import gzip
import logging
import secrets
import socket
from functools import lru_cache

from flask import Response, request
from waitress.server import create_server

from colltrace.dashboard.app import create_app
from colltrace.dashboard.guard import TOKEN, Guard
from colltrace.dashboard.shelf import Shelf
from colltrace.errors import ColltraceError

_USUAL_PORT = 8050
_SMALL_BYTES = 2048
_MAX_REQUEST_BYTES = 1 << 20
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int | None) -> socket.socket:
    """Without a port, takes the usual one or else any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, _USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if error.errno != errno.EADDRINUSE or port == 0:
            raise ColltraceError(f"cannot listen on {host}: {error.strerror}") from None
    if port is None:
        return listen(host, 0)
    raise ColltraceError(f"port {port} is in use. Give another with --port, or leave --port out.")


class Server:
    def __init__(self, shelf: Shelf, listener: socket.socket, host: str) -> None:
        token, port = secrets.token_hex(24), listener.getsockname()[1]
        name = _EVERY_ADDRESS.get(host, host)
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{port}/?{TOKEN}={token}"
        app = create_app(shelf)
        app.server.after_request(_compress)
        Guard(token, host, port).protect(app.server, app.csp_hashes())
        # A browser asks for more files at once than there are threads, which is no cause to warn.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            app.server, sockets=[listener], threads=8, max_request_body_size=_MAX_REQUEST_BYTES
        )

    def run(self) -> None:
        """Until Ctrl-C."""
        self._server.run()


def _compress(response: Response) -> Response:
    """The browser is often at the far end of an SSH tunnel."""
    if response.direct_passthrough or not request.accept_encodings["gzip"]:
        return response
    body = response.get_data()
    if len(body) > _SMALL_BYTES:
        is_script = request.path.endswith(".js")
        response.set_data(_zipped_script(body) if is_script else gzip.compress(body, 1))
        response.headers["Content-Encoding"] = "gzip"
        response.vary.add("Accept-Encoding")
    return response


@lru_cache(maxsize=32)
def _zipped_script(body: bytes) -> bytes:
    return gzip.compress(body, 4)
