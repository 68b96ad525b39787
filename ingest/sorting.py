"""Sorting a block's records into requests, messages and rejected lines, so that none is lost."""

from dataclasses import dataclass, field, replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, Flags, flags, where
from gateaudit.core.errors import InputError
from gateaudit.ingest.capture.capturer import Capturer, Requests
from gateaudit.ingest.capture.messages import neighbours_messages, own_messages, shows_a_request
from gateaudit.ingest.capture.second_format import SECOND_FORMAT, are_kin, repeating_sources
from gateaudit.ingest.detection.layouts import LayoutFinder
from gateaudit.ingest.framing.records import MARK_REASONS, Mark
from gateaudit.ingest.parse.fields import NO_REQUEST, UNREADABLE, UNUSUAL_TIME
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.store.schema import NEIGHBOURS_MESSAGE, OWN_MESSAGE

_MOST_LAYOUTS = 12
_NO_READER = "is in no known format, or under no known header"
_BLANK = r"^[\s\x{FEFF}\x1a]*$"


@dataclass
class Sorted:
    requests: list[Requests] = field(default_factory=list)
    others: list[pa.Table] = field(default_factory=list)
    """Rejected lines and messages, each with its `reason` and without its text."""


def sort_records(
    block: Columns, layout: Layout, capturer: Capturer, finder: LayoutFinder
) -> Sorted:
    name = layout.definition.name
    try:
        return _Sorter(layout, capturer, finder).sort(block)
    except (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException) as error:
        raise InputError(f"the format {name} is wrong: {str(error).splitlines()[0]}") from None
    except duckdb.Error as error:
        # DuckDB quotes the value that it failed on, which may be a secret.
        raise InputError(f"reading a log as {name} failed: {type(error).__name__}") from None


class _Sorter:
    """Each step takes the records that it can account for, and returns the others."""

    def __init__(self, layout: Layout, capturer: Capturer, finder: LayoutFinder) -> None:
        self._layout, self._capturer, self._finder = layout, capturer, finder
        self._sorted = Sorted()

    def sort(self, block: Columns) -> Sorted:
        layout, left = self._layout, dict(block)
        left["reason"] = pa.nulls(len(block["text"]), pa.string())
        left = where(left, ~_marked(left, Mark.SKIPPED, Mark.HEADER))
        left = self._read(layout, left, self._sorted.requests)
        if not len(left["text"]):
            return self._sorted
        left = self._settle(left, own_messages(left["text"], layout.definition), OWN_MESSAGE)
        left = left if layout.is_table else self._read_other_layouts(left)
        for mark, reason in MARK_REASONS.items():
            left = self._settle(left, _marked(left, mark), reason)
        left = self._settle(left, neighbours_messages(left["text"]), NEIGHBOURS_MESSAGE)
        if layout.definition.chatty:
            is_message = ~shows_a_request(left["text"], layout.definition)
            left = self._settle(left, is_message, OWN_MESSAGE)
        misfit = layout.readers[0].misfit if layout.readers else _NO_READER
        self._sorted.others.append(_without_text(left, left["reason"].fill_null(misfit)))
        return self._sorted

    def _settle(self, left: Columns, which: Flags, reason: str) -> Columns:
        if which.any():
            reasons = pa.repeat(reason, int(which.sum()))
            self._sorted.others.append(_without_text(where(left, which), reasons))
        return where(left, ~which)

    def _read(self, layout: Layout, left: Columns, requests: list[Requests]) -> Columns:
        for position, reader in enumerate(layout.readers):
            if position == layout.whole_line_readers:
                left = self._settle(left, _marked(left, Mark.OPEN), MARK_REASONS[Mark.OPEN])
            if len(left["text"]):
                left = self._try(reader, layout, left, requests, unusual_times=False)
            if pc.equal(left["reason"], UNUSUAL_TIME).true_count:
                left = self._try(reader, layout, left, requests, unusual_times=True)
        return left

    def _try(
        self,
        reader: Reader,
        layout: Layout,
        records: Columns,
        requests: list[Requests],
        *,
        unusual_times: bool,
    ) -> Columns:
        found, reason = self._capturer.capture(records, layout, reader, unusual_times=unusual_times)
        requests += [found] if found else []
        is_left = flags(reason.is_valid())
        left, reason = where(records, is_left), reason.filter(is_left)
        if not is_left.any():
            return left
        is_message = flags(pc.equal(reason, OWN_MESSAGE))
        if is_message.any() and not layout.definition.chatty:
            # A collector may have passed an access line on as a message.
            is_message &= ~shows_a_request(left["text"], layout.definition)
        reason = pc.if_else(pc.equal(reason, OWN_MESSAGE), NO_REQUEST, reason)
        left["reason"] = pc.if_else(pc.equal(reason, UNREADABLE), left["reason"], reason)
        left = self._settle(left, is_message, OWN_MESSAGE)
        is_blank = flags(pc.match_substring_regex(left["text"], _BLANK))
        stands_for_text = (left["mark"].to_numpy() >= Mark.OPEN) & _is_empty(left)
        return where(left, ~is_blank | stands_for_text)

    def _read_other_layouts(self, left: Columns) -> Columns:
        tried = [self._layout]
        while len(tried) < _MOST_LAYOUTS and (
            fit := self._finder.best(left["text"], left["stamp"], without=tried)
        ):
            tried.append(fit.layout)
            if fit.is_whole:
                left = self._read_other(fit.layout, left)
        return left

    def _read_other(self, layout: Layout, records: Columns) -> Columns:
        # The start of a longer line that is still being written can pass for a shorter layout.
        if 0 < layout.width < self._layout.width:
            records = self._settle(records, _marked(records, Mark.OPEN), MARK_REASONS[Mark.OPEN])
        found: list[Requests] = []
        left = self._read(layout, records, found)
        kin = are_kin(self._layout.definition, layout.definition)
        tables = ([each.table for each in group] for group in (self._sorted.requests, found))
        repeating = pa.array(repeating_sources(self._finder.database, *tables, kin=kin), pa.int32())
        note = set() if kin else {f"some of its lines were read as {layout.definition.name}"}
        for each in found:
            is_repeat = pc.is_in(each.table["source"], repeating)
            repeats, kept = each.table.filter(is_repeat), each.table.filter(pc.invert(is_repeat))
            self._sorted.others.append(
                _without_text(repeats, pa.repeat(SECOND_FORMAT, len(repeats)))
            )
            if len(kept):
                self._sorted.requests.append(replace(each, table=kept, notes=each.notes | note))
        return left


def _marked(records: Columns, *marks: Mark) -> Flags:
    return np.isin(records["mark"].to_numpy(), marks)


def _is_empty(records: Columns) -> Flags:
    return flags(pc.equal(pc.binary_length(records["text"]), 0))


def _without_text(records: Columns | pa.Table, reasons: pa.Array) -> pa.Table:
    numbers = {name: records[name] for name in ("source", "record", "line")}
    return pa.table(numbers | {"reason": reasons})
