"""What the readers of JSON, templates and tables have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Columns
from gateaudit.core.sql import Database, Sql, column
from gateaudit.ingest.formats.definition import Definition

TEXT = column("text")
"""A record, as readers get it."""


@dataclass(frozen=True)
class Bound:
    """Whether each record is readable, and some of its variables."""

    inputs: Columns
    """What the expressions read."""
    readable: Sql
    values: list[Sql]


class Scan(ABC):
    """A block of records, seen as named text variables."""

    is_json = False

    def __init__(self, texts: pa.Array, names: Sequence[str]) -> None:
        self.texts = texts
        self.names = names

    @abstractmethod
    def bind(self, names: Sequence[str]) -> Bound: ...

    def listing(self, entry: Callable[[str], str | None]) -> pa.Array:
        """For each record, `entry` of each of its variables, every one followed by a comma."""
        entries = "".join(f"{each}," for each in map(entry, self.names) if each)
        return pa.DictionaryArray.from_arrays(np.zeros(len(self.texts), np.int32), [entries])

    def has_children(self, name: str) -> bool:
        return False


class Reader(Protocol):
    misfit: ClassVar[str]
    """Why a record that it cannot read is rejected."""

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan: ...


@dataclass(frozen=True)
class Layout:
    """How to read one file. Each reader gets the records that those before it could not read."""

    definition: Definition = field(hash=False)
    readers: tuple[Reader, ...]
    whole_line_readers: int
    """How many of them can tell a whole record from one that is still being written."""
    notes: tuple[str, ...] = ()
    is_table: bool = False
    """Its header names the columns, so a row that does not fit it is in no other format."""
    stamped: bool = False
    """The records have no time, so their wrapper's is taken as their end."""
    width: int = 0
    """How many variables its template has."""
