"""Writing SQL text, and the one way to open DuckDB."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection
MEMORY = os.environ.get("GATEAUDIT_MEMORY", "1GB")
"""What a query may use before it spills to a temporary folder."""


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def all_of(conditions: Iterable[str]) -> str:
    return "(" + (" AND ".join(f"({each})" for each in conditions) or "true") + ")"


def any_of(conditions: Iterable[str]) -> str:
    return "(" + (" OR ".join(f"({each})" for each in conditions) or "false") + ")"


def first_of(*expressions: str | None) -> str | None:
    """The first value that is not NULL. None stands for a value that the log never has."""
    known = [each for each in expressions if each]
    if len(known) > 1:
        return f"coalesce({', '.join(known)})"
    return known[0] if known else None


def case(branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in branches)
    return f"CASE {whens} ELSE {otherwise} END" if whens else otherwise


def matches(text: str, pattern: str) -> str:
    return f"regexp_matches({text}, {literal(pattern)})"


def extract(text: str, pattern: str) -> str:
    """The pattern's first group, or NULL."""
    return f"nullif(regexp_extract({text}, {literal(pattern)}, 1), '')"


def substitute(text: str, pattern: str, replacement: str) -> str:
    return f"regexp_replace({text}, {literal(pattern)}, {literal(replacement)}, 'g')"


class Steps:
    """A query built from named intermediate values, each computed once a row.

    DuckDB copies an aliased expression into every place that uses it. Nested selects prevent that.
    """

    def __init__(self) -> None:
        self._layers: list[dict[str, str]] = []
        self._depths: dict[str, int] = {}
        self._names: dict[str, str] = {}

    def let(self, expression: str) -> str:
        """Returns the name under which later expressions can use this one."""
        if expression in self._depths:
            return expression
        if expression not in self._names:
            name = self._names[expression] = f"_s{len(self._names)}"
            used = re.findall(r"\b_s\d+\b", expression)
            depth = 1 + max((self._depths.get(each, -1) for each in used), default=-1)
            if depth == len(self._layers):
                self._layers.append({})
            self._layers[depth][name] = expression
            self._depths[name] = depth
        return self._names[expression]

    def select(self, columns: Mapping[str, str | None], source: str) -> str:
        for layer in self._layers:
            source = f"(SELECT *, {_aliased(layer)} FROM {source})"
        return f"SELECT {_aliased(columns)} FROM {source}"


def _aliased(columns: Mapping[str, str | None]) -> str:
    return ", ".join(f"{sql} AS {identifier(name)}" for name, sql in columns.items() if sql)


def connect(
    *,
    threads: int | None = None,
    timezone: str = "UTC",
    spill: Path | None = None,
    memory: str | None = None,
    paths: Iterable[Path] = (),
) -> Connection:
    """An in-memory database that can reach no file but `paths`, and spills only into `spill`.

    Threads must not share it: each takes a `cursor()`.
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "TimeZone": timezone,
        "temp_directory": str(spill or ""),
        "parquet_metadata_cache": True,
        "enable_external_file_cache": False,
    }
    if threads:
        config["threads"] = threads
    if memory:
        config["memory_limit"] = memory
    connection = duckdb.connect(config=config)
    allowed = {form for path in map(str, paths) for form in (path, glob.escape(path))}
    connection.execute(
        f"SET allowed_paths = [{literals(allowed)}]; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection
