"""Which requests a limit, a rule or a waiver is about."""

import ipaddress
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, GetJsonSchemaHandler, model_validator

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import all_of, any_of, case, literal, literals, matches
from gateaudit.ingest.yaml_document import AnyCase, Settings, as_list
from gateaudit.policies.units import Status, status_sql

if TYPE_CHECKING:
    from gateaudit.policies.view import View

Item = TypeVar("Item")


class _OneOrMore:
    """Tells editors what `as_list` accepts."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        several = handler(schema)
        return {"anyOf": [several, several["items"], {"type": "null"}]}


Many = Annotated[tuple[Item, ...], BeforeValidator(as_list), _OneOrMore]


def _path(pattern: str) -> str:
    if not pattern.startswith(("/", "*")) or "?" in pattern:
        raise ValueError("a path starts with / or **, and has no query: use the key `query`")
    return pattern


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f"'{text}' is not an address or a range such as 10.0.0.0/8") from None


def _method(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_-]+", text):
        raise ValueError(f"'{text}' is not a method; write several as [GET, POST]")
    return text.upper()


def caller_key(text: str) -> str:
    """A whole SHA-256 names the same token as its first 16 digits."""
    digest = re.fullmatch(r"(?:sha256:)?([0-9a-fA-F]{16})(?:[0-9a-fA-F]{48})?", text)
    return digest[1].lower() if digest else text


PathPattern = Annotated[str, AfterValidator(_path)]
CallerKey = Annotated[str, AfterValidator(caller_key)]


class Match(Settings):
    """Every key that is set must hold. A list of matches holds if any of them does."""

    path: Many[PathPattern] = ()
    route: Many[str] = ()
    method: Many[Annotated[str, AfterValidator(_method)]] = ()
    host: Many[str] = ()
    query: dict[str, Many[str]] = {}
    authenticated: bool | None = None
    auth_scheme: Many[Annotated[Literal["bearer", "basic", "other", "none"], AnyCase]] = ()
    key_refused: bool | None = None
    caller: Many[CallerKey] = ()
    tier: Many[str] = ()
    ip: Many[Annotated[str, AfterValidator(_network)]] = ()
    status: Many[Status] = ()
    request_type: Many[str] = ()
    response_type: Many[str] = ()
    has_body: bool | None = None
    body: dict[str, str] = {}
    any: tuple["Match", ...] = ()
    exclude: "Match | None" = None

    @model_validator(mode="before")
    @classmethod
    def _list_is_any(cls, value: Any) -> Any:
        return {"any": value} if isinstance(value, list) else value or {}

    def walk(self) -> Iterator["Match"]:
        yield self
        for child in (*self.any, *filter(None, [self.exclude])):
            yield from child.walk()

    def probes(self) -> Iterator[Probe]:
        for each in self.walk():
            yield from (_body_probe(field, value) for field, value in each.body.items())

    def sql(self, view: "View") -> str:
        """NULL where the log cannot tell."""
        return view.shared(all_of(self._conditions(view)))

    def _conditions(self, view: "View") -> Iterator[str]:
        if self.method:
            yield view.where_logged("method", view.shared(f"method IN ({literals(self.method)})"))
        if self.status:
            yield view.where_logged("status", status_sql(self.status))
        if self.path:
            yield view.where_logged("path", any_of(view.shared(path_sql(p)) for p in self.path))
        if self.route:
            yield view.where_logged("path", f"route IN ({literals(self.route)})")
        if self.host:
            hosts = "|".join(re.escape(each.lower()).replace(r"\*", ".*") for each in self.host)
            yield matches("host", f"^(?:{hosts})$")
        for name, values in self.query.items():
            wanted = "|".join(re.escape(each).replace(r"\*", "[^&]*") for each in values)
            pattern = f"(?:^|&){re.escape(name)}=(?i:{wanted})(?:&|$)"
            named = f"contains(query, {literal(name + '=')})"
            yield view.shared(case([(named, matches("query", pattern))], "false"))
        yield from self._caller_conditions(view)
        for side, types in (("request", self.request_type), ("response", self.response_type)):
            if types:
                column = f"lower({side}_content_type)"
                found = any_of(f"contains({column}, {literal(each.lower())})" for each in types)
                yield f"coalesce({found}, {case([(view.logged(side, 'content-type'), 'false')])})"
        if self.has_body is not None:
            yield f"(request_body_bytes > 0 OR request_body_hash IS NOT NULL) = {self.has_body}"
        for field, value in self.body.items():
            probe = _body_probe(field, value)
            read = f"request_body_state = 'whole' AND {view.snapshot.captured(probe)}"
            yield f"coalesce({view.snapshot.probe(probe)}, {case([(read, 'false')])})"
        if self.any:
            yield any_of(each.sql(view) for each in self.any)
        if self.exclude is not None and self.exclude != Match():
            yield f"{self.exclude.sql(view)} IS NOT TRUE"

    def _caller_conditions(self, view: "View") -> Iterator[str]:
        known = "nullif(caller_kind, 'unknown')"
        if self.authenticated is not None:
            yield f"{known} {'<>' if self.authenticated else '='} 'guest'"
        if self.auth_scheme:
            yield f"auth_scheme IN ({literals(self.auth_scheme)})"
        if self.key_refused is not None:
            yield f"{view.key_refused()} = {self.key_refused}"
        if self.caller:
            named = any_of(
                f"{each} IN ({literals(self.caller)})" for each in ("caller", "caller_id", "token")
            )
            yield case([(f"{known} IS NOT NULL", f"coalesce({named}, false)")])
        if self.tier:
            yield (
                f"coalesce(lower(tier) IN ({literals(each.lower() for each in self.tier)}), false)"
            )
        if self.ip:
            yield view.address_in(self.ip)


# Built once here, its schema is shared. Otherwise each model that uses it builds its own.
Match.model_rebuild()


def _body_probe(field: str, value: str) -> Probe:
    return Probe("request_body", "test", (field,), f"^{re.escape(value)}$")


def path_sql(pattern: str) -> str:
    """`*` and `{name}` stay within a segment. `/**` is any number of segments, or none."""
    stem = pattern.removesuffix("/**").rstrip("/")
    if not re.search(r"[*{]", stem):
        below = "^@" if pattern.endswith("/**") else "="
        return f"(path {below} {literal(stem + '/')} OR path = {literal(stem)})"
    parts = {"/**": "(?:/.*)?", "**": ".*", "*": "[^/]*"}
    pieces = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\{\w*\})", pattern.rstrip("/"))
    regex = "".join(
        parts.get(piece, "[^/]+") if position % 2 else re.escape(piece)
        for position, piece in enumerate(pieces)
    )
    regex = re.sub(r"/\[\^/\]\*(?=/|\(|$)", "/[^/]+", regex)
    # The longest literal part rules most paths out before the pattern has to run.
    needle = literal(max(pieces[::2], key=len))
    return case([(f"NOT contains(path, {needle})", "false")], matches("path", f"^{regex}/?$"))
