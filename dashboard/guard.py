"""What stands between the network and the dashboard."""

import base64
import hmac
import ipaddress
import os
import secrets
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit import net_util

from gateaudit.core.errors import InputError
from gateaudit.dashboard.startup import PASSWORD_VARIABLE

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'; "
        "form-action 'self'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_COOKIE = "gateaudit"
_CHECK_PATH = "/_gateaudit"
_CHECK = b"<script>%s</script>" % (Path(__file__).parent / "proxy_check.js").read_bytes()
_HINDERS_APPENDING = (b"accept-encoding", b"if-none-match", b"if-modified-since", b"range")
_UNKNOWN_HOST = """\
gateaudit does not answer to the host name {host}.

Any website could otherwise point a name of its own at this machine, and read the dashboard.
To serve it under this name, set a password and allow the name:

    {variable}=... gateaudit dashboard --allow-host {host}
"""
_PROXY_LINES = """\
With nginx, put these lines beside proxy_pass:

    proxy_http_version 1.1;
    proxy_set_header Host $http_host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection "upgrade";
"""
_OTHER_ORIGIN = f"""\
gateaudit refused a request from a page at {{origin}}, since it was addressed to {{authority}}.

A proxy in front of the dashboard must pass on the browser's Host header, with its port.
{_PROXY_LINES}
Then start the dashboard with {PASSWORD_VARIABLE} set, and with --allow-host and the proxy's name.
"""
_NO_WEBSOCKET = f"""\
gateaudit could not open its WebSocket.

A proxy in front of the dashboard must pass WebSockets on.
{_PROXY_LINES}"""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:"))
    return None


def is_loopback(host: str | None) -> bool:
    address = _address(host or "")
    return address.is_loopback if address else host == "localhost"


def require_login_beyond_loopback(address: str | None, hosts: Iterable[str]) -> None:
    if not os.environ.get(PASSWORD_VARIABLE) and not all(map(is_loopback, [address, *hosts])):
        raise InputError(f"serving beyond loopback needs a login: set {PASSWORD_VARIABLE}")


def forbid_address_lookups() -> None:
    """Streamlit asks an outside service for this machine's address when an origin is unknown."""
    vars(net_util).update(get_external_ip=lambda: None, get_internal_ip=lambda: None)


def _with_proxy_check(send: Send) -> Send:
    """Appends the script to the app's page. Streamlit has no place for one that runs this early."""
    is_page = False

    async def send_with_script(message: Message) -> None:
        nonlocal is_page
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            is_download = "content-disposition" in headers
            if (
                is_page := headers.get("content-type", "").startswith("text/html")
                and not is_download
            ):
                del headers["content-length"]
        elif is_page and not message.get("more_body"):
            message["body"] = message.get("body", b"") + _CHECK
        await send(message)

    return send_with_script


class Guard:
    """Streamlit checks the Host only on its WebSocket, and lets any local page open that."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str]) -> None:
        self._app = app
        self._password = os.environ.get(PASSWORD_VARIABLE, "")
        self._hosts = {each.lower() for each in (*hosts, socket.gethostname())}
        self._ticket = secrets.token_urlsafe()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        request = HTTPConnection(scope)
        refusal, is_check = self._refusal(request), scope["path"].endswith(_CHECK_PATH)
        if scope["type"] == "websocket":
            if refusal is None and not is_check:
                return await self._app(scope, receive, send)
            await receive()
            if refusal is None:
                await send({"type": "websocket.accept"})
            return await send({"type": "websocket.close", "code": 1008 if refusal else 1000})
        if refusal or is_check:
            # The check shows this text only if its WebSocket then fails.
            return await (refusal or PlainTextResponse(_NO_WEBSOCKET))(scope, receive, send)
        if "text/html" in request.headers.get("accept", ""):
            scope["headers"] = [e for e in scope["headers"] if e[0] not in _HINDERS_APPENDING]
            send = _with_proxy_check(send)
        return await self._app(scope, receive, self._with_headers(request, send))

    def _with_headers(self, request: HTTPConnection, send: Send) -> Send:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if self._password:
                    # Not every browser repeats a password on a WebSocket.
                    cookie = f"{_COOKIE}={self._ticket}; Path=/; HttpOnly; SameSite=Strict"
                    is_secure = request.headers.get("x-forwarded-proto") == "https"
                    headers.append("Set-Cookie", cookie + "; Secure" * is_secure)
            await send(message)

        return send_with_headers

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        authority = request.headers.get("host", "").lower()
        host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
        # A DNS rebinding attack needs a host name, so with a login a bare address is safe.
        known = is_loopback(host) or bool(
            self._password and (host in self._hosts or _address(host))
        )
        origin = request.headers.get("origin", f"//{authority}").lower().partition("//")[2]
        if not known or origin != authority:
            text = _OTHER_ORIGIN if known else _UNKNOWN_HOST
            names = {"host": host, "origin": origin, "authority": authority}
            return PlainTextResponse(
                text.format(**names, variable=PASSWORD_VARIABLE), 403, _HEADERS
            )
        if self._password and not self._is_logged_in(request):
            return PlainTextResponse(
                "Log in.", 401, {"WWW-Authenticate": 'Basic realm="gateaudit", charset="UTF-8"'}
            )
        return None

    def _is_logged_in(self, request: HTTPConnection) -> bool:
        offered = b""
        with suppress(ValueError):
            offered = base64.b64decode(request.headers.get("authorization", "")[6:]).partition(
                b":"
            )[2]
        ticket = request.cookies.get(_COOKIE, "").encode()
        return hmac.compare_digest(offered, self._password.encode()) or hmac.compare_digest(
            ticket, self._ticket.encode()
        )
