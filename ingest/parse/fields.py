"""From a format's definition and a block's variables to SQL for each field of a request."""

from collections.abc import Mapping
from functools import cache, cached_property

import pyarrow as pa

from gateaudit.core.arrays import Columns
from gateaudit.core.evaluation import DerivedColumns
from gateaudit.core.sql import (
    FALSE,
    NULL,
    Database,
    Sql,
    call,
    case,
    column,
    first_of,
    when,
)
from gateaudit.ingest.formats.definition import Definition, FieldName
from gateaudit.ingest.parse import times
from gateaudit.ingest.parse.headers import HeaderReader
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.parse.variables import Variables, names_in
from gateaudit.store.schema import BACKEND, DRY_RUN, LIMITER, OTHER, OWN_MESSAGE

UNREADABLE = "unreadable"
"""In place of this, each reader has a reason of its own."""
NO_REQUEST = "is not a request"
_NO_TIME = "has no time: `docker logs --timestamps` and `journalctl -o short-iso` add one"
UNUSUAL_TIME = "has a time that cannot be read"
_AMBIGUOUS_DATE = "has a date that could be day or month first: set time_format in a mapping"
_DURATION_UNITS: dict[FieldName, str | None] = {
    "duration_ms": "ms",
    "duration_s": "s",
    "duration_us": "us",
    "duration_ns": "ns",
    "duration": None,
}
_SIZES: tuple[FieldName, ...] = (
    "request_bytes",
    "request_wire_bytes",
    "response_bytes",
    "response_wire_bytes",
)
_LONGEST_DURATION_US = 30 * 86400 * 10**6


class Fields:
    """A field that no record of the block can have is a constant NULL."""

    def __init__(
        self, scan: Scan, definition: Definition, stamps: pa.Array | None, *, unusual_times: bool
    ) -> None:
        """`stamps` are the end times of records that have no time of their own.

        `unusual_times` tries every known spelling of a date, which is slow to plan.
        """
        self.definition = definition
        self._stamps = {} if stamps is None else {"stamp": stamps}
        self._variables = Variables(scan, definition)
        self._unusual_times = unusual_times
        self.text = cache(self._variables.field)
        self.derived = DerivedColumns()
        self.variable = self._variables.named
        self.request_headers = HeaderReader(self._variables, "request")
        self.response_headers = HeaderReader(self._variables, "response")

    def run(self, database: Database, outputs: Mapping[str, Sql]) -> Columns:
        """One row for each record, in order. Outputs that could only be NULL are left out."""
        outputs = {name: each for name, each in outputs.items() if not each.is_absent}
        inputs = self._variables.read(database, self.derived.read_by(outputs.values()))
        inputs |= self.request_headers.columns | self.response_headers.columns | self._stamps
        return self.derived.evaluate(database, inputs, outputs)

    def has_variable_for(self, field: FieldName) -> pa.Array | None:
        """Text that is empty unless the record has a place for the field, filled or not."""
        names = {
            name
            for source in self.definition.fields.get(field, ())
            for wanted in names_in(source)
            for name in self._variables.spelled(wanted)
        }
        return self._variables.scan.listing(lambda name: field * (name in names)) if names else None

    @property
    def assumptions(self) -> set[str]:
        assumes = self.definition.assumes
        return {note for name, note in assumes.items() if note and self._variables.spelled(name)}

    @property
    def mapped_and_found(self) -> set[str]:
        return {each for each in self.definition.mapped if not self.text(each).is_absent}

    @cached_property
    def _end_text(self) -> Sql:
        stamp = when(self.text("time").is_null(), column("stamp")) if self._stamps else NULL
        return first_of(self.text("end_time"), stamp).shared()

    def _instant(self, text: Sql) -> Sql:
        own = self.definition
        return times.instant_us(text, own.time_format, own.states_utc, unusual=self._unusual_times)

    @cached_property
    def _start_us(self) -> Sql:
        return self._instant(self.text("time"))

    @cached_property
    def _end_us(self) -> Sql:
        return self._instant(self._end_text)

    @cached_property
    def duration_us(self) -> Sql:
        stated = [
            times.duration_us(self.text(name), unit) for name, unit in _DURATION_UNITS.items()
        ]
        found = first_of(*stated, self._end_us - self._start_us).shared()
        # A longer one is a mislabelled timestamp, and -1 means unknown.
        return when(found.between(0, _LONGEST_DURATION_US), found).shared()

    @cached_property
    def arrival_us(self) -> Sql:
        from_end = self._end_us - self.duration_us.or_else(0)
        arrival = when(self.text("time").is_null(), from_end, self._start_us)
        delay = times.duration_us(self.text("arrival_delay_ms"), "ms")
        return (arrival if delay.is_absent else arrival + call("greatest", delay, 0)).shared()

    @cached_property
    def _time_text(self) -> Sql:
        return first_of(self.text("time"), self._end_text).shared()

    def time_facts(self) -> dict[str, Sql]:
        start, end = self._start_us, self._end_us
        return {
            "resolution_us": times.resolution_us(self._time_text, first_of(start, end)),
            "lacks_zone": NULL if self.definition.states_utc else times.lacks_zone(self._time_text),
            "only_end_known": NULL
            if end.is_absent
            else first_of(start, self.duration_us).is_null(),
        }

    def reject(self) -> Sql:
        """Why a record is no request, or NULL."""

        def lacks(*fields: FieldName) -> Sql:
            return first_of(*map(self.text, fields)).is_null()

        is_other = FALSE
        if self.definition.requires:
            is_other = lacks(*self.definition.requires)
        elif self.definition.generic:
            is_other = (
                lacks("request", "method", "path") & self.status.is_null() & ~lacks("message")
            )
        time = self._time_text
        why_no_time = case(
            [
                (time.is_null(), _NO_TIME),
                (time.matches(times.NO_YEAR), "has a time without a year"),
                (time.matches(times.AMBIGUOUS_DATE), _AMBIGUOUS_DATE),
            ],
            UNUSUAL_TIME,
        )
        return case(
            [
                (column("readable").is_not_true(), UNREADABLE),
                (is_other, when(lacks("message"), NO_REQUEST, OWN_MESSAGE)),
                (self.arrival_us.is_null(), why_no_time),
            ]
        )

    @cached_property
    def status(self) -> Sql:
        """The first source that holds one, since `status` is also a name for `ok` or `info`."""

        def code(text: Sql) -> Sql:
            number = first_of(text.try_cast("SMALLINT"), text.items(1, 4).try_cast("SMALLINT"))
            number = number.shared()
            return when(number.between(100, 999), number)

        return first_of(*(code(e.shared()) for e in self._variables.sources("status"))).shared()

    def unread(self) -> dict[str, Sql]:
        """For each kind of value: its key in `UNREAD` if it is logged and cannot be read."""
        stated = first_of(*map(self.text, _DURATION_UNITS)).shared()
        # A negative one means unknown, and nginx's `request_time` is also a name for a time.
        is_duration = ~stated.starts_with("-") & stated.eq(self._time_text).is_not_true()
        cause = case(
            [
                (stated.matches(times.AMBIGUOUS_NUMBER), "duration_comma"),
                (self.text("duration").try_cast("DOUBLE").is_not_null(), "duration_unit"),
            ],
            "duration",
        )
        status = self.text("status")
        return {
            "duration": when(self.duration_us.is_null(), when(is_duration, cause)),
            "status": when(self.status.is_null(), when(~status.matches(r"^(?:0+|-1)$"), "status")),
            "size": first_of(
                *(
                    when(self.size(each).is_null(), when(~each.starts_with("-"), "size")).shared()
                    for each in map(self.text, _SIZES)
                )
            ),
        }

    @cached_property
    def refused_by(self) -> Sql:
        """What the log says of who turned the request away, as `store/schema.py` lists it."""
        said, upstream = self.text("refused_by"), self.text("upstream_status")
        # After retries nginx lists each upstream's status, and the last is the one that counts.
        answered = upstream.extract(r"(\d{3})\D*$").try_cast("SMALLINT").eq(self.status)
        was_not_passed_on = self.text("upstream_status", keep_empty=True).is_in(["", "-"])
        return case(
            [
                (said.is_in([LIMITER, DRY_RUN]), said),
                ((self.status >= 400).is_not_true(), None),
                (answered | (said.eq(BACKEND) & was_not_passed_on.is_not_true()), BACKEND),
                (said.eq(OTHER), OTHER),
            ]
        )

    @cached_property
    def address(self) -> Sql:
        return first_of(
            self.text("client_address").substitute(r":\d+$", ""), self.text("client_ip")
        )

    @cached_property
    def request_id(self) -> Sql:
        sides = (self.response_headers, self.request_headers)
        found = first_of(
            self.text("request_id"), *(s.value("x-request-id") for s in sides)
        ).shared()
        return when(~found.starts_with("{"), found)

    def size(self, *texts: Sql) -> Sql:
        """The first that is a number of bytes."""

        def number(text: Sql) -> Sql:
            plain = text.try_cast("BIGINT")
            if self.definition.templates:
                return plain
            # Bytes are whole, so in a spreadsheet's 1.234 the point can only group digits.
            ungrouped = text.substitute(r"[.,\pZ](\d{3})\b", r"\1")
            return first_of(when(~text.contains("."), plain), ungrouped.try_cast("BIGINT"))

        numbers = [number(each).shared() for each in texts]
        return first_of(*(when(each >= 0, each) for each in numbers)).shared()
