"""A long answer that is read a page at a time, or whole. Its total is always known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gateaudit.core.memo import Memo
from gateaudit.core.sql import Row, identifier
from gateaudit.core.times import Span
from gateaudit.policies.view import View

_MOST_PAGES = 64
_MARGIN = 8
"""Rows seldom come evenly."""


@dataclass(frozen=True)
class Listing:
    view: View
    query: str
    order: str
    """It must leave no ties, or pages would overlap."""
    reads: object = None
    """Temporary tables that must last as long as the query."""

    @staticmethod
    def of(view: View, rows: Sequence[Row]) -> "Listing":
        """In the order that the rows have."""
        numbered = pa.Table.from_pylist([row | {"place": n} for n, row in enumerate(rows)])
        table = view.database.table_of("listed", numbered if rows else "SELECT 0 AS place LIMIT 0")
        return Listing(view, f"FROM {table}", "place", table)

    def _remembered(self, query: str) -> pa.Table:
        """Apart from the snapshot's other results, so that paging does not push an audit out."""
        pages = self.view.snapshot.memo.get("pages", lambda: Memo(_MOST_PAGES))
        return pages.get(query, lambda: self.view.database.arrow(query))

    @property
    def total(self) -> int:
        return int(self._remembered(f"SELECT count(*) FROM ({self.query})")[0][0].as_py())

    def counts(self, name: str) -> dict[str, int]:
        """How many rows have each value of this column."""
        query = f"SELECT {identifier(name)}, count(*) FROM ({self.query}) GROUP BY 1 ORDER BY 1"
        return dict(zip(*(e.to_pylist() for e in self._remembered(query).columns), strict=True))

    def rows(self, most: int, skip: int = 0, by: str = "", descending: bool = False) -> list[Row]:
        first = f"{identifier(by)} {'DESC' if descending else 'ASC'} NULLS LAST, " if by else ""
        query = f"FROM ({self.query}) ORDER BY {first}{self.order} LIMIT {most} OFFSET {skip}"
        return list(self._remembered(query).to_pylist())

    def everything(self) -> pa.RecordBatchReader:
        """Without the columns that only serve to sort and to link."""
        inner = "('id', 'place', 'reference', 'trend', 'rank')"
        return self.view.database.stream(
            f"SELECT COLUMNS(lambda name: name NOT IN {inner}) FROM ({self.query}) "
            f"ORDER BY {self.order}"
        )


@dataclass(frozen=True)
class CostlyListing:
    """One in order of time, whose first pages look at no more of its span than they need."""

    total: int
    span: Span
    during: Callable[[Span], Listing]
    """Both ends are included."""

    def rows(self, most: int, skip: int = 0, by: str = "", descending: bool = False) -> list[Row]:
        first, last = self.span
        # By powers of two, so that the next pages mostly share it.
        enough = _MARGIN << (skip + most).bit_length()
        if not by and enough < self.total:
            start = self.during((first, first + (last - first) * enough // self.total))
            if len(rows := start.rows(most, skip)) == most:
                return rows
        return self.during(self.span).rows(most, skip, by, descending)

    def everything(self) -> pa.RecordBatchReader:
        return self.during(self.span).everything()
