"""What nginx's variables hold when its limits are applied."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gateaudit.core.nginx_config import Directive, NginxConfig, walk
from gateaudit.policies.gateways.building import is_sent
from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, both, negated, tests_in
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.nginx.captures import captures
from gateaudit.policies.gateways.nginx.lookups import geo_results, map_results
from gateaudit.policies.gateways.nginx.texts import Cases, Derived, Parts, merged
from gateaudit.policies.gateways.values import (
    HOST,
    IP,
    METHOD,
    PATH,
    URL,
    InexpressibleError,
    Subject,
    header,
)

VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([1-9]|\w+))", re.A)
OF_THE_REQUEST = {
    "binary_remote_addr": IP,
    "remote_addr": IP,
    "uri": PATH,
    "document_uri": PATH,
    "request_uri": URL,
    "host": HOST,
    "http_host": HOST,
    "request_method": METHOD,
    "content_type": header("content-type"),
}
_OF_THE_MACHINE = ("server_addr", "hostname", "nginx_version")
_OF_THE_RESPONSE = r"upstream_(?:http_|addr|status)\w*|sent_http_\w+|request_body"
_COMPUTED = re.compile(r"set_by_lua\w*|js_set|perl_set|split_clients|auth_jwt_\w+_set|keyval")
_MOST_STEPS = 30


def variable_of(subject: Subject) -> str:
    """The other way round: how a config, and a log's format, name it."""
    prefix = {"header": "http_", "query": "arg_", "field": ""}.get(subject.kind)
    if prefix is None:
        return next(name for name, each in OF_THE_REQUEST.items() if each == subject)
    return prefix + (subject.name.lower().replace("-", "_") if prefix == "http_" else subject.name)


def subjects_in(parts: Parts, condition: Condition) -> Iterator[Subject]:
    yield from (e.subject if isinstance(e, Derived) else e for e in parts if not isinstance(e, str))
    yield from (each.subject for each in tests_in(condition))


@dataclass
class Definitions:
    """What holds of the variables throughout a config."""

    imported: Imported
    logged: set[str] | None
    """None if the log's format is not in the config."""
    lookups: dict[str, Directive] = field(default_factory=dict)
    opaque: dict[str, tuple[Directive, str]] = field(default_factory=dict)
    """Those that only a log can tell, with the line and the reason."""
    assigned: dict[str, Directive] = field(default_factory=dict)

    def read(self, config: NginxConfig) -> "Definitions":
        for each in (own for own in walk(config.directives) if own.args):
            first, last = (own.removeprefix("$").lower() for own in (each.args[0], each.args[-1]))
            if each.name in ("map", "geo"):
                self.lookups[last] = each
            elif each.name in ("set", "auth_request_set"):
                self.assigned.setdefault(first, each)
            elif _COMPUTED.fullmatch(each.name):
                name = last if each.name in ("split_clients", "keyval") else first
                self.opaque[name] = each, f"`{each.name}`"
        return self

    def is_logged(self, subject: Subject) -> bool | None:
        is_usual = subject.kind not in ("header", "field")
        return is_usual or (None if self.logged is None else variable_of(subject) in self.logged)


@dataclass(frozen=True, eq=False)
class Variables:
    """In one server, after the `set` lines that a request has passed."""

    definitions: Definitions
    server_name: str
    assigned: dict[str, Cases] = field(default_factory=dict)
    captured: dict[str, Parts | None] = field(default_factory=dict)
    _known: dict[str, Cases] = field(default_factory=dict)

    def after(self, name: str, value: Cases, where: Condition = ALWAYS) -> "Variables":
        cases = [(parts, both(where, each)) for parts, each in value.items()]
        if where != ALWAYS:
            cases += [(parts, both(negated(where), e)) for parts, e in self.value(name).items()]
        return replace(self, assigned=self.assigned | {name: merged(cases)}, _known={})

    def unknown(self, name: str, place: Directive, reason: str) -> Cases:
        self.definitions.opaque.setdefault(name, (place, reason))
        return {(Subject("field", name),): ALWAYS}

    def with_captures(self, regex: str, any_case: bool, source: Parts = (PATH,)) -> "Variables":
        captured = self.captured | captures(source, regex, any_case=any_case)
        return self if captured == self.captured else replace(self, captured=captured, _known={})

    def text(self, template: str, steps: int = 0) -> Cases:
        cases: Cases = {(): ALWAYS}
        for position, piece in enumerate(VARIABLE.sub(r"\0\1\2\0", template).split("\0")):
            own: Cases = {(piece,): ALWAYS}
            if position % 2:
                own = self.value(piece.lower(), steps + 1)
            cases = merged(
                ((*start, *parts), both(earlier, each))
                for start, earlier in cases.items()
                for parts, each in own.items()
            )
        return cases

    def value(self, name: str, steps: int = 0) -> Cases:
        definitions = self.definitions
        if steps > _MOST_STEPS:
            raise InexpressibleError("variables that depend on each other")
        if name in self.assigned:
            return self.assigned[name]
        if name in definitions.lookups:
            if name not in self._known:
                self._known[name] = self._looked_up(name, definitions.lookups[name], steps)
            return self._known[name]
        if name in definitions.opaque:
            return {(Subject("field", name),): ALWAYS}
        if name in definitions.assigned or re.fullmatch(_OF_THE_RESPONSE, name):
            if (place := definitions.assigned.get(name)) and place.name == "auth_request_set":
                definitions.imported.note(place, f"${name} is still empty when limits are applied")
            return {(): ALWAYS}
        if own := self._of_the_request(name):
            return {own: ALWAYS}
        if part := self.captured.get(name):
            return {part: ALWAYS}
        if name.isdecimal() or (name in self.captured and name not in (definitions.logged or ())):
            raise InexpressibleError("a part that a regular expression captured")
        return {(Subject("field", name),): ALWAYS}

    def _of_the_request(self, name: str) -> Parts | None:
        if name in OF_THE_REQUEST:
            return (OF_THE_REQUEST[name],)
        if name == "server_name" or name in _OF_THE_MACHINE:
            return (self.server_name if name == "server_name" else name,)
        kind, _, rest = name.partition("_")
        if not rest or kind not in ("http", "arg", "cookie"):
            return None
        if kind == "http":
            return (header(rest),)
        return (Subject("query", rest) if kind == "arg" else Subject("field", name),)

    def _looked_up(self, name: str, block: Directive, steps: int) -> Cases:
        definitions = self.definitions
        try:
            cases = merged(self._results(block, steps))
        except InexpressibleError as reason:
            return self.unknown(name, block, f"a `{block.name}` with {reason}")
        needed = [e for parts, own in cases.items() for e in subjects_in(parts, own)]
        derived = [e for parts in cases for e in parts if isinstance(e, Derived)]
        is_partial = any(e.subject.kind == "header" and not e.or_address for e in derived)
        if name in (definitions.logged or ()):
            if is_partial or not all(map(definitions.is_logged, needed)):
                return {(Subject("field", name),): ALWAYS}
        elif is_partial:
            text = f"${name} is a part of a header; the policy counts by the whole header"
            definitions.imported.note(block, text)
        return _with_fallback(cases)

    def _results(self, block: Directive, steps: int) -> Iterable[tuple[Parts, Condition]]:
        source = block.args[0] if block.args[1:] else "$remote_addr"
        for parts, where in self.text(source, steps).items():
            if block.name == "geo":
                results = geo_results(block, parts)
                yield from (((text,), both(where, each)) for text, each in results.items())
                continue
            if "binary_remote_addr" in source and any(e.name[:1] == "~" for e in block.block):
                raise InexpressibleError("a regular expression on an address in binary")
            for (text, key), chosen in map_results(block, parts).items():
                own = self.with_captures(re.sub(r"^~\*?", "", key), key.startswith("~*"), parts)
                for result, each in own.text(text, steps).items() if chosen != NEVER else ():
                    yield result, both(where, chosen, each)


def _with_fallback(cases: Cases) -> Cases:
    """A key, or else the address, is so usual that a limit has a word for it."""
    others = [parts for parts in cases if parts != (IP,)]
    if len(cases) == 2 and len(others) == 1 and len(others[0]) == 1:
        for subject in subjects_in(others[0], ALWAYS):
            if cases[(IP,)] == negated(is_sent(subject)):
                return {(Derived(subject, or_address=True),): ALWAYS}
    return cases
