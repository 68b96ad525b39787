"""The one way to run a query, so that every query is sandboxed and can be traced."""

import glob
import inspect
import itertools
import logging
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from gateaudit.core.sql.expressions import (
    PRIVATE_MARK,
    Sql,
    as_condition,
    composed,
    identifier,
    list_of,
    literal,
)

Row = dict[str, Any]
TRACE = logging.getLogger("gateaudit.sql")
"""At the level DEBUG it gets each query with its time."""

_MEMORY = os.environ.get("GATEAUDIT_MEMORY", "1GB")
# Each of DuckDB's fifty optimizers walks a whole query. One of them also lifts a repeated
# expression out of its `coalesce`, so that a rare fallback is computed for every row.
_BASIC_OPTIMIZERS = ("expression_rewriter", "unused_columns", "filter_pushdown", "join_order")
# Planning one character of a query takes about as long as copying this many bytes.
_BYTES_FOR_A_CHARACTER = 1500
_BATCH_BYTES = 1 << 18
_APPEND_BYTES = 16 << 20
_PRIVATE = re.compile(re.escape(PRIVATE_MARK) + "'(?:[^']|'')*'")


class Database:
    """An in-memory DuckDB that can reach no file but `paths`. Threads may share one.

    Each method that runs a query takes Arrow tables by keyword, for the query to read by name.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        timezone: str = "UTC",
        paths: Iterable[Path] = (),
        spills: bool = False,
        plans_quickly: bool = False,
    ) -> None:
        """With `spills`, memory is capped, and larger work goes to a temporary folder.

        `plans_quickly` is for long queries that work row by row, which optimizers cannot improve.
        """
        spill = tempfile.mkdtemp(prefix="gateaudit-") if spills else ""
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "TimeZone": timezone,
            "temp_directory": spill,
            "parquet_metadata_cache": True,
            "enable_external_file_cache": False,
        }
        if threads:
            config["threads"] = threads
        if spills:
            config["memory_limit"] = _MEMORY
        self._connection = duckdb.connect(config=config)
        self.close = weakref.finalize(self, _release, self._connection, spill)
        if plans_quickly:
            every = self._connection.execute("FROM duckdb_optimizers()").fetchall()
            needless = ",".join(name for (name,) in every if name not in _BASIC_OPTIMIZERS)
            self._connection.execute(f"SET disabled_optimizers = {literal(needless)}")
        allowed = list_of({form for path in map(str, paths) for form in (path, glob.escape(path))})
        self._connection.execute(
            f"SET allowed_paths = {allowed}; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        self._numbers = itertools.count(1)
        self._unwanted: list[str] = []
        self.tables = weakref.WeakValueDictionary[str, Table]()
        """The temporary tables and views, by name."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, query: str, /, **inputs: Any) -> None:
        with self._cursor(inputs) as cursor, _traced(query):
            cursor.execute(query)

    def arrow(self, query: str, /, **inputs: Any) -> pa.Table:
        with self._cursor(inputs) as cursor, _traced(query):
            return cursor.sql(query).to_arrow_table()

    def row_by_row(self, query: str, /, **inputs: pa.Table) -> pa.Table:
        """Like `arrow`, for a query that gives one row for each row of its only input."""
        [(name, table)] = inputs.items()
        inputs = {name: _in_small_batches(table)}
        # DuckDB plans a SELECT twice. A CALL is planned once, but its result is copied once more.
        is_long = len(query) * _BYTES_FOR_A_CHARACTER > table.nbytes
        statement = f"CALL query({literal(query)})" if is_long else query
        with self._cursor(inputs) as cursor, _traced(query):
            return cursor.sql(statement).to_arrow_table()

    def rows(self, query: str, /, **inputs: Any) -> list[Row]:
        with self._cursor(inputs) as cursor, _traced(query):
            result = cursor.execute(query)
            names = [each[0] for each in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def row(self, query: str, /, **inputs: Any) -> Row:
        [only] = self.rows(query, **inputs)
        return only

    def has_rows(self, source: object, condition: Sql | None = None) -> bool:
        if condition is not None and condition.is_constant and not condition.value:
            return False
        where = "" if condition is None else f" WHERE {condition}"
        return bool(self.rows(f"SELECT 1 FROM {source}{where} LIMIT 1"))

    def stream(self, query: str, batch_rows: int = 1 << 16) -> pa.RecordBatchReader:
        """For results that need not fit in memory. A trace gives the time to the first row."""
        with _traced(query):
            return self._cursor({}).sql(query).to_arrow_reader(batch_rows)

    def empty_table(self, purpose: str, columns: Mapping[str, str]) -> "Table":
        declared = ", ".join(f"{identifier(name)} {kind}" for name, kind in columns.items())
        return self._create("TABLE", purpose, f"({declared})")

    def table_of(self, purpose: str, content: str | pa.Table, /, **inputs: Any) -> "Table":
        """Keeps the result of a query, or a copy of an Arrow table."""
        if not isinstance(content, str):
            content, inputs = "FROM incoming", {"incoming": content}
        return self._create("TABLE", purpose, f"AS\n{content}", **inputs)

    def view_of(self, purpose: str, query: str, *reads: object) -> "Table":
        """`reads` are the tables and expressions that must last as long as the view."""
        view = self._create("VIEW", purpose, f"AS\n{query}")
        view.reads = reads
        return view

    def _create(self, kind: str, purpose: str, definition: str, /, **inputs: Any) -> "Table":
        table = Table(self, f"{purpose}_{next(self._numbers)}")
        self.execute(f"CREATE {kind} {table} {definition}", **inputs)
        self.tables[str(table)] = table
        weakref.finalize(table, self._unwanted.append, f"{kind} {table}")
        return table

    def _cursor(self, inputs: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
        cursor = self._connection.cursor()
        # Dropping waits until here, since a finalizer can run in the middle of any other call.
        while self._unwanted:
            with suppress(IndexError):
                cursor.execute(f"DROP {self._unwanted.pop()}")
        for name, table in inputs.items():
            cursor.register(name, table)
        return cursor


class Table:
    """A temporary table or view. It is dropped once nothing refers to this object."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self.reads: tuple[object, ...] = ()
        self.meaning: str | None = None

    def standing_for(self, *meaning: object) -> Self:
        """Says what settles each of its rows. Saved results then outlast its getting more."""
        self.meaning = " ".join(map(str, meaning))
        return self

    def __str__(self) -> str:
        return self._name

    def append(self, content: str | pa.Table, /, **inputs: Any) -> None:
        """Columns are matched by name."""
        if not isinstance(content, str):
            content, inputs = "FROM incoming", {"incoming": content}
        self._database.execute(f"INSERT INTO {self} BY NAME\n{content}", **inputs)

    def extend(self, tables: Iterable[pa.Table]) -> None:
        """Like `append` for each, but gathers small ones, since every query has its cost."""
        waiting, size = [], 0
        for each in tables:
            waiting.append(each)
            if (size := size + each.nbytes) > _APPEND_BYTES:
                self.append(pa.concat_tables(waiting).combine_chunks())
                waiting, size = [], 0
        if waiting:
            self.append(pa.concat_tables(waiting).combine_chunks())

    def holds(self, value: Sql) -> Sql:
        """Whether the value is in this table's only column."""
        if value.is_absent:
            return value
        return as_condition(composed(["(", value, " IN (FROM ", self, "))"]))

    def lookup(self, key: Sql) -> Sql:
        """For a table of `key` and `value`: the value under that key, or NULL."""
        return composed(["(SELECT value FROM ", self, " WHERE key = ", key, ")"])

    @property
    def column_names(self) -> list[str]:
        return list(self._database.arrow(f"FROM {self} LIMIT 0").column_names)

    @property
    def is_empty(self) -> bool:
        return not self._database.has_rows(self)


def _in_small_batches(table: pa.Table) -> pa.Table:
    """DuckDB works on up to 2,048 rows at once, which for long ones outgrows the CPU's cache."""
    rows = _BATCH_BYTES * len(table) // (max(each.nbytes for each in table.columns) + 1) + 1
    return pa.Table.from_batches(table.to_batches(rows), table.schema) if rows < 2048 else table


@contextmanager
def _traced(query: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        if TRACE.isEnabledFor(logging.DEBUG):
            shown = inspect.cleandoc(_PRIVATE.sub("'***'", query))
            TRACE.debug("-- %.1f ms\n%s;\n", (time.perf_counter() - start) * 1000, shown)


def _release(connection: duckdb.DuckDBPyConnection, spill: str) -> None:
    connection.close()
    if spill:
        shutil.rmtree(spill, ignore_errors=True)
