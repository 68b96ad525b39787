"""From a block of records to the rows that are stored, and the records that were no requests."""

from collections.abc import Iterable
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, Flags, flags, has_values
from gateaudit.core.distinct import PerDistinct
from gateaudit.core.errors import InputError
from gateaudit.core.sql import Database
from gateaudit.ingest.capture import callers
from gateaudit.ingest.capture.addresses import addresses
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.rows import RowCapture
from gateaudit.ingest.capture.search import search
from gateaudit.ingest.capture.structure import STRUCTURE_INPUTS, structures
from gateaudit.ingest.capture.urls import URL_INPUTS, UrlCapture
from gateaudit.ingest.framing.records import MARK_REASONS, Mark
from gateaudit.ingest.parse.fields import UNREADABLE, UNUSUAL_TIME, Fields
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.store.plan import Capture, Probe, Reading
from gateaudit.store.schema import STORED_COLUMNS

FILE_FACTS = ("resolution_us", "lacks_zone", "only_end_known", "shows_credentials", "shows_body")
"""Columns that are summed up for each file, and not stored."""

_IDS = ("request_id", "correlation_id")
_NAMES = ("host", "method")
_FREE_TEXT = ("tier", "error_code", "api_version", "request_content_type", "response_content_type")


@dataclass(frozen=True)
class Captured:
    requests: list[pa.Table]
    rejects: pa.Table


class Capturer:
    def __init__(self, database: Database, reading: Reading, plan: Capture, hash_key: str) -> None:
        self._database, self._reading, self._plan = database, reading, plan
        self._masker = masker = Masker(plan.secrets, hash_key)
        self._urls = UrlCapture(database, masker, plan.probes)
        self._identities = PerDistinct(
            lambda inputs: callers.identity(inputs, masker, reading.basic_user_is_name),
            callers.with_random_names,
        )
        self._addresses = PerDistinct(
            lambda inputs: addresses(inputs, reading.trusted_proxies, masker.known)
        )
        self._structures = structures(database, masker)

    def capture(self, block: pa.RecordBatch, layout: Layout) -> Captured:
        """`block` has the columns of records, and `source` and `record` to number them."""
        name = layout.definition.name
        try:
            return self._capture(dict(zip(block.schema.names, block.columns, strict=True)), layout)
        except (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException) as error:
            raise InputError(f"the format {name} is wrong: {str(error).splitlines()[0]}") from None
        except duckdb.Error as error:
            # DuckDB quotes the value that it failed on, which may be a secret.
            raise InputError(f"reading a log as {name} failed: {type(error).__name__}") from None

    def _capture(self, left: Columns, layout: Layout) -> Captured:
        requests: list[pa.Table] = []
        rejects = []
        left["reason"] = pa.nulls(len(left["text"]), pa.string())
        left = _where(left, ~np.isin(left["mark"].to_numpy(), (Mark.SKIPPED, Mark.HEADER)))
        for position, reader in enumerate(layout.readers):
            if position == layout.whole_line_readers:
                unfinished = left["mark"].to_numpy() == Mark.OPEN
                rejects.append(_where(left, unfinished))
                left = _where(left, ~unfinished)
            if len(left["text"]):
                left = self._try(reader, layout, left, requests, unusual_times=False)
            if pc.equal(left["reason"], UNUSUAL_TIME).true_count:
                left = self._try(reader, layout, left, requests, unusual_times=True)
        return Captured(requests, pa.concat_tables(map(_rejects, [*rejects, left])))

    def _try(
        self,
        reader: Reader,
        layout: Layout,
        records: Columns,
        requests: list[pa.Table],
        *,
        unusual_times: bool,
    ) -> Columns:
        """Adds to `requests` what this reader can read, and returns the other records."""
        wanted = layout.definition.model_copy(update={"also_reads": self._plan.fields})
        scan = reader.scan(self._database, records["text"], wanted)
        fields = Fields(scan, layout.definition, unusual_times=unusual_times)
        found = fields.run(
            self._database, RowCapture(fields, self._reading, self._plan, self._masker).columns()
        )
        if (has_place := fields.has_variable_for("token")) is not None:
            found["token_field"] = has_place
        reason = found.pop("reject")
        good = flags(reason.is_null())
        if good.any():
            numbers = {name: records[name] for name in ("source", "record", "line", "event_id")}
            requests.append(self._finish(_where(found | numbers, good)))
        left, reason = _where(records, ~good), reason.filter(~good)
        left["reason"] = pc.if_else(pc.equal(reason, UNREADABLE), left["reason"], reason)
        blank = flags(pc.match_substring_regex(left["text"], r"^[\s\x{FEFF}\x1a]*$"))
        return _where(left, ~blank | (left["mark"].to_numpy() >= Mark.OPEN) & _is_placeholder(left))

    def _finish(self, fields: Columns) -> pa.Table:
        rows, database = len(fields["line"]), self._database

        def inputs(*names: str) -> Columns:
            return {name: fields.get(name, pa.nulls(rows, pa.string())) for name in names}

        # What the URL step leaves out, such as a method that is none, must not stay as logged.
        urls = self._urls(inputs(*URL_INPUTS))
        fields = {name: each for name, each in fields.items() if name not in URL_INPUTS} | urls
        fields |= search(database, fields, self._plan.searches)
        identities = self._identities(database, inputs(*callers.IDENTITY_INPUTS))
        fields = {name: each for name, each in fields.items() if name != "token"} | identities
        fields |= self._addresses(database, inputs("address", "forwarded"))
        if "shape" in fields:
            fields |= self._structures(database, inputs(*STRUCTURE_INPUTS))
        if has_values(fields["event_id"]):
            fields["request_id"] = pc.coalesce(*inputs("request_id", "event_id").values())
        fields["time"] = fields["time_us"].cast(pa.timestamp("us", "UTC"))
        names = [*STORED_COLUMNS, *FILE_FACTS, *self._plan.columns]
        kept = {name: fields[name] for name in names if name in fields and has_values(fields[name])}
        return pa.table(kept | masked_texts(database, self._masker, kept))


def masked_texts(database: Database, masker: Masker, columns: Columns) -> Columns:
    """The columns that hold text as the log had it, with their secrets masked."""

    def some(names: Iterable[str]) -> Columns:
        return {name: columns[name] for name in names if name in columns}

    probed = [name for name in columns if Probe.keeps_text(name)]
    free = {name: pc.dictionary_encode(each) for name, each in some([*_FREE_TEXT, *probed]).items()}
    return (
        masker.free_texts(database, free)
        | masker.callers(database, some(filter(Probe.keeps_name, columns)))
        | masker.ids(database, some(_IDS))
        | masker.names(database, some(_NAMES))
    )


def _is_placeholder(records: Columns) -> Flags:
    return flags(pc.equal(pc.binary_length(records["text"]), 0))


def _where(columns: Columns, wanted: Flags) -> Columns:
    if wanted.all():
        return dict(columns)
    if not wanted.any():
        return {name: column[:0] for name, column in columns.items()}
    mask = pa.array(wanted)
    return {name: column.filter(mask) for name, column in columns.items()}


def _rejects(left: Columns) -> pa.Table:
    reason = left["reason"].fill_null(UNREADABLE)
    for mark, text in MARK_REASONS.items():
        reason = pc.if_else(pc.equal(left["mark"], mark.value), text, reason)
    numbers = {name: left[name] for name in ("source", "record", "line")}
    return pa.table(numbers | {"reason": reason})
