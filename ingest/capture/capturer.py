"""From a block of records to the rows that are stored, and the records that were no requests."""

from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, Flags, flags, has_values
from gateaudit.core.distinct import PerDistinct
from gateaudit.core.errors import InputError
from gateaudit.core.sql import Database
from gateaudit.ingest.capture import bodies, callers
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.rows import RowCapture
from gateaudit.ingest.capture.search import search
from gateaudit.ingest.capture.urls import URL_INPUTS, UrlCapture
from gateaudit.ingest.framing.records import MARK_REASONS, Mark
from gateaudit.ingest.parse.fields import UNREADABLE, UNUSUAL_TIME, Fields
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.store.plan import ReadOptions
from gateaudit.store.schema import STORED_COLUMNS

FILE_FACTS = ("resolution_us", "lacks_zone", "only_end_known", "shows_credentials", "shows_body")
"""Columns that are summed up for each file, and not stored."""

_IDS = ("request_id", "correlation_id", "host", "method")
_FREE_TEXT = ("tier", "error_code", "request_content_type", "response_content_type")


@dataclass(frozen=True)
class Captured:
    requests: list[pa.Table]
    rejects: pa.Table


class Capturer:
    def __init__(self, database: Database, options: ReadOptions, hash_key: str) -> None:
        self._database, self._options, self._key = database, options, hash_key
        self._masker = masker = Masker(options.capture.secrets)
        self._urls = UrlCapture(masker, hash_key, options.capture.probes)
        self._identities = PerDistinct(
            lambda inputs: callers.identity(inputs, masker, options.basic_user_is_name)
        )
        self._addresses = PerDistinct(
            lambda inputs: callers.client_ip(inputs, options.trusted_proxies, masker.known)
        )
        self._structures = PerDistinct(
            lambda inputs: bodies.kept_structure(inputs, masker, hash_key)
        )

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
        left = _where(left, left["mark"].to_numpy() != Mark.SKIPPED)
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
        scan = reader.scan(self._database, records["text"], layout.definition)
        fields = Fields(scan, layout.definition, unusual_times=unusual_times)
        found = fields.run(
            self._database, RowCapture(fields, self._options, self._masker, self._key).columns()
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
        rows, options, masker = len(fields["line"]), self._options, self._masker

        def inputs(*names: str) -> Columns:
            return {name: fields.get(name, pa.nulls(rows, pa.string())) for name in names}

        probes = sorted(options.capture.probes)
        fields |= self._urls(self._database, inputs(*URL_INPUTS))
        fields |= search(self._database, fields, options.capture.searches)
        fields |= self._identities(self._database, inputs(*callers.IDENTITY_INPUTS))
        fields |= self._addresses(self._database, inputs("address", "forwarded"))
        if "shape" in fields:
            fields |= self._structures(self._database, inputs("shape", "loose_keys"))
        if has_values(fields["event_id"]):
            fields["request_id"] = pc.coalesce(*inputs("request_id", "event_id").values())
        fields["time"] = fields["time_us"].cast(pa.timestamp("us", "UTC"))
        names = [*STORED_COLUMNS, *FILE_FACTS, *(each.column for each in probes)]
        kept = {n: fields[n] for n in names if n in fields and has_values(fields[n])}
        values = [each.column for each in probes if each.keep in ("value", "find")]
        free_text = {n: pc.dictionary_encode(kept[n]) for n in (*_FREE_TEXT, *values) if n in kept}
        kept |= masker.masked(self._database, free_text, free_text=True)
        kept |= masker.masked(
            self._database, {n: kept[n] for n in _IDS if n in kept}, free_text=False
        )
        return pa.table(kept)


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
