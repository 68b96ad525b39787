"""A log format as data. docs/architecture.md says how to write one."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from gateaudit.core.errors import InputError
from gateaudit.core.yaml_document import Section, as_list, parse_yaml, suggest

Texts = Annotated[tuple[str, ...], BeforeValidator(as_list)]

FieldName = Literal[
    "time",
    "end_time",
    "duration",
    "duration_s",
    "duration_ms",
    "duration_us",
    "duration_ns",
    "arrival_delay_ms",
    "client_ip",
    "client_address",
    "caller",
    "token",
    "basic_user",
    "tier",
    "request",
    "method",
    "host",
    "path",
    "query",
    "status",
    "upstream_status",
    "refused_by",
    "request_id",
    "request_bytes",
    "response_bytes",
    "request_wire_bytes",
    "response_wire_bytes",
    "request_body",
    "response_body",
    "message",
    "access_mark",
]
TIME_FIELDS: tuple[FieldName, ...] = ("time", "end_time")


def _as_headers(value: Any) -> Any:
    return [{"prefix": f"{each}."} if isinstance(each, str) else each for each in as_list(value)]


class Headers(Section):
    """Variables that hold headers: those that start with `prefix`."""

    prefix: str
    logs: Literal["all", "listed", "seen"] = "all"
    """Which headers would show if sent: all; those with a variable; those the file ever shows."""


HeaderGroups = Annotated[tuple[Headers, ...], BeforeValidator(_as_headers)]


class Halves(Section):
    """How to join the two JSON records of one request. The result has the key `first_half`."""

    id: Texts
    """The keys that both records share. Any but the last may be missing."""
    first: str
    second: str
    """A key that each half has. A record with both is a second half."""
    says: str
    """Text by which a first half is known, even if no second follows."""


class Sample(Section):
    log: str
    gives: dict[str, str | None]


class Definition(Section):
    name: str
    title: str = ""
    aliases: Texts = ()
    extends: str | None = None
    family: str | None = None
    """Formats of one family can alternate in a file, as one server writes them for its sites."""
    is_fallback: bool = False
    """It is tried only where none of the other formats fits."""
    templates: Texts = ()
    padded: bool = False
    """A space in a template stands for any number of them."""
    patterns: dict[str, str] = {}
    escape: Literal["default", "none"] = "default"
    recognise: tuple[Texts, ...] = ()
    generic: bool = False
    has_directives: bool = False
    """As in W3C logs, `#Fields` lines name its columns. Its templates are for lines before one."""
    envelope: str | None = None
    halves: Halves | None = None
    prepare: str | None = None
    renames: dict[str, str] = {}
    requires: Annotated[tuple[FieldName, ...], BeforeValidator(as_list)] = ()
    """A record with none of these is no request. `access_mark` is for this alone."""
    messages: Texts = ()
    """Patterns of the lines that the gateway writes about itself."""
    chatty: bool = False
    """The application shares the log, so any line that shows no request is a message."""
    fields: dict[FieldName, Texts] = {}
    mapped: tuple[FieldName, ...] = ()
    """The fields that the user has named, which the log must therefore have."""
    assumes: dict[str, str] = {}
    """What to tell the user if the log has this variable, whose meaning it does not state."""
    time_format: str | None = None
    states_utc: bool = False
    request_headers: HeaderGroups = ()
    response_headers: HeaderGroups = ()
    request_captures: Texts = ()
    response_captures: Texts = ()
    logs_empty_bodies: bool = False
    logs_query: bool = True
    also_reads: Texts = ()
    """Variables that no field names. Ingest lists here those that a policy asks for."""
    samples: tuple[Sample, ...] = ()

    def over(self, base: "Definition") -> "Definition":
        """This definition, with the fields, headers and notes that it lacks taken from `base`."""
        inherited = ("request_headers", "response_headers", "renames", "messages")
        taken = {key: getattr(base, key) for key in inherited if key not in self.model_fields_set}
        merged = {"fields": base.fields | self.fields, "assumes": base.assumes | self.assumes}
        return self.model_copy(update=taken | merged)


@cache
def built_in() -> dict[str, Definition]:
    """Vendors' formats come before the generic ones, which would also accept their records."""
    loaded = [
        Definition.model_validate(parse_yaml(path.read_text("utf-8"), path.name, InputError).data)
        for path in sorted(Path(__file__).parent.glob("*.yaml"))
    ]
    by_name = {each.name: each for each in loaded}

    def resolved(each: Definition) -> Definition:
        return each.over(resolved(by_name[each.extends])) if each.extends else each

    loaded.sort(key=lambda each: (each.generic, not each.recognise))
    return {each.name: resolved(each) for each in loaded}


def named(name: str) -> list[Definition]:
    """The formats of that name. A gateway's name covers all its layouts."""
    names = {alias for each in built_in().values() for alias in (each.name, *each.aliases)}
    wanted = name.lower().replace("_", "-")
    if wanted not in names:
        raise InputError(f"'{name}' is no log format or file; {suggest(name, sorted(names))}")
    return [each for each in built_in().values() if wanted in (each.name, *each.aliases)]


@lru_cache(maxsize=1 << 16)
def spelling(name: str) -> str:
    """What all spellings of a name share: `Client IP`, `clientIp` and `client.ip` are one."""
    return re.sub(r"[\W_]+", "", name).lower()
