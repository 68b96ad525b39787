"""The compiler: from a definition and a block's variables to SQL for each field of a request."""

from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa

from gateaudit.ingest.distinct import Columns, columns_of
from gateaudit.ingest.formats.definition import Definition, FieldName
from gateaudit.ingest.parse import times
from gateaudit.ingest.parse.headers import HeaderReader
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.parse.variables import Variables, names_in
from gateaudit.ingest.sql import Connection, Steps, case, first_of, literal, matches, substitute

UNREADABLE = "does not match the format"
UNUSUAL_TIME = "has a time that cannot be read"
_AMBIGUOUS_DATE = "has a date that could be day or month first: set time_format in a mapping"
_DURATION_UNITS: dict[FieldName, str | None] = {
    "duration_ms": "ms",
    "duration_s": "s",
    "duration_us": "us",
    "duration_ns": "ns",
    "duration": None,
}
_LONGEST_DURATION_US = 30 * 86400 * 10**6


class Fields:
    """Each value is SQL, or None when no record in the block can have it."""

    def __init__(self, scan: Scan, definition: Definition, *, unusual_times: bool) -> None:
        """`unusual_times` tries every known spelling of a date, which is slow to plan."""
        self.definition, self.steps = definition, Steps()
        self._variables = Variables(scan, definition, self.steps)
        self._unusual_times = unusual_times
        self.text = self._variables.field
        self.request_headers = HeaderReader(self._variables, "request")
        self.response_headers = HeaderReader(self._variables, "response")

    def let(self, expression: str | None) -> str | None:
        return expression and self.steps.let(expression)

    def run(self, cursor: Connection, outputs: Mapping[str, str | None]) -> Columns:
        """One row for each record, in order."""
        listings = self.request_headers.columns | self.response_headers.columns
        cursor.register("block", pa.table({"text": self._variables.scan.texts, **listings}))
        query = self.steps.select(outputs, self._variables.query("block", listings))
        return columns_of(cursor.sql(query).to_arrow_table())

    def has_variable_for(self, field: FieldName) -> pa.Array | None:
        """Text that is empty unless the record has a place for the field, filled or not."""
        names = {
            name
            for source in self.definition.fields.get(field, ())
            for wanted in names_in(source)
            for name in self._variables.spelled(wanted)
        }
        return self._variables.scan.listing(lambda name: field * (name in names)) if names else None

    def _instant(self, field: FieldName) -> str | None:
        text, own = self.text(field), self.definition
        if text is None:
            return None
        return times.instant_us(
            self.steps, text, own.time_format, own.states_utc, unusual=self._unusual_times
        )

    @cached_property
    def duration_us(self) -> str | None:
        stated = [
            times.duration_us(text, unit)
            for name, unit in _DURATION_UNITS.items()
            if (text := self.text(name))
        ]
        start, end = self._instant("time"), self._instant("end_time")
        found = self.let(first_of(*stated, start and end and f"{end} - {start}"))
        # A longer one is a mislabelled timestamp, and -1 means unknown.
        return self.let(found and case([(f"{found} BETWEEN 0 AND {_LONGEST_DURATION_US}", found)]))

    @cached_property
    def arrival_us(self) -> str:
        start, end = self._instant("time"), self._instant("end_time")
        arrival = end and f"{end} - coalesce({self.duration_us or 0}, 0)"
        if start:
            arrival = case([(f"{self.text('time')} IS NULL", arrival)] if arrival else [], start)
        if arrival and (delay := self.text("arrival_delay_ms")):
            arrival = f"{arrival} + greatest({times.duration_us(delay, 'ms')}, 0)"
        return self.steps.let(arrival or "NULL::BIGINT")

    @cached_property
    def _time_text(self) -> str:
        return self.steps.let(first_of(self.text("time"), self.text("end_time")) or "NULL::VARCHAR")

    def time_facts(self) -> dict[str, str | None]:
        start, end = self._instant("time"), self._instant("end_time")
        return {
            "resolution_us": times.resolution_us(self._time_text, first_of(start, end) or "0"),
            "lacks_zone": None if self.definition.states_utc else times.lacks_zone(self._time_text),
            "only_end_known": end and f"{first_of(start, self.duration_us) or 'NULL'} IS NULL",
        }

    def reject(self) -> str:
        """Why a record is no request, or NULL."""

        def lacks(*fields: FieldName) -> str:
            return f"{first_of(*map(self.text, fields)) or 'NULL'} IS NULL"

        reasons = [("readable IS NOT TRUE", UNREADABLE)]
        if self.definition.requires:
            reasons.append((lacks(*self.definition.requires), "is not a request"))
        elif self.definition.generic and (message := self.text("message")):
            chatter = f"{lacks('request', 'method', 'path', 'status')} AND {message} IS NOT NULL"
            reasons.append((chatter, "is not a request"))
        no_time = [
            (f"{self._time_text} IS NULL", "'has no time'"),
            (matches(self._time_text, times.AMBIGUOUS_DATE), literal(_AMBIGUOUS_DATE)),
        ]
        timeless = f"{self.arrival_us} IS NULL", case(no_time, literal(UNUSUAL_TIME))
        return case([*((condition, literal(text)) for condition, text in reasons), timeless])

    @cached_property
    def status(self) -> str | None:
        text = self.text("status")
        number = self.let(
            text and f"coalesce(try_cast({text} AS SMALLINT), try_cast({text}[:4] AS SMALLINT))"
        )
        return self.let(number and case([(f"{number} BETWEEN 100 AND 999", number)]))

    @cached_property
    def address(self) -> str | None:
        with_port = self.text("client_address")
        return first_of(with_port and substitute(with_port, r":\d+$", ""), self.text("client_ip"))

    @cached_property
    def request_id(self) -> str | None:
        in_headers = (
            each.value("x-request-id") for each in (self.response_headers, self.request_headers)
        )
        found = self.let(first_of(self.text("request_id"), *in_headers))
        return found and case([(f"NOT {found} ^@ '{{'", found)])

    def size(self, *texts: str | None) -> str | None:
        """The first that is a number of bytes."""

        def number(text: str) -> str:
            plain = f"try_cast({text} AS BIGINT)"
            if not self.definition.generic:
                return plain
            # Bytes are whole, so in a spreadsheet's 1.234 the point can only group digits.
            ungrouped = substitute(text, r"[.,\pZ](\d{3})\b", r"\1")
            undotted = case([(f"NOT contains({text}, '.')", plain)])
            return f"coalesce({undotted}, try_cast({ungrouped} AS BIGINT))"

        numbers = [self.steps.let(number(each)) for each in texts if each]
        return self.let(first_of(*(case([(f"{each} >= 0", each)]) for each in numbers)))
