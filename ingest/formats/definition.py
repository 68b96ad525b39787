"""A log format as data. docs/architecture.md says how to write one."""

import re
from functools import cache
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
]


def _as_headers(value: Any) -> Any:
    return [{"prefix": f"{each}."} if isinstance(each, str) else each for each in as_list(value)]


class Headers(Section):
    """Variables that hold headers: those that start with `prefix`."""

    prefix: str
    logs: Literal["all", "listed", "seen"] = "all"
    """Which headers would show if sent: all; those with a variable; those the file ever shows."""


HeaderGroups = Annotated[tuple[Headers, ...], BeforeValidator(_as_headers)]


class Sample(Section):
    log: str
    gives: dict[str, str | None]


class Definition(Section):
    name: str
    title: str = ""
    aliases: Texts = ()
    extends: str | None = None
    templates: Texts = ()
    patterns: dict[str, str] = {}
    escape: Literal["default", "none"] = "default"
    recognise: tuple[Texts, ...] = ()
    generic: bool = False
    envelope: str | None = None
    prepare: str | None = None
    renames: dict[str, str] = {}
    requires: Annotated[tuple[FieldName, ...], BeforeValidator(as_list)] = ()
    fields: dict[FieldName, Texts] = {}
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
        """This definition, with the fields and headers that it leaves out taken from `base`."""
        inherited = ("request_headers", "response_headers")
        taken = {key: getattr(base, key) for key in inherited if key not in self.model_fields_set}
        return self.model_copy(update={**taken, "fields": base.fields | self.fields})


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


@cache
def spelling(name: str) -> str:
    """What all spellings of a name share: `Client IP`, `clientIp` and `client.ip` are one."""
    return re.sub(r"[\W_]+", "", name).lower()
