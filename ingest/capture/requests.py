"""From a block of records to the rows that are stored, and the records that were no requests."""

from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.ingest.capture import bodies, callers
from gateaudit.ingest.capture.fields import UNREADABLE, FieldCompiler
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.plan import ReadOptions
from gateaudit.ingest.capture.urls import URL_INPUTS, capture_urls
from gateaudit.ingest.distinct import Columns, per_distinct
from gateaudit.ingest.errors import InputError
from gateaudit.ingest.framing.records import MAX_RECORD_BYTES, Mark, flags
from gateaudit.ingest.parse.reader import Layout
from gateaudit.ingest.sql import Connection, Steps
from gateaudit.ingest.store.schema import STORED_COLUMNS

FILE_FACTS = ("resolution_us", "lacks_zone", "only_end_known", "shows_credentials", "shows_body")
"""Columns that are summed up for each file, and not stored."""

MARK_REASONS = {
    Mark.TOO_LONG: f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB",
    Mark.CUT_DOCUMENT: "starts a part of the document that is cut short or broken",
    Mark.CHATTER: "is a message on the container's stderr",
    Mark.OPEN: "is an unfinished last line",
}
_IDS = ("request_id", "correlation_id")
_FREE_TEXT = ("tier", "error_code", "request_content_type", "response_content_type")


@dataclass(frozen=True)
class Captured:
    requests: list[pa.Table]
    rejects: pa.Table


class Capturer:
    def __init__(self, connection: Connection, options: ReadOptions, hash_key: str) -> None:
        self._connection, self._options, self._key = connection, options, hash_key
        self._masker = Masker(options.capture.secrets)

    def capture(self, block: pa.RecordBatch, layout: Layout) -> Captured:
        """`block` has the columns of records, and `source` and `record` to number them."""
        try:
            with self._connection.cursor() as cursor:
                return self._capture(
                    cursor, dict(zip(block.schema.names, block.columns, strict=True)), layout
                )
        except (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"the format {layout.definition.name} is wrong: {reason}") from None
        except duckdb.Error as error:
            # DuckDB quotes the value that it failed on, which may be a secret.
            name = type(error).__name__
            raise InputError(f"reading a log as {layout.definition.name} failed: {name}") from None

    def _capture(self, cursor: Connection, left: Columns, layout: Layout) -> Captured:
        requests, rejects = [], []
        left["reason"] = pa.repeat(UNREADABLE, len(left["text"]))
        left = _where(left, left["mark"].to_numpy() != Mark.SKIPPED)
        for position, reader in enumerate(layout.readers):
            if position == layout.whole_line_readers:
                unfinished = left["mark"].to_numpy() == Mark.OPEN
                rejects.append(_where(left, unfinished))
                left = _where(left, ~unfinished)
            if not len(left["text"]):
                break
            scan = reader.scan(cursor, left["text"], layout.definition)
            compiler = FieldCompiler(
                scan, layout.definition, self._options, self._masker, self._key
            )
            fields = compiler.run(cursor)
            reason = fields.pop("reject")
            good = flags(reason.is_null())
            if good.any():
                numbers = {name: left[name] for name in ("source", "record", "line", "event_id")}
                requests.append(self._finish(cursor, _where(fields | numbers, good)))
            left, reason = _where(left, ~good), reason.filter(~good)
            left["reason"] = pc.if_else(pc.equal(reason, UNREADABLE), left["reason"], reason)
            blank = flags(pc.match_substring_regex(left["text"], r"^[\s\x{FEFF}\x1a]*$"))
            lost = np.isin(left["mark"], (Mark.TOO_LONG, Mark.CUT_DOCUMENT))
            left = _where(left, ~blank | lost)
        return Captured(requests, pa.concat_tables(map(_rejects, [*rejects, left])))

    def _finish(self, cursor: Connection, fields: Columns) -> pa.Table:
        rows = len(fields["line"])

        def inputs(*names: str) -> Columns:
            return {name: fields.get(name, pa.nulls(rows, pa.string())) for name in names}

        probes = sorted(self._options.capture.probes)
        in_url = [each for each in probes if each.part == "url"]
        fields |= capture_urls(cursor, inputs(*URL_INPUTS), self._masker, self._key, in_url)
        steps = Steps()
        outputs = callers.identity(steps, self._masker, self._options.basic_user_is_name)
        fields |= per_distinct(cursor, inputs(*callers.IDENTITY_INPUTS), steps, outputs)
        steps = Steps()
        outputs = callers.client_ip(steps, self._options.trusted_proxies)
        fields |= per_distinct(cursor, inputs("address", "forwarded"), steps, outputs)
        if "shape" in fields:
            steps = Steps()
            outputs = bodies.kept_structure(steps, self._masker, self._key)
            fields |= per_distinct(cursor, inputs("shape", "loose_keys"), steps, outputs)
        if fields["event_id"].null_count < rows:
            fields["request_id"] = pc.coalesce(*inputs("request_id", "event_id").values())
        fields["time"] = fields["time_us"].cast(pa.timestamp("us", "UTC"))
        names = [*STORED_COLUMNS, *FILE_FACTS, *(each.column for each in probes)]
        kept = {n: fields[n] for n in names if n in fields and fields[n].null_count < rows}
        values = [each.column for each in probes if each.keep in ("value", "find")]
        free_text = {n: pc.dictionary_encode(kept[n]) for n in (*_FREE_TEXT, *values) if n in kept}
        ids = {name: kept[name] for name in (*_IDS, "host", "method") if name in kept}
        kept |= self._masker.masked(cursor, free_text, free_text=True)
        kept |= self._masker.masked(cursor, ids, free_text=False)
        return pa.table(kept)


def _where(columns: Columns, wanted: np.ndarray) -> Columns:
    if wanted.all():
        return dict(columns)
    mask = pa.array(wanted)
    return {name: column.filter(mask) for name, column in columns.items()}


def _rejects(left: Columns) -> pa.Table:
    reason = left["reason"]
    for mark, text in MARK_REASONS.items():
        reason = pc.if_else(pc.equal(left["mark"], mark.value), text, reason)
    return pa.table(
        {name: left[name] for name in ("source", "record", "line")} | {"reason": reason}
    )
