"""The headers of one side of the exchange, as SQL."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.headers import header_key
from gateaudit.core.sql import (
    NULL,
    Sql,
    any_of,
    call,
    case,
    column,
    concat,
    first_of,
    joined,
    literal,
    private,
    when,
)
from gateaudit.ingest.formats.definition import Headers
from gateaudit.ingest.parse.variables import Variables, header_name
from gateaudit.store.schema import ALL_LOGGED, LOGGED_IF_SEEN, Side

# These are lists, which a server may spread over several header lines.
_LISTS = {"ratelimit", "ratelimit-policy"}


class HeaderReader:
    def __init__(self, variables: Variables, side: Side) -> None:
        self.side = side
        self._variables = variables
        self._groups: tuple[Headers, ...] = getattr(variables.definition, f"{side}_headers")
        self._found = {
            variable: (name, group)
            for variable in variables.names
            for group in self._groups
            if (name := header_name(variables.called(variable), group))
        }
        self.columns: dict[str, pa.Array] = {}
        """Per-record columns that the SQL from this class reads."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._found.values()]

    def value(self, *names: str) -> Sql:
        """The first of these headers that was sent. Of a repeated one, its first value."""
        keys = list(map(header_key, names))
        variables = [v for key in keys for v, found in self._found.items() if found[0] == key]
        value = first_of(*map(self._variables.value, variables)).shared()
        if not self._variables.scan.is_json:
            return value
        from_list = call("try", call("json_extract_string", value, 0))
        if _LISTS.issuperset(keys):
            items = call("try", call("from_json", value, '["VARCHAR"]'))
            from_list = call("array_to_string", items, ", ")
        # Caddy logs a credential that it withholds as an empty list.
        lists = [(value.starts_with('["'), from_list), (value.eq("[]"), literal("***"))]
        return case(lists, value).shared()

    def present(self, shown: Callable[[str], str]) -> Sql:
        """`,a,b,`: the names of the headers that were sent, each as `shown` gives it."""
        parts = [
            when(self._variables.value(variable).is_not_null(), private(f"{shown(name)},"))
            for variable, (name, group) in self._found.items()
            if group.logs == "listed"
        ]
        parts += [self._listing(kind, shown) for kind in ("all", "seen") if self._has(kind)]
        return call("concat", ",", *parts) if parts else NULL

    def logged(self, shown: Callable[[str], str]) -> Sql:
        """Which headers would show if sent: all, those seen anywhere in the file, or `,a,b,`."""
        has_object = [each.is_in(["{}", "[]"]) for each in self._containers("all")]
        if self._has("all"):
            has_object.append(self._listing("all", shown).ne(""))
            # If every record has some, the object need not be taken out of it for a look.
            if not pc.equal(self.columns[f"{self.side}_all"].dictionary, "").true_count:
                has_object = has_object[-1:]
        otherwise = NULL
        if any(group.logs == "seen" for group in self._groups):
            otherwise = literal(LOGGED_IF_SEEN)
        elif self._has("listed"):
            otherwise = concat(",", self._listing("listed", shown))
        return when(any_of(has_object), ALL_LOGGED, otherwise)

    def text(self) -> Sql:
        """All the values, each after its name as in JSON, for a search."""
        parts = [each for kind in ("all", "seen") for each in self._containers(kind)]
        for variable, (name, group) in self._found.items():
            containers = self._variables.spelled(group.prefix)
            if not any(map(self._variables.scan.has_children, containers)):
                parts.append(concat(private(f'"{name}": '), self._variables.raw(variable)))
        return joined(" ", parts).shared() if parts[1:] else first_of(*parts)

    def _has(self, kind: str) -> bool:
        return any(group.logs == kind for _, group in self._found.values())

    def _containers(self, kind: str) -> list[Sql]:
        return [
            self._variables.raw(name)
            for group in self._groups
            if group.logs == kind and group.prefix.endswith(".")
            for name in self._variables.spelled(group.prefix)
        ]

    def _listing(self, kind: str, shown: Callable[[str], str]) -> Sql:
        names = {v: shown(name) for v, (name, group) in self._found.items() if group.logs == kind}
        listing = f"{self.side}_{kind}"
        if listing not in self.columns:
            self.columns[listing] = self._variables.scan.listing(names.get)
        # HAProxy's captured headers are named by a mapping, so no record lists them.
        captured = "".join(f"{names[v]}," for v in names if v not in self._variables.scan.names)
        return concat(column(listing), captured) if captured else column(listing)
