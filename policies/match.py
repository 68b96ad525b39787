"""Which requests a limit, a rule or a waiver is about, as a policy states it."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from gateaudit.core.units import Status
from gateaudit.core.yaml_document import AnyCase, Many, Section
from gateaudit.policies.origins import path_probe, prefix_probe, probe_of
from gateaudit.policies.patterns import AnchoredRegex, any_value, checked_anchored
from gateaudit.store.plan import Probe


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


def is_blank(value: Any) -> bool:
    """Whether a setting was left empty, or has an item that was."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value in (None, "", [], {}) or any(each in (None, [], {}) for each in items)


def _body_field(name: str) -> str:
    if not re.fullmatch(r"[^\s.*,\[\]$][^.*,\[\]]*(?:\.[^.*,\[\]]+)*", name):
        raise ValueError(
            f"'{name}' is not one field: write its place as in error.code or items.0.id"
        )
    return name


def _value(text: str) -> str:
    if text.startswith("~"):
        checked_anchored(text[1:])
    if text.startswith(DIGEST) and caller_key(text) == text:
        raise ValueError(f"{DIGEST} takes the first 16, or all 64, hexadecimal digits")
    return text


DIGEST = "sha256:"
"""Before the fingerprint of a value that a policy should not hold."""

Value = Annotated[str, AfterValidator(_value)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
BodyField = Annotated[str, AfterValidator(_body_field)]
PathPattern = Annotated[str, AfterValidator(_path)]
WholePath = Annotated[str, Field(pattern="^/")]
CallerKey = Annotated[str, AfterValidator(caller_key)]


class Match(Section):
    """Every key that is set must hold. A list of matches holds if any of them does."""

    path: Many[PathPattern] = ()
    exact_path: Many[WholePath] = ()
    path_prefix: Many[WholePath] = ()
    path_regex: Many[AnchoredRegex] = ()
    url_regex: Many[AnchoredRegex] = ()
    route: Many[str] = ()
    method: Many[Annotated[str, AfterValidator(_method)]] = ()
    host: Many[Value] = ()
    query: dict[str, Many[str]] = {}
    header: dict[HeaderName, Many[Value]] = {}
    field: dict[Annotated[str, Field(pattern="^[^,]+$")], Many[Value]] = {}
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
    body: dict[BodyField, str] = {}
    any: tuple["Match", ...] = ()
    all: tuple["Match", ...] = ()
    exclude: "Match | None" = None
    """Where the log cannot tell whether this holds, it excludes nothing."""
    unless: "Match | None" = None
    """Where the log cannot tell whether this holds, the request is unchecked."""

    @model_validator(mode="before")
    @classmethod
    def _list_is_any(cls, value: Any) -> Any:
        stated = {"any": value} if isinstance(value, list) else value or {}
        if isinstance(stated, dict):
            for key in (key for key, each in stated.items() if is_blank(each)):
                raise ValueError(
                    f"`{key}` is empty, and so would select nothing: fill or remove it"
                )
        return stated

    def walk(self) -> Iterator["Match"]:
        yield self
        for child in (*self.any, *self.all, *filter(None, [self.exclude, self.unless])):
            yield from child.walk()

    def probes(self) -> Iterator[Probe]:
        for each in self.walk():
            yield from (body_probe(field, value) for field, value in each.body.items())
            yield from each.value_probes()
            yield from map(path_probe, each.path_regex)
            yield from (prefix_probe(own) for own in each.path_prefix if not own.endswith("/"))

    def value_probes(self) -> Iterator[Probe]:
        return (probe for alternatives in self.value_tests() for probe in alternatives)

    def value_tests(self) -> Iterator[list[Probe]]:
        """For each of its headers and fields, probes of which one must hold."""
        for kind, listed in (("header", self.header), ("field", self.field)):
            for name, values in listed.items():
                plain = [each for each in values if not each.startswith(DIGEST)]
                digests = [caller_key(each) for each in values if each.startswith(DIGEST)]
                tests = [probe_of(f"{kind}:{name}", "test", any_value(plain))] * bool(plain)
                yield tests + [probe_of(f"{kind}:{name}", "digest", any_value(digests))] * bool(
                    digests
                )


# Built once here, its schema is shared. Otherwise each model that uses it builds its own.
Match.model_rebuild()


def matches_in(value: object, place: str = "") -> Iterator[tuple[str, Match]]:
    """The outermost matches in any settings, each with its place among them."""
    if isinstance(value, Match):
        yield place, value
    elif isinstance(value, BaseModel):
        for name, child in value:
            yield from matches_in(child, f"{place}.{name}")
    elif isinstance(value, tuple):
        for position, child in enumerate(value):
            yield from matches_in(child, f"{place}[{position}]")


def body_probe(field: str, value: str) -> Probe:
    return Probe("request_body", "test", (field,), f"^{re.escape(value)}$")
