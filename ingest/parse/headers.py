"""The headers of one side of the exchange, as SQL."""

from collections.abc import Callable
from typing import Literal

import pyarrow as pa

from gateaudit.ingest.formats.definition import Headers
from gateaudit.ingest.parse.variables import Variables, header_name
from gateaudit.ingest.sql import any_of, case, first_of, literal

Side = Literal["request", "response"]
ALL_LOGGED = "*"
LOGGED_IF_SEEN = "?"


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

    def value(self, *names: str) -> str | None:
        """The first of these headers that was sent. Of a repeated one, its first value."""
        variables = [v for name in names for v, found in self._found.items() if found[0] == name]
        value = first_of(*map(self._variables.value, variables))
        if value is None:
            return None
        value = self._variables.steps.let(value)
        if self._variables.scan.is_json:
            # Caddy logs a credential that it withholds as an empty list.
            lists = [(f"""{value} ^@ '["'""", f"try({value} ->> 0)"), (f"{value} = '[]'", "'***'")]
            value = self._variables.steps.let(case(lists, value))
        return value

    def present(self, shown: Callable[[str], str]) -> str | None:
        """`,a,b,`: the names of the headers that were sent, each as `shown` gives it."""
        parts = [
            f"CASE WHEN {self._variables.value(variable)} IS NOT NULL "
            f"THEN {literal(shown(name) + ',')} END"
            for variable, (name, group) in self._found.items()
            if group.logs == "listed"
        ]
        parts += [self._listing(kind, shown) for kind in ("all", "seen") if self._has(kind)]
        return f"concat(',', {', '.join(parts)})" if parts else None

    def logged(self, shown: Callable[[str], str]) -> str | None:
        """Which headers would show if sent: all, those seen anywhere in the file, or `,a,b,`."""
        empty = [f"{each} IN ('{{}}', '[]')" for each in self._containers("all")]
        if self._has("all"):
            empty.append(f"{self._listing('all', shown)} <> ''")
        otherwise = None
        if any(group.logs == "seen" for group in self._groups):
            otherwise = literal(LOGGED_IF_SEEN)
        elif self._has("listed"):
            otherwise = f"',' || {self._listing('listed', shown)}"
        if not empty:
            return otherwise
        return case([(any_of(empty), literal(ALL_LOGGED))], otherwise or "NULL")

    def text(self) -> str | None:
        """All the values, each after its name as in JSON, for a search."""
        parts = [each for kind in ("all", "seen") for each in self._containers(kind)]
        for variable, (name, group) in self._found.items():
            containers = self._variables.spelled(group.prefix)
            if not any(map(self._variables.scan.has_children, containers)):
                parts.append(literal(f'"{name}": ') + f" || {self._variables.raw(variable)}")
        return f"concat_ws(' ', {', '.join(parts)})" if parts else None

    def _has(self, kind: str) -> bool:
        return any(group.logs == kind for _, group in self._found.values())

    def _containers(self, kind: str) -> list[str]:
        return [
            self._variables.raw(name)
            for group in self._groups
            if group.logs == kind and group.prefix.endswith(".")
            for name in self._variables.spelled(group.prefix)
        ]

    def _listing(self, kind: str, shown: Callable[[str], str]) -> str:
        names = {v: shown(name) for v, (name, group) in self._found.items() if group.logs == kind}
        column = f"{self.side}_{kind}"
        if column not in self.columns:
            self.columns[column] = self._variables.scan.listing(names.get)
        # Headers named by a setting are in every record, though no variable stands for them.
        captured = "".join(f"{names[v]}," for v in names if v not in self._variables.scan.names)
        return f"({column} || {literal(captured)})" if captured else column
