"""What was detected of a file: how its bytes become records, and how those are read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.sql import Database
from gateaudit.ingest.framing.halves import join_halves
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import Mark, Records, placeholder, replaced
from gateaudit.ingest.framing.tables import mark_directives
from gateaudit.ingest.parse.reader import Layout


class Layer(Protocol):
    """Something around each record, such as a prefix or an export's JSON object."""

    @property
    def name(self) -> str: ...

    def unwrap(self, batch: Records, *, stamps: bool) -> Records:
        """Without `stamps` it need not look for the time that it gives a record."""


def _lines(chunks: Iterable[bytes], stamps: bool) -> Iterator[Records]:
    return read_lines(chunks)


@dataclass(frozen=True)
class Wrapping:
    frame: Callable[[Iterable[bytes], bool], Iterator[Records]] = _lines
    """Takes the bytes, and whether the records' stamps are needed."""
    name: str = ""
    layers: tuple[Layer, ...] = ()
    """From the outside in."""

    def around(self, layer: Layer) -> "Wrapping":
        return replace(self, layers=(*self.layers, layer))

    def records(self, chunks: Iterable[bytes], *, stamps: bool) -> Iterator[Records]:
        for batch in self.frame(chunks, stamps):
            for layer in self.layers:
                batch = layer.unwrap(batch, stamps=stamps)
            # A stamp is part of what tells files apart, so one that is not used is dropped.
            is_unused = not stamps and batch["stamp"].null_count < len(batch)
            yield replaced(batch, "stamp", pa.nulls(len(batch))) if is_unused else batch


LINES = Wrapping()


@dataclass(frozen=True)
class Detected:
    layout: Layout
    wrapping: Wrapping

    @property
    def label(self) -> str:
        layers = (each.name for each in reversed(self.wrapping.layers))
        return " in ".join(filter(None, (self.layout.definition.name, *layers, self.wrapping.name)))

    @property
    def is_plain(self) -> bool:
        """Each line is a record as it stands, so reading can start at any of them."""
        own = self.layout.definition
        return self.wrapping == LINES and not own.halves and not own.has_directives

    def records(self, chunks: Iterable[bytes], database: Database) -> Iterator[Records]:
        own = self.layout.definition
        batches = self.wrapping.records(chunks, stamps=self.layout.stamped)
        batches = mark_directives(batches) if own.has_directives else batches
        return join_halves(batches, own.halves, database) if own.halves else batches


def first_records(wrapping: Wrapping, head: bytes) -> Records:
    """Those that have any text."""
    batches = [placeholder(1, Mark.PLAIN), *wrapping.records([head], stamps=True)]
    return with_text(pa.concat_batches(batches))


def with_text(batch: Records) -> Records:
    has_text = pc.greater(pc.binary_length(pc.ascii_trim_whitespace(batch["text"])), 0)
    return batch.filter(pc.and_(has_text, pc.not_equal(batch["mark"], Mark.SKIPPED.value)))
