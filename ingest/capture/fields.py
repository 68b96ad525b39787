"""The compiler: one query from a block's variables to everything that differs on each request."""

import re

import pyarrow as pa

from gateaudit.ingest.capture import bodies
from gateaudit.ingest.capture.callers import API_KEY_HEADERS, REDACTED, bare_credential
from gateaudit.ingest.capture.masking import MASK, Masker, holds, keyed_hash, scrubbed
from gateaudit.ingest.capture.plan import Probe, ReadOptions
from gateaudit.ingest.distinct import Columns, columns_of
from gateaudit.ingest.formats.definition import Definition, FieldName
from gateaudit.ingest.parse import times
from gateaudit.ingest.parse.headers import HeaderReader
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.parse.variables import Variables, names_in
from gateaudit.ingest.sql import (
    Connection,
    Steps,
    any_of,
    case,
    extract,
    first_of,
    literal,
    literals,
    matches,
    substitute,
)

Sql = dict[str, str | None]

UNREADABLE = "does not match the format"
_RETRY_FIELDS = (
    "retry_after",
    "retryAfter",
    "retry_after_seconds",
    "error.retry_after",
    "error.details.retry_after_seconds",
    "error.details.retryAfterSeconds",
    "details.retryAfterSeconds",
)
_HTTP_DATES = ("%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %-d %H:%M:%S %Y")
_REQUEST_FIELDS: tuple[FieldName, ...] = ("request", "method", "path", "status")


def http_date_us(text: str) -> str:
    return f"epoch_us(try_strptime({text}, [{literals(_HTTP_DATES)}]))"


class FieldCompiler:
    def __init__(
        self, scan: Scan, definition: Definition, options: ReadOptions, masker: Masker, key: str
    ) -> None:
        self._definition, self._options, self._masker, self._key = definition, options, masker, key
        self._steps = Steps()
        self._variables = Variables(scan, definition, self._steps)
        self._field = self._variables.field
        self._headers = {
            "request": HeaderReader(self._variables, "request"),
            "response": HeaderReader(self._variables, "response"),
        }
        self._bodies: dict[str, bodies.Body] = {}
        self._credentials: list[str] = []

    def run(self, cursor: Connection) -> Columns:
        """One row a record, in order. `reject` says why a record is no request."""
        columns = self._caller() | self._times()
        columns |= self._exchange()
        columns |= self._header_names()
        if self._options.capture.bodies:
            columns |= self._body_columns(columns)
        columns |= self._kept_values(columns) | self._probes()
        token_variables = {
            name
            for source in self._definition.fields.get("token", ())
            for wanted in names_in(source)
            for name in self._variables.spelled(wanted)
        }
        extra = self._headers["request"].columns | self._headers["response"].columns
        scan = self._variables.scan
        cursor.register("block", pa.table({"text": scan.texts, **extra}))
        query = self._steps.select(columns, self._variables.query("block", extra))
        found = columns_of(cursor.sql(query).to_arrow_table())
        if token_variables:
            found["token_field"] = scan.listing(lambda name: "token" * (name in token_variables))
        return found

    def _let(self, expression: str | None) -> str | None:
        return expression and self._steps.let(expression)

    def _scrubbed(self, text: str | None) -> str | None:
        return text and scrubbed(self._steps, text, self._credentials)

    def _caller(self) -> Sql:
        request = self._headers["request"]
        sent = {
            "token": self._field("token"),
            "authorization": request.value("authorization"),
            "api_key": request.value(*API_KEY_HEADERS),
            "basic_user": self._field("basic_user"),
        }
        bare = {name: bare_credential(self._steps, each) for name, each in sent.items() if each}
        if self._options.basic_user_is_name:
            bare.pop("basic_user", None)
        self._credentials = list(bare.values())
        parts = (self._field("request"), self._field("path"), self._field("query"))
        in_url = {
            name: self._steps.let(any_of(holds(part, credential) for part in parts if part))
            for name, credential in bare.items()
        }
        with_port = self._field("client_address")
        return {
            **sent,
            "name": self._field("caller"),
            "tier": self._scrubbed(self._field("tier")),
            "address": first_of(
                with_port and substitute(with_port, r":\d+$", ""), self._field("client_ip")
            ),
            "forwarded": request.value("x-forwarded-for")
            if self._options.trusted_proxies
            else None,
            "own_credential": case((in_url[name], bare[name]) for name in bare) if bare else None,
            "own_is_user": case([(in_url["basic_user"], "'yes'")])
            if "basic_user" in bare
            else None,
        }

    def _times(self) -> Sql:
        steps, definition = self._steps, self._definition
        texts = [self._field("time"), self._field("end_time")]
        start, end = (
            text and times.instant_us(steps, text, definition.time_format, definition.states_utc)
            for text in texts
        )
        units: dict[FieldName, str | None] = {
            "duration_ms": "ms",
            "duration_s": "s",
            "duration_us": "us",
            "duration_ns": "ns",
            "duration": None,
        }
        stated = [
            times.duration_us(text, unit)
            for name, unit in units.items()
            if (text := self._field(name))
        ]
        duration = self._let(first_of(*stated, start and end and f"{end} - {start}"))
        # A value of a month or more is a mislabelled timestamp, and -1 means unknown.
        duration = self._let(duration and case([(f"{duration} BETWEEN 0 AND 2.6e12", duration)]))
        arrival = first_of(start, end and f"{end} - coalesce({duration or 0}, 0)") or "NULL::BIGINT"
        if delay := self._field("arrival_delay_ms"):
            arrival = f"{arrival} + greatest({times.duration_us(delay, 'ms')}, 0)"
        arrival = steps.let(arrival)
        text = steps.let(first_of(*texts) or "NULL::VARCHAR")
        return {
            "time_us": arrival,
            "duration_ms": duration and f"{duration} / 1000",
            "resolution_us": times.resolution_us(text, first_of(start, end) or "0"),
            "lacks_zone": None if definition.states_utc else times.lacks_zone(text),
            "only_end_known": end and f"{first_of(start, duration) or 'NULL'} IS NULL",
            "reject": self._reject(arrival, text),
        }

    def _reject(self, arrival: str, time_text: str) -> str:
        def lacks(fields: tuple[FieldName, ...]) -> str:
            return f"{first_of(*map(self._field, fields)) or 'NULL'} IS NULL"

        reasons = [("readable IS NOT TRUE", UNREADABLE)]
        if self._definition.requires:
            reasons.append((lacks(self._definition.requires), "is not a request"))
        elif self._definition.generic and (message := self._field("message")):
            chatter = f"{lacks(_REQUEST_FIELDS)} AND {message} IS NOT NULL"
            reasons.append((chatter, "is not a request"))
        no_time = case(
            [
                (f"{time_text} IS NULL", "'has no time'"),
                (
                    matches(time_text, times.AMBIGUOUS_DATE),
                    "'has a date that could be day or month first: set time_format in a mapping'",
                ),
            ],
            "'has a time that cannot be read'",
        )
        known = [(condition, literal(reason)) for condition, reason in reasons]
        return case([*known, (f"{arrival} IS NULL", no_time)])

    def _size(self, text: str | None) -> str | None:
        number = self._let(text and f"try_cast({text} AS BIGINT)")
        return self._let(number and case([(f"{number} >= 0", number)]))

    def _exchange(self) -> Sql:
        request, response = self._headers.values()
        status = self._field("status")
        status = self._let(
            status
            and f"coalesce(try_cast({status} AS SMALLINT), try_cast({status}[:4] AS SMALLINT))"
        )
        request_id = self._let(
            first_of(
                self._field("request_id"),
                response.value("x-request-id"),
                request.value("x-request-id"),
            )
        )
        request_bytes, request_wire, response_bytes, response_wire = (
            self._size(self._field(name))
            for name in (
                "request_bytes",
                "request_wire_bytes",
                "response_bytes",
                "response_wire_bytes",
            )
        )
        return {
            "request": self._field("request"),
            "method": self._field("method"),
            "target": self._field("path"),
            "query": self._field("query"),
            "host": self._scrubbed(
                first_of(self._field("host"), request.value("host", ":authority"))
            ),
            "status": self._let(status and case([(f"{status} BETWEEN 100 AND 999", status)])),
            "request_id": self._scrubbed(
                request_id and case([(f"NOT {request_id} ^@ '{{'", request_id)])
            ),
            "request_bytes": first_of(request_bytes, request_wire),
            "request_body_bytes": self._let(
                first_of(request_bytes, self._size(request.value("content-length")))
            ),
            "response_bytes": first_of(response_bytes, response_wire),
        }

    def _header_names(self) -> Sql:
        names = [name for each in self._headers.values() for name in each.names]
        suspect = self._masker.is_suspect(pa.array(names, pa.string()), free_text=False).to_pylist()
        # A header's name can be a secret too. Real names are words, with few digits.
        unsafe = {
            name
            for name, known in zip(names, suspect, strict=True)
            if known or re.search(r"[^a-z0-9:.-]|.{65}|[a-z0-9]{24}|(\d.*){5}", name)
        }

        def shown(name: str) -> str:
            return MASK if name in unsafe else name

        return {
            f"{side}_{column}": sql
            for side, headers in self._headers.items()
            for column, sql in (
                ("header_names", headers.present(shown)),
                ("headers_logged", headers.logged(shown)),
            )
        }

    def _body_columns(self, columns: Sql) -> Sql:
        found: Sql = {}
        null = "NULL::BIGINT"
        if raw := self._field("request_body", keep_empty=True):
            # nginx logs no body for a request that it answered without reading it.
            if_empty = "'whole'" if self._definition.logs_empty_bodies else "NULL"
            size, wire = columns["request_body_bytes"] or null, columns["request_bytes"] or null
            body = self._bodies["request"] = bodies.read_body(
                self._steps, raw, size, wire, if_empty
            )
            content = keyed_hash(self._key, body.canonical())
            found |= {
                "request_body_state": f"nullif({body.state}, {literal(bodies.EMPTY)})",
                "request_body_bytes": first_of(
                    columns["request_body_bytes"],
                    case([(f"{body.state} = 'whole'", f"strlen({raw})")]),
                ),
                "request_body_hash": case(
                    [(f"{body.state} = 'whole' AND {body.text} <> ''", content)]
                ),
            }
        if raw := self._field("response_body", keep_empty=True):
            response = self._headers["response"]
            length = self._size(response.value("content-length"))
            size = self._let(first_of(length, self._size(self._field("response_bytes")))) or null
            wire = columns["response_bytes"] or null
            body = bodies.read_body(self._steps, raw, size, wire, literal(bodies.EMPTY))
            self._bodies["response"] = body
            parts = bodies.structure(self._steps, body, bodies.unescaped(self._steps, body.text))
            found |= {
                "response_body_state": body.state,
                "shows_body": f"{body.text} <> ''",
                "response_has_bom": body.has_bom,
                "response_is_utf8": bodies.is_utf8(body, size),
                **{name: self._scrubbed(sql) for name, sql in parts.items()},
            }
        return found

    def _kept_values(self, columns: Sql) -> Sql:
        request, response = self._headers.values()
        failed = f"{columns['status'] or 'NULL'} >= 400"
        error_code = body_delay = in_body = None
        if body := self._bodies.get("response"):
            code = self._steps.let(case([(failed, body.field("error.code")[0])]))
            error_code = case([(f"NOT {matches(code, '^[{[]')}", code)])
            delay = f"try_cast({first_of(*body.field(*_RETRY_FIELDS))} AS DOUBLE)"
            body_delay = self._let(case([(failed, delay)]))
            named = extract(body.text, r'(?i)"correlation_?id"\s*:\s*"?([\w.:-]{1,128})["\s,}]')
            in_body = case([(f"contains({body.text}, 'orrelation')", named)])
        header_delay = None
        if header := response.value("retry-after"):
            answered = f"({columns['time_us']} + coalesce({columns['duration_ms'] or 0}, 0) * 1000)"
            until = f"greatest(({http_date_us(header)} - {answered}) / 1e6, 0)"
            until = case([(f"{http_date_us(header)} IS NOT NULL", until)])
            header_delay = f"coalesce(try_cast({header} AS DOUBLE), {until})"
        delay_s = self._let(first_of(header_delay, body_delay))
        correlation = first_of(
            in_body, response.value("x-correlation-id"), request.value("x-correlation-id")
        )
        return {
            "request_content_type": self._media_type(request),
            "response_content_type": self._media_type(response),
            "error_code": self._scrubbed(error_code),
            "correlation_id": self._scrubbed(correlation),
            "retry_after_s": delay_s and case([(f"{delay_s} BETWEEN 0 AND 1e8", delay_s)]),
            "body_retry_after_s": body_delay,
            "advertised_limit": self._advertised("limit", "q"),
            "advertised_remaining": self._advertised("remaining", "r"),
        }

    def _media_type(self, headers: HeaderReader) -> str | None:
        value = headers.value("content-type")
        # A multipart boundary is random, and would make every value distinct.
        bare = value and case([(f"{value} ^@ 'multipart/'", f"split_part({value}, ';', 1)")], value)
        return self._scrubbed(bare)

    def _advertised(self, word: str, letter: str) -> str | None:
        """From `X-RateLimit-*` or any draft of the IETF fields."""
        response = self._headers["response"]
        own = response.value(f"x-ratelimit-{word}", f"x-rate-limit-{word}", f"ratelimit-{word}")
        fields = filter(None, (response.value("ratelimit"), response.value("ratelimit-policy")))
        texts = [
            own,
            own and extract(own, r"^(\d+) *[,;]"),
            *(extract(each, rf"\b(?:{word}|{letter})=(\d+)") for each in fields),
        ]
        return first_of(*(f"try_cast({each} AS INTEGER)" for each in texts if each))

    def _probes(self) -> Sql:
        probes = sorted(self._options.capture.probes)
        searches = [each for each in probes if each.part == "response"]
        others = [each for each in probes if each.part not in ("response", "url")]
        return {each.column: self._probe(each) for each in others} | self._searches(searches)

    def _probe(self, probe: Probe) -> str | None:
        side, kind = probe.part.split("_")
        values: list[str | None] = []
        if kind == "header":
            values = [self._headers[side].value(name) for name in probe.names]
        elif body := self._bodies.get(side):
            whole = body.canonical() if probe.keep == "hash" else body.text
            values = [*body.field(*probe.names)] or [whole]
            if side == "response" and probe.keep == "hash":
                # Only changes create resources, so reads are spared a parse and a hash.
                method = first_of(self._field("method"), self._field("request"), "''")
                values = [f"CASE WHEN NOT {method} ^@ 'GET' THEN {each} END" for each in values]
        first = self._let(first_of(*map(self._let, values)))
        if first is None:
            return None
        if probe.keep == "test":
            verdict = matches(first, probe.pattern)
            # A value that the log withholds neither passes nor fails.
            withheld = [(verdict, "true"), (f"NOT {matches(first, REDACTED)}", "false")]
            return case(withheld) if kind == "header" else verdict
        if probe.keep == "hash":
            parts = ", ".join(f"coalesce({self._let(each)}, '')" for each in values if each)
            return case(
                [(f"{first} IS NOT NULL", keyed_hash(self._key, f"concat_ws(chr(31), {parts})"))]
            )
        if probe.keep == "echo":
            answer = self._headers["response"].value(*probe.names)
            return answer and f"{first} = {answer}"
        return self._scrubbed(first)

    def _searches(self, probes: list[Probe]) -> Sql:
        places = {}
        if body := self._bodies.get("response"):
            places["body"] = bodies.unescaped(self._steps, body.text)
        if probes and (headers := self._let(self._headers["response"].text())):
            places["header"] = bodies.unescaped(self._steps, headers)
        if not probes or not places:
            return {}
        # One pass finds the rare text that any pattern matches. Only that is searched again.
        anything = "|".join(each.pattern for each in probes)
        matched = {
            label: self._steps.let(case([(matches(text, anything), text)]))
            for label, text in places.items()
        }
        return {
            probe.column: self._scrubbed(
                case(
                    (matches(text, probe.pattern), bodies.place_of(text, probe.pattern, label))
                    for label, text in matched.items()
                )
            )
            for probe in probes
        }
