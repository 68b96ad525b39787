"""The first query of a block: everything that differs from request to request.

Bodies end here, but for the few that need a closer search. Credentials go on to be fingerprinted.
"""

import re

import pyarrow as pa

from gateaudit.ingest.capture import bodies, search
from gateaudit.ingest.capture.callers import API_KEY_HEADERS, REDACTED, bare_credential
from gateaudit.ingest.capture.masking import MASK, Masker, holds, keyed_hash, scrubbed
from gateaudit.ingest.capture.plan import Probe, ReadOptions
from gateaudit.ingest.parse.fields import Fields
from gateaudit.ingest.parse.headers import HeaderReader
from gateaudit.ingest.parse.times import http_date_us
from gateaudit.ingest.sql import any_of, case, extract, first_of, literal, matches

Sql = dict[str, str | None]

_RETRY_FIELDS = (
    "retry_after",
    "retryAfter",
    "retry_after_seconds",
    "error.retry_after",
    "error.details.retry_after_seconds",
    "error.details.retryAfterSeconds",
    "details.retryAfterSeconds",
)
_NO_SIZE = "NULL::BIGINT"


class RowCapture:
    def __init__(self, fields: Fields, options: ReadOptions, masker: Masker, key: str) -> None:
        self._fields, self._options, self._masker, self._key = fields, options, masker, key
        self._steps, self._text, self._let = fields.steps, fields.text, fields.let
        self._headers = {"request": fields.request_headers, "response": fields.response_headers}
        self._bodies: dict[str, bodies.Body] = {}
        request = fields.request_headers
        self._sent = {
            "token": self._text("token"),
            "authorization": request.value("authorization"),
            "api_key": request.value(*API_KEY_HEADERS),
            "basic_user": self._text("basic_user"),
        }
        self._credentials = {
            name: bare_credential(self._steps, value)
            for name, value in self._sent.items()
            if value and not (name == "basic_user" and options.basic_user_is_name)
        }

    def columns(self) -> Sql:
        found = self._caller() | self._exchange() | self._header_names()
        if self._options.capture.bodies:
            found |= self._request_body() | self._response_body()
        return found | self._kept_values() | self._probes()

    def _scrubbed(self, text: str | None) -> str | None:
        return text and scrubbed(self._steps, text, self._credentials.values())

    def _caller(self) -> Sql:
        url = list(filter(None, [self._text("request"), self._text("path"), self._text("query")]))
        in_url = {
            name: self._steps.let(any_of(holds(part, credential) for part in url))
            for name, credential in self._credentials.items()
        }
        own = [(in_url[name], credential) for name, credential in self._credentials.items()]
        is_user = in_url.get("basic_user")
        trusts = self._options.trusted_proxies
        return {
            **self._sent,
            "name": self._text("caller"),
            "tier": self._scrubbed(self._text("tier")),
            "address": self._fields.address,
            "forwarded": self._headers["request"].value("x-forwarded-for") if trusts else None,
            "own_credential": case(own) if own else None,
            "own_is_user": is_user and case([(is_user, "'yes'")]),
        }

    def _exchange(self) -> Sql:
        fields, text, size = self._fields, self._text, self._fields.size
        host = first_of(text("host"), fields.request_headers.value("host", ":authority"))
        return {
            "reject": fields.reject(),
            "time_us": fields.arrival_us,
            "duration_ms": fields.duration_us and f"{fields.duration_us} / 1000",
            **fields.time_facts(),
            "request": text("request"),
            "method": text("method"),
            "target": text("path"),
            "query": text("query"),
            "host": self._scrubbed(host),
            "status": fields.status,
            "request_id": self._scrubbed(fields.request_id),
            "request_bytes": size(text("request_bytes"), text("request_wire_bytes")),
            "request_body_bytes": self._request_body_size(),
            "response_bytes": size(text("response_bytes"), text("response_wire_bytes")),
        }

    def _request_body_size(self) -> str | None:
        length = self._headers["request"].value("content-length")
        return self._fields.size(self._text("request_bytes"), length)

    def _header_names(self) -> Sql:
        names = [name for each in self._headers.values() for name in each.names]
        known = self._masker.is_suspect(pa.array(names, pa.string()), free_text=False).to_pylist()
        # A header's name can be a secret too. Real names are words, with few digits.
        unsafe = {
            name
            for name, is_known in zip(names, known, strict=True)
            if is_known or re.search(r"[^a-z0-9:.-]|.{65}|[a-z0-9]{24}|(\d.*){5}", name)
        }

        def shown(name: str) -> str:
            return MASK if name in unsafe else name

        found: Sql = {}
        for side, headers in self._headers.items():
            found[f"{side}_header_names"] = headers.present(shown)
            found[f"{side}_headers_logged"] = headers.logged(shown)
        return found

    def _request_body(self) -> Sql:
        if not (raw := self._text("request_body", keep_empty=True)):
            return {}
        # nginx logs no body for a request that it answered without reading it.
        if_empty = "'whole'" if self._fields.definition.logs_empty_bodies else "NULL"
        size, wire = self._request_body_size(), self._fields.size(self._text("request_wire_bytes"))
        body = bodies.read_body(self._steps, raw, size or _NO_SIZE, wire or _NO_SIZE, if_empty)
        self._bodies["request"], whole = body, f"{body.state} = 'whole'"
        content = keyed_hash(self._key, body.canonical())
        return {
            "request_body_state": f"nullif({body.state}, {literal(bodies.EMPTY)})",
            "request_body_bytes": first_of(size, case([(whole, f"strlen({raw})")])),
            "request_body_hash": case([(f"{whole} AND {body.text} <> ''", content)]),
        }

    def _response_body(self) -> Sql:
        if not (raw := self._text("response_body", keep_empty=True)):
            return {}
        length = self._headers["response"].value("content-length")
        size = self._fields.size(length, self._text("response_bytes")) or _NO_SIZE
        wire = self._fields.size(self._text("response_wire_bytes")) or _NO_SIZE
        body = bodies.read_body(self._steps, raw, size, wire, literal(bodies.EMPTY))
        self._bodies["response"], shape = body, bodies.shape(self._steps, body)
        doubtful = search.doubtful_body(body, shape, self._options.capture.searches)
        return {
            "response_body_state": body.state,
            "shows_body": f"{body.text} <> ''",
            "response_has_bom": body.has_bom,
            "response_is_utf8": bodies.is_utf8(body, size),
            "shape": self._scrubbed(shape),
            "doubtful_body": doubtful,
        }

    def _kept_values(self) -> Sql:
        request, response = self._headers.values()
        failed = f"{self._fields.status or 'NULL'} >= 400"
        error_code = body_delay = correlation = None
        if body := self._bodies.get("response"):
            code = self._steps.let(case([(failed, body.field("error.code")[0])]))
            error_code = case([(f"NOT {code} ^@ '{{' AND NOT {code} ^@ '['", code)])
            delay = f"try_cast({first_of(*body.field(*_RETRY_FIELDS))} AS DOUBLE)"
            body_delay = self._let(case([(failed, delay)]))
            named = extract(body.text, r'(?i)"correlation_?id"\s*:\s*"?([\w.:-]{1,128})["\s,}]')
            correlation = case([(f"contains({body.text}, 'lation')", named)])
        delay_s = self._let(first_of(self._retry_after_s(), body_delay))
        in_headers = (each.value("x-correlation-id") for each in (response, request))
        return {
            "request_content_type": self._media_type(request),
            "response_content_type": self._media_type(response),
            "error_code": self._scrubbed(error_code),
            "correlation_id": self._scrubbed(first_of(correlation, *in_headers)),
            "retry_after_s": delay_s and case([(f"{delay_s} BETWEEN 0 AND 1e8", delay_s)]),
            "body_retry_after_s": body_delay,
            "advertised_limit": self._advertised("limit", "q"),
            "advertised_remaining": self._advertised("remaining", "r"),
        }

    def _retry_after_s(self) -> str | None:
        if not (header := self._headers["response"].value("retry-after")):
            return None
        answered = f"({self._fields.arrival_us} + coalesce({self._fields.duration_us or 0}, 0))"
        until = self._steps.let(f"({http_date_us(header)} - {answered}) / 1e6")
        return f"coalesce(try_cast({header} AS DOUBLE), {case([(f'{until} < 0', '0')], until)})"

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
        capture = self._options.capture
        found: Sql = {
            each.column: self._probe(each) for each in sorted(capture.probes) if each.keep != "find"
        }
        if capture.searches and (text := self._let(self._headers["response"].text())):
            found["doubtful_headers"] = search.doubtful(text, capture.searches)
        if self._credentials and (capture.searches or self._bodies):
            found["credential"] = first_of(*self._credentials.values())
        return found

    def _probe(self, probe: Probe) -> str | None:
        side, kind = probe.part.split("_")
        values = [self._let(each) for each in self._probed(side, kind, probe)]
        if not (first := self._let(first_of(*values))):
            return None
        if probe.keep == "test":
            verdict = matches(first, probe.pattern)
            # A value that the log withholds neither passes nor fails.
            unless_withheld = [(verdict, "true"), (f"NOT {matches(first, REDACTED)}", "false")]
            return case(unless_withheld) if kind == "header" else verdict
        if probe.keep == "hash":
            parts = ", ".join(f"coalesce({each}, '')" for each in values if each)
            whole = keyed_hash(self._key, f"concat_ws(chr(31), {parts})")
            return case([(f"{first} IS NOT NULL", whole)])
        if probe.keep == "echo":
            answer = self._headers["response"].value(*probe.names)
            return answer and f"{first} = {answer}"
        return self._scrubbed(first)

    def _probed(self, side: str, kind: str, probe: Probe) -> list[str | None]:
        if kind == "header":
            return [self._headers[side].value(name) for name in probe.names]
        if not (body := self._bodies.get(side)):
            return []
        values = body.field(*probe.names) or [body.text]
        if side == "response" and probe.keep == "hash":
            # Only changes create resources, so reads are spared a parse and a hash.
            method = first_of(self._text("method"), self._text("request"), "''")
            values = [case([(f"NOT {method} ^@ 'GET'", each)]) for each in values]
        return [*values]
