"""Finding a definition's sources among the variables that a block of records really has."""

import re
from collections.abc import Iterable, Iterator

from gateaudit.ingest.formats.definition import Definition, FieldName, Headers, spelling
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.sql import Steps, first_of

_PLACEHOLDER = re.compile(r"\{([A-Za-z@][^{}'\s]*)\}")


def names_in(source: str) -> list[str]:
    """A source is a variable's name, or SQL with `{variable}` in it."""
    return _PLACEHOLDER.findall(source) or [source]


def parents_of_interest(definition: Definition) -> Iterator[str]:
    """Objects whose keys are worth listing."""
    for sources in (*definition.fields.values(), definition.renames):
        for name in (name for source in sources for name in names_in(source)):
            yield re.sub(r"[._]?[^._]*$", "", name)
    for group in (*definition.request_headers, *definition.response_headers):
        yield group.prefix


def header_name(variable: str, group: Headers) -> str | None:
    if not group.prefix.endswith("."):
        rest = variable[len(group.prefix) :] if variable.lower().startswith(group.prefix) else ""
        return rest.lower().replace("_", "-") or None
    for dot in re.finditer(r"\.", variable):
        if spelling(variable[: dot.start()]) == spelling(group.prefix):
            return variable[dot.end() :].lower().replace("_", "-") or None
    return None


class Variables:
    """Hands out SQL names for variables, then writes the query that provides them."""

    def __init__(self, scan: Scan, definition: Definition, steps: Steps) -> None:
        self.scan = scan
        self.definition = definition
        self.steps = steps
        self._used: dict[str, str] = {}
        self._captures = _captures(definition) if "captures" in scan.names else {}
        self.names = [*scan.names, *self._captures]
        self._by_spelling: dict[str, list[str]] = {}
        for name in self.names:
            self._by_spelling.setdefault(spelling(self.called(name)), []).append(name)

    def called(self, name: str) -> str:
        return self.definition.renames.get(name, name)

    def spelled(self, wanted: str) -> list[str]:
        """Variables of that name. A client can send any header, so those must match exactly."""
        groups = (*self.definition.request_headers, *self.definition.response_headers)
        return [
            name
            for name in self._by_spelling.get(spelling(wanted), [])
            if self.called(name).lower() == wanted.lower()
            or not any(header_name(self.called(name), group) for group in groups)
        ]

    def raw(self, name: str) -> str:
        if name in self._captures:
            holder, position = self._captures[name]
            holder = holder if holder in self.scan.names else "captures"
            return f"split_part({self.raw(holder)}, '|', {position})"
        return self._used.setdefault(name, f"v{len(self._used)}")

    def value(self, name: str) -> str:
        """NULL for the placeholders that logs write in place of a missing value."""
        raw = self.steps.let(self.raw(name)) if name in self._captures else self.raw(name)
        return f"CASE WHEN {raw} <> '' AND {raw} <> '-' THEN {raw} END"

    def field(self, field: FieldName, *, keep_empty: bool = False) -> str | None:
        """The first of the field's sources that has a value, as text."""
        sources = self.definition.fields.get(field, ())
        found = first_of(*(self._source(each, keep_empty) for each in sources))
        return found and self.steps.let(found)

    def _source(self, source: str, keep_empty: bool) -> str | None:
        read = self.raw if keep_empty else self.value
        found = {
            wanted: [
                name
                for name in self.spelled(wanted)
                if keep_empty or not self.scan.has_children(name)
            ]
            for wanted in names_in(source)
        }
        if not all(found.values()):
            return None
        values = {wanted: f"({first_of(*map(read, names))})" for wanted, names in found.items()}
        return values.get(source) or _PLACEHOLDER.sub(lambda each: values[each[1]], source)

    def query(self, table: str, passed: Iterable[str]) -> str:
        """`readable`, the variables handed out so far, and the table's `passed` columns."""
        steps = Steps()
        readable, values = self.scan.bind(steps, list(self._used))
        columns = {"readable": readable, **dict(zip(self._used.values(), values, strict=True))}
        return f"({steps.select(columns | {name: name for name in passed}, table)})"


def _captures(definition: Definition) -> dict[str, tuple[str, int]]:
    """HAProxy logs captured headers as `{a|b} {c|d}`, without their names."""
    sides = (
        ("http_", "captures", definition.request_captures),
        ("sent_http_", "second_captures", definition.response_captures),
    )
    return {
        prefix + name: (holder, position)
        for prefix, holder, names in sides
        for position, name in enumerate(names, 1)
        if name != "-"
    }
