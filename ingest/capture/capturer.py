"""From records that one reader can read to the rows that are stored."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, flags, has_values, where
from gateaudit.core.dictionaries import decoded
from gateaudit.core.distinct import PerDistinct
from gateaudit.core.sql import Database
from gateaudit.ingest.capture import callers
from gateaudit.ingest.capture.addresses import addresses
from gateaudit.ingest.capture.masking import Masker
from gateaudit.ingest.capture.rows import RowCapture
from gateaudit.ingest.capture.search import search
from gateaudit.ingest.capture.structure import STRUCTURE_INPUTS, masked_outlines, structures
from gateaudit.ingest.capture.unread import unread
from gateaudit.ingest.capture.urls import URL_INPUTS, UrlCapture
from gateaudit.ingest.parse.fields import Fields
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.store.outline import OUTLINE
from gateaudit.store.plan import Capture, Probe, Reading
from gateaudit.store.schema import STORED_COLUMNS

FILE_FACTS = ("resolution_us", "lacks_zone", "only_end_known", "shows_credentials", "shows_body")
"""Columns that are summed up for each file, and not stored."""

_IDS = ("request_id", "correlation_id")
_NAMES = ("host", "method")
_FREE_TEXT = (
    *("tier", "error_code", "api_version", "operation"),
    *("request_content_type", "response_content_type"),
)


@dataclass(frozen=True)
class Requests:
    table: pa.Table
    notes: set[str]
    """What was assumed in reading them."""
    mapped_fields: set[str]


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

    def capture(
        self, records: Columns, layout: Layout, reader: Reader, *, unusual_times: bool
    ) -> tuple[Requests | None, pa.Array]:
        """The requests among the records, and for each other record why it is none.

        Beside their own columns, the records have `source` and `record` to number them.
        """
        wanted = layout.definition.model_copy(update={"also_reads": self._plan.fields})
        scan = reader.scan(self._database, records["text"], wanted)
        stamps = records["stamp"] if layout.stamped else None
        fields = Fields(scan, layout.definition, stamps, unusual_times=unusual_times)
        found = fields.run(
            self._database, RowCapture(fields, self._reading, self._plan, self._masker).columns()
        )
        if (has_place := fields.has_variable_for("token")) is not None:
            found["token_field"] = has_place
        reason = decoded(found.pop("reject"))
        good = flags(reason.is_null())
        if not good.any():
            return None, reason
        numbers = {name: records[name] for name in ("source", "record", "line", "event_id")}
        table = self._finish(where(found | numbers, good))
        return Requests(
            table, fields.assumptions | set(layout.notes), fields.mapped_and_found
        ), reason

    def _finish(self, fields: Columns) -> pa.Table:
        rows, database, logged = len(fields["line"]), self._database, fields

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
        if "outline" in fields:
            fields[OUTLINE.column] = masked_outlines(database, self._structures, fields["outline"])
        if has_values(fields["event_id"]):
            fields["request_id"] = pc.coalesce(
                *map(decoded, inputs("request_id", "event_id").values())
            )
        fields |= unread(logged, fields)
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
