"""Keeping other users of a shared machine, and other web pages, away from a trace."""

import hmac
import ipaddress
import socket
from collections.abc import Iterable
from html import escape
from urllib.parse import urlsplit

from flask import Flask, Response, request

from colltrace.dashboard.proxy import PublicUrl

TOKEN = "token"

_POLICY = (
    "default-src 'self'; script-src 'self' {scripts}; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; font-src 'self' data:; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
_OTHER_HOST = (
    "This dashboard does not answer to that host name. Use the printed address, "
    "or behind a proxy, start it with --public-url."
)
_LOGIN = """<!DOCTYPE html><html lang="en"><title>colltrace</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">
<body style="font: 15px/1.5 system-ui, sans-serif; max-width: 34em; margin: 15vh auto;
padding: 1em">
<h2>This dashboard needs its token</h2>
<p>It is at the end of the address that <code>colltrace dashboard</code> printed.</p>
<form>{view}<input name="token" type="password" size="28" aria-label="Token" autofocus>
<button>Open</button></form></body></html>"""


class Guard:
    """Admits a request that names this machine or its proxy, and brings the token.

    The token may be in the URL or in the cookie.
    """

    def __init__(self, token: str, host: str, port: int, public: PublicUrl | None = None) -> None:
        self._token, self._public = token, public
        self._cookie = f"colltrace-{port}"  # browsers share a host's cookies among its ports
        self._names = {"localhost", host.lower()}
        self._is_local = host == "localhost" or _is_address(host, loopback_only=True)
        if not self._is_local:
            self._names.add(socket.gethostname().lower())
        if public:
            self._names.add(public.host)

    def protect(self, server: Flask, script_hashes: Iterable[str]) -> None:
        """Check every request to a server, and let its pages run only its own and these scripts."""
        policy = _POLICY.format(scripts=" ".join(script_hashes))
        # Ahead of Dash's own hooks, so that none of its code runs for a stranger.
        server.before_request_funcs.setdefault(None, []).insert(0, self._refusal)
        server.after_request(lambda response: self._add_headers(response, policy))

    def _refusal(self) -> Response | None:
        """The answer that turns the current request away, or None to admit it."""
        host = request.headers.get("Host", "")
        if not self._is_own_host(host):
            return Response(_OTHER_HOST, 400, mimetype="text/plain")
        if not self._is_own_origin(request.headers.get("Origin"), host):
            return Response("Another site may not use this dashboard.", 403, mimetype="text/plain")
        if self._is_token(request.args.get(TOKEN)):
            return None
        if self._is_token(request.cookies.get(self._cookie)):
            return None
        return _login_page()

    def _is_own_host(self, host: str) -> bool:
        """Whether a Host header names this machine.

        Any port will do, since a tunnel may change it. So will an address: only a name can be
        rebound to this machine by another site.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if name in self._names:
            return True
        return _is_address(name, loopback_only=self._is_local)

    def _is_own_origin(self, origin: str | None, host: str) -> bool:
        """Whether a request comes from the dashboard's own page. A proxy may have changed Host."""
        if origin is None or origin.partition("://")[2] == host:
            return True
        return self._public is not None and origin == self._public.origin

    def _is_token(self, offered: str | None) -> bool:
        """Whether a text is the token. The time taken does not tell how near it came."""
        if offered is None:
            return False
        return hmac.compare_digest(offered.encode(), self._token.encode())

    def _add_headers(self, response: Response, policy: str) -> Response:
        """Give a response the security headers, and the cookie if its URL held the token."""
        if self._is_token(request.args.get(TOKEN)):
            self._set_cookie(response)
        response.headers["Content-Security-Policy"] = policy
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        return response

    def _set_cookie(self, response: Response) -> None:
        """Have the browser keep the token, and send it to nobody else behind the same proxy."""
        path, is_secure = "/", False
        if self._public:
            path = self._public.prefix.rstrip("/") or "/"
            is_secure = self._public.origin.startswith("https:")
        response.set_cookie(
            self._cookie, self._token, path=path, secure=is_secure, httponly=True, samesite="Lax"
        )


def _is_address(name: str, *, loopback_only: bool) -> bool:
    """Whether a host's name is an IP address, and if asked, one of the loopback."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    if loopback_only:
        return address.is_loopback
    return True


def _login_page() -> Response:
    """A form that asks for the token, and keeps the view that a shared link asked for."""
    view = "".join(
        f'<input type="hidden" name="{escape(name)}" value="{escape(value)}">'
        for name, value in request.args.items()
        if name != TOKEN
    )
    return Response(_LOGIN.format(view=view), 403, mimetype="text/html")
