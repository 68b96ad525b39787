"""Finding a definition's sources among the variables that a block of records really has."""

import re
from collections.abc import Collection, Iterator

from gateaudit.core.arrays import Columns
from gateaudit.core.dictionaries import encoded_if_repeating
from gateaudit.core.evaluation import evaluate
from gateaudit.core.headers import header_key
from gateaudit.core.sql import NULL, Database, Sql, all_of, call, column, first_of, sql, when
from gateaudit.ingest.formats.definition import Definition, FieldName, Headers, spelling
from gateaudit.ingest.parse.reader import Scan

_PLACEHOLDER = re.compile(r"\{([A-Za-z@][^{}'\s]*)\}")


def names_in(source: str) -> list[str]:
    """A source is a variable's name, or SQL with `{variable}` in it."""
    return _PLACEHOLDER.findall(source) or [source]


def parents_of_interest(definition: Definition) -> Iterator[str]:
    """Objects whose keys are worth listing."""
    for sources in (*definition.fields.values(), definition.renames, definition.also_reads):
        for name in (name for source in sources for name in names_in(source)):
            yield re.sub(r"[._]?[^._]*$", "", name)
    for group in (*definition.request_headers, *definition.response_headers):
        yield group.prefix


def header_name(variable: str, group: Headers) -> str | None:
    if not group.prefix.endswith("."):
        rest = variable[len(group.prefix) :] if variable.lower().startswith(group.prefix) else ""
        return header_key(rest) or None
    for dot in re.finditer(r"\.", variable):
        if spelling(variable[: dot.start()]) == spelling(group.prefix):
            return header_key(variable[dot.end() :]) or None
    return None


class Variables:
    """Hands out a column for each variable, then reads those in use."""

    def __init__(self, scan: Scan, definition: Definition) -> None:
        self.scan = scan
        self.definition = definition
        self._columns = {name: f"v{position}" for position, name in enumerate(scan.names)}
        self._captures = _captures(definition) if "captures" in scan.names else {}
        self._counts = capture_counts(definition, scan.names)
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

    def raw(self, name: str) -> Sql:
        if name in self._captures:
            holder, position = self._captures[name]
            holder = holder if holder in self.scan.names else "captures"
            return self.raw(holder).part("|", position).shared()
        return column(self._columns[name])

    def value(self, name: str) -> Sql:
        """NULL for the placeholders that logs write in place of a missing value."""
        raw = self.raw(name)
        return when(raw.ne("") & raw.ne("-"), raw)

    def field(self, field: FieldName, *, keep_empty: bool = False, ending: str = "") -> Sql:
        """The first of the field's sources that has a value, of those with this `ending`."""
        return first_of(*self.sources(field, keep_empty=keep_empty, ending=ending)).shared()

    def sources(self, field: FieldName, *, keep_empty: bool = False, ending: str = "") -> list[Sql]:
        sources = [e for e in self.definition.fields.get(field, ()) if spelling(e).endswith(ending)]
        return [self._source(each, keep_empty) for each in sources]

    def named(self, wanted: str) -> Sql:
        """One variable, whatever field it is or is not. Empty where the log left it empty."""
        found = (self.raw(n) for n in self.spelled(wanted) if not self.scan.has_children(n))
        return first_of(*found).shared()

    def _source(self, source: str, keep_empty: bool) -> Sql:
        def read(wanted: str) -> Sql:
            names = self.spelled(wanted)
            if keep_empty:
                return first_of(*map(self.raw, names))
            return first_of(*(self.value(n) for n in names if not self.scan.has_children(n)))

        values = [read(each) for each in names_in(source)]
        if any(each.is_absent for each in values):
            return NULL
        if not _PLACEHOLDER.search(source):
            return values[0]
        texts = (each.replace("{", "{{").replace("}", "}}") for each in _PLACEHOLDER.split(source))
        return sql(f"({'{}'.join(list(texts)[::2])})", *values)

    def read(self, database: Database, wanted: Collection[str]) -> Columns:
        """`readable`, and the variables among the `wanted` columns."""
        used = {name: own for name, own in self._columns.items() if own in wanted}
        used |= {name: self._columns[name] for name in self._counts}
        bound = self.scan.bind(list(used))
        values = dict(zip(used.values(), bound.values, strict=True))
        # With a value more or less, each name would belong to its neighbour's value.
        readable = bound.readable & all_of(
            call("len", values[used[holder]].split("|")).eq(count).shared()
            for holder, count in self._counts.items()
        )
        found = evaluate(database, bound.inputs, values | {"readable": readable})
        return {n: encoded_if_repeating(e) if n in values else e for n, e in found.items()}


def capture_counts(definition: Definition, variables: Collection[str]) -> dict[str, int]:
    """How many values the definition names in each of HAProxy's groups of captured headers."""
    last = "second_captures" if "second_captures" in variables else "captures"
    named = ((last, definition.response_captures), ("captures", definition.request_captures))
    return {holder: len(names) for holder, names in named if names and holder in variables}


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
