"""What stands between the network and the dashboard."""

import base64
import hmac
import ipaddress
import os
import secrets
import socket
from collections.abc import Iterable
from contextlib import suppress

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

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if self._password:
                    # Not every browser repeats a password on a WebSocket.
                    headers.append(
                        "Set-Cookie", f"{_COOKIE}={self._ticket}; Path=/; HttpOnly; SameSite=Strict"
                    )
            await send(message)

        refusal = self._refusal(HTTPConnection(scope))
        if refusal is None:
            return await self._app(scope, receive, send_with_headers)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        return await refusal(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        authority = request.headers.get("host", "").lower()
        host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
        # A DNS rebinding attack needs a host name, so with a login a bare address is safe.
        known = is_loopback(host) or bool(
            self._password and (host in self._hosts or _address(host))
        )
        origin = request.headers.get("origin", f"//{authority}").lower().partition("//")[2]
        if not known or origin != authority:
            return PlainTextResponse("Unknown host or origin. See --allow-host.", 403)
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
