"""A first `gateaudit.yaml`, how well its limits fit the log, and what else to log."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateaudit.core.errors import PolicyError
from gateaudit.core.units import SECOND
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.writing import Raw, comment, limits_text, section
from gateaudit.policies.loader import DEFAULT
from gateaudit.policies.model import Policy
from gateaudit.policies.routes.learning import ID
from gateaudit.replay.whatif.inference.guesses import Guess
from gateaudit.replay.whatif.study import study
from gateaudit.reports.document import Block, Heading, Item, counted
from gateaudit.reports.simulation import agreement_line
from gateaudit.store.snapshot import Snapshot

_EXAMPLE_LIMIT = """\
# The limits to replay. `like` names your limiter, and sets all but the numbers.
# limits:
#   - {name: api, like: nginx, key: ip, rate: 10/second, burst: 20, nodelay: true}
"""
_EXAMPLE_API = "# openapi: openapi.json\n"
_EXAMPLE_RULES = f"""\
# The preset `{DEFAULT}` applies; `gateaudit rules` lists its rules. Add your API's own promises:
# rules:
#   leak.field: {{fields: [password_hash, refresh_token]}}
#   header.missing: {{require: [X-Request-Id]}}
"""


class _Wish(NamedTuple):
    purpose: str
    nginx: str
    haproxy: str = ""
    traefik: str = ""
    envoy: str = ""
    kong: str = ""


_KEEP_HEADERS = "accessLog: {format: json, fields: {headers: {defaultMode: keep}}}"
_FILE_LOG = "plugins: [{name: file-log, config: {path: /var/log/kong/access.jsonl}}]"
_WISHES = {
    "time": _Wish(
        "Times in milliseconds, to tell which requests a limit refuses",
        "msec=$msec",
        "option httplog",
        "accessLog: {format: json}",
        'start_time: "%START_TIME%"',
        _FILE_LOG,
    ),
    "duration_ms": _Wish(
        "Durations, to know when each request arrived",
        "rt=$request_time",
        "option httplog",
        "accessLog: {format: json}",
        'duration: "%DURATION%"',
        _FILE_LOG,
    ),
    "caller": _Wish(
        "The credential, for use by caller and limits by key",
        'key="$http_x_api_key" auth="$http_authorization"',
        "capture request header X-Api-Key len 128",
        _KEEP_HEADERS,
        'http_x_api_key: "%REQ(X-API-KEY)%"',
        _FILE_LOG,
    ),
    "host": _Wish(
        "The host, to tell servers apart",
        "host=$host",
        "capture request header Host len 128",
        "accessLog: {format: json}",
        'authority: "%REQ(:AUTHORITY)%"',
    ),
    "refused_by": _Wish(
        "Who refused, to tell the limiter's answers from the backend's",
        "limit=$limit_req_status upstream=$upstream_status",
        envoy='response_flags: "%RESPONSE_FLAGS%"',
    ),
    "response_header_names": _Wish(
        "Response headers, for the header and retry rules",
        'retry_after="$sent_http_retry_after" type="$sent_http_content_type"',
        "capture response header Retry-After len 32",
        _KEEP_HEADERS,
        'sent_http_retry_after: "%RESP(RETRY-AFTER)%"',
        _FILE_LOG,
    ),
    "response_body_state": _Wish(
        "Response bodies, for the leak and error rules",
        'body="$resp_body", with the Lua lines of "What to log" in the manual',
        kong='response.body under custom_fields_by_lua, as in "What to log" in the manual',
    ),
}
_PLACES = {
    "nginx": "Add to nginx's log_format, to check more",
    "envoy": "Add to the access log's json_format, to check more",
}


@dataclass(frozen=True)
class Draft:
    """What is known so far of a first policy."""

    logs: Raw
    imported: Imported | None
    openapi: str | None = None
    inferred: Guess | None = None
    routes: Sequence[str] = ()

    @property
    def text(self) -> str:
        start = comment("Every gateaudit command in this folder reads this, unless given --policy.")
        start += "version: 1\n"
        if imported := self.imported:
            start += comment(
                f"The limits come from {imported.files[0].name}, and can go back there."
            )
            start += f"gateway: {imported.gateway}\n"
        defaults = comment("Defaults for LOG, --log-format, --timezone and --trusted-proxies.")
        defaults += section("logs", self.logs) or "# logs: {paths: [logs/]}\n"
        return "\n".join([start, defaults, self._routes(), self._limits(), _EXAMPLE_RULES])

    def _routes(self) -> str:
        if self.openapi:
            return f"openapi: {json.dumps(self.openapi, ensure_ascii=False)}\n"
        if not self.routes:
            return comment("To check responses against the API's own description:") + _EXAMPLE_API
        # The first pattern that fits names a request, so literal segments go before parameters.
        ordered = sorted(self.routes, key=lambda route: [(e == ID, e) for e in route.split("/")])
        routes = {each: each for each in ordered if "*" not in each}
        return comment("Learned from the log. The first that fits counts.") + section(
            "routes", routes
        )

    def _limits(self) -> str:
        if self.imported:
            return limits_text(self.imported)
        if not self.inferred:
            return _EXAMPLE_LIMIT
        own = self.inferred.policy.model_dump(mode="json", exclude_defaults=True)
        limits = "".join(section(key, own.get(key, {})) for key in ("limits", "callers"))
        return (
            comment(f"Inferred from the log: {agreement_line(self.inferred.agreement)}.") + limits
        )


def fit_blocks(snapshot: Snapshot, policy: Policy) -> Iterator[Block]:
    try:
        found = study(snapshot, policy)
    except PolicyError as reason:
        yield f"Its limits cannot be replayed on this log: {reason}."
        return
    simulation = found.simulation
    if simulation.agreement.observed:
        yield f"Replayed, {agreement_line(simulation.agreement)}."
    else:
        refused = counted(simulation.limited, "request")
        yield f"The log has no refusals to compare with. Replayed, its limits refuse {refused}."
    yield from (Item("-", each) for each in (*found.hints, *found.notes, *simulation.problems))


def logging_blocks(snapshot: Snapshot, policy: Policy) -> Iterator[Block]:
    lacking = {each for each in _WISHES if each not in snapshot.columns}
    lacking -= {"caller"} if policy.identity.caller else set()
    lacking |= {"time"} if any(e.resolution_us >= SECOND for e in snapshot.traits) else set()
    formats = " ".join(each.format for each in snapshot.sources).replace("combined", "nginx")
    detected = next((each for each in _Wish._fields if each in formats), None)
    gateway = policy.gateway or detected
    if lacking:
        yield Heading(_PLACES.get(gateway or "", "To check more, also log"))
    for wish in (each for name, each in _WISHES.items() if name in lacking):
        line = getattr(wish, gateway) if gateway else ""
        if line or not gateway:
            yield Item("-", wish.purpose, [line] * bool(line))
