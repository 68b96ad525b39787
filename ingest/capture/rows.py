"""The first step for a block: everything that differs from request to request.

No body gets past it, except the few that need a closer search. Credentials do, to be fingerprinted.
"""

import re

from gateaudit.core.sql import (
    NULL,
    Sql,
    any_of,
    call,
    case,
    concat,
    first_of,
    joined,
    literal,
    when,
)
from gateaudit.ingest.capture import bodies, search, unread
from gateaudit.ingest.capture.callers import API_KEY_HEADERS, REDACTED, SCHEME, claim
from gateaudit.ingest.capture.credentials import own_credentials
from gateaudit.ingest.capture.limit_headers import advertised_columns
from gateaudit.ingest.capture.masking import Masker, names_a_secret
from gateaudit.ingest.capture.operations import operation_name
from gateaudit.ingest.capture.outlines import body_to_outline, outlines
from gateaudit.ingest.capture.urls import if_parameters
from gateaudit.ingest.parse.fields import Fields
from gateaudit.ingest.parse.headers import HeaderReader
from gateaudit.ingest.parse.times import http_date_us
from gateaudit.store.hashing import fingerprint, keyed_hash
from gateaudit.store.outline import OUTLINE
from gateaudit.store.plan import Capture, Probe, Reading
from gateaudit.store.schema import EMPTY_BODY, MASK

_RETRY_FIELDS = (
    "retry_after",
    "retryAfter",
    "retry_after_seconds",
    "error.retry_after",
    "error.details.retry_after_seconds",
    "error.details.retryAfterSeconds",
    "details.retryAfterSeconds",
)
_VERSION_HEADERS = (
    "api-version",
    "x-api-version",
    "accept-version",
    "stripe-version",
    "x-github-api-version",
)


class RowCapture:
    def __init__(self, fields: Fields, reading: Reading, capture: Capture, masker: Masker) -> None:
        self._fields, self._reading, self._capture, self._masker = fields, reading, capture, masker
        self._text, self._derived, self._key = fields.text, fields.derived, masker.hash_key
        self._headers = {"request": fields.request_headers, "response": fields.response_headers}
        self._bodies: dict[str, bodies.Body] = {}
        self._doubtful_body = NULL
        self._response_headers = fields.derived.of(fields.response_headers.text())
        self._own = own_credentials(fields, reading.basic_user_is_name)
        self._answered_us = fields.arrival_us + fields.duration_us.or_else(0)

    def columns(self) -> dict[str, Sql]:
        found = self._caller() | self._exchange() | self._header_names()
        if self._capture.bodies:
            found |= self._request_body() | self._response_body()
        return found | self._kept_values() | self._probes()

    def _caller(self) -> dict[str, Sql]:
        request, text, own = self._headers["request"], self._text, self._own
        parts = [each for each in map(text, ("request", "path", "query")) if not each.is_absent]
        url = joined(" ", parts).shared() if len(parts) > 1 else first_of(*parts)
        url = when(url.contains("%"), concat(url, " ", url.url_decoded()), url).shared()
        in_url = (own.are_in(url, distinctive=False) | own.in_query.is_not_null()).shared()
        name = text("caller")
        return {
            "token": text("token"),
            "authorization": request.value("authorization"),
            "api_key": request.value(*API_KEY_HEADERS),
            "basic_user": text("basic_user"),
            "name": name,
            # A field such as `client_id` is meant to look random.
            "name_is_id": when(name.eq(text("caller", ending="id")), "yes"),
            "tier": self._own.masked_in(text("tier")),
            "address": self._fields.address,
            "forwarded": request.value("x-forwarded-for"),
            "unauthorized": when(self._fields.status.eq(401), "yes"),
            "own_secrets": when(in_url, own.joined),
            "own_in_url": when(in_url, when(own.are_in(url, distinctive=True), "yes")),
        }

    def _exchange(self) -> dict[str, Sql]:
        fields, text, size = self._fields, self._text, self._fields.size
        host = first_of(text("host"), fields.request_headers.value("host", ":authority"))
        url = if_parameters(first_of(*map(text, ("query", "request", "path"))).shared())
        return {
            "reject": fields.reject(),
            "time_us": fields.arrival_us,
            "duration_ms": fields.duration_us / 1000,
            **fields.time_facts(),
            **{unread.PREFIX + name: cause for name, cause in fields.unread().items()},
            "request": text("request"),
            "method": text("method"),
            "target": text("path"),
            "query": text("query"),
            "host": self._own.masked_in(host),
            "operation": self._own.masked_in(operation_name(text("request_body"), url)),
            "status": fields.status,
            "refused_by": fields.refused_by,
            "request_id": self._own.masked_in(fields.request_id),
            "request_bytes": size(text("request_bytes"), text("request_wire_bytes")),
            "request_body_bytes": self._request_body_size(),
            "response_bytes": size(text("response_bytes"), text("response_wire_bytes")),
        }

    def _request_body_size(self) -> Sql:
        length = self._headers["request"].value("content-length")
        return self._fields.size(self._text("request_bytes"), length)

    def _header_names(self) -> dict[str, Sql]:
        names = [name for each in self._headers.values() for name in each.names]
        known = self._masker.matches_known(names)
        # A header's name can be a secret too. Real names are words, with few digits.
        unsafe = {
            name
            for name, is_known in zip(names, known, strict=True)
            if is_known or re.search(r"[^a-z0-9:.-]|.{65}|[a-z0-9]{24}|(\d.*){5}", name)
        }

        def shown(name: str) -> str:
            return MASK if name in unsafe else name

        found = {}
        for side, headers in self._headers.items():
            found[f"{side}_header_names"] = headers.present(shown)
            found[f"{side}_headers_logged"] = headers.logged(shown)
        return found

    def _request_body(self) -> dict[str, Sql]:
        raw = self._text("request_body", keep_empty=True)
        if raw.is_absent:
            return {}
        # nginx logs no body for a request that it answered without reading it.
        if_empty = "whole" if self._fields.definition.logs_empty_bodies else None
        size, wire = self._request_body_size(), self._fields.size(self._text("request_wire_bytes"))
        body = self._bodies["request"] = bodies.read_body(self._derived, raw, size, wire, if_empty)
        whole = body.state.eq("whole")
        content = keyed_hash(self._key, body.canonical())
        return {
            "request_body_state": body.state.unless(EMPTY_BODY),
            "request_body_bytes": first_of(size, when(whole, raw.size())),
            "request_body_hash": when(whole & body.text.ne(""), content),
        }

    def _response_body(self) -> dict[str, Sql]:
        raw = self._text("response_body", keep_empty=True)
        if raw.is_absent:
            return {}
        length = self._headers["response"].value("content-length")
        size = self._fields.size(length, self._text("response_bytes"))
        wire = self._fields.size(self._text("response_wire_bytes"))
        body = self._bodies["response"] = bodies.read_response(self._derived, raw, size, wire)
        shape = bodies.shape(body)
        self._doubtful_body = search.doubtful_body(
            self._derived, body, shape, self._capture.searches
        ).shared()
        outline = self._derived.of(body_to_outline(body, shape), outlines)
        return {
            "response_body_state": body.state,
            "shows_body": body.text.ne(""),
            "response_has_bom": body.has_bom,
            "response_is_utf8": bodies.is_utf8(body, size),
            "shape": self._own.masked_in(shape),
            "doubtful_body": self._doubtful_body,
            "outline": self._own.masked_in(outline) if OUTLINE in self._capture.probes else NULL,
        }

    def _kept_values(self) -> dict[str, Sql]:
        request, response = self._headers.values()
        failed = self._fields.status >= 400
        error_code = body_delay = correlation = NULL
        if body := self._bodies.get("response"):
            code = when(failed, body.field("error.code")).shared()
            error_code = when(~code.starts_with("{") & ~code.starts_with("["), code)
            delay = first_of(*map(body.field, _RETRY_FIELDS)).try_cast("DOUBLE")
            body_delay = when(failed, delay).shared()
            named = body.text.extract(r'(?i)"correlation_?id"\s*:\s*"?([\w.:-]{1,128})["\s,}]')
            correlation = when(body.skeleton.contains("lation").shared(), named)
        delay_s = first_of(self._retry_after_s(), body_delay).shared()
        in_headers = (each.value("x-correlation-id") for each in (response, request))
        return {
            "request_content_type": self._media_type(request),
            "response_content_type": self._media_type(response),
            "error_code": self._own.masked_in(error_code),
            "correlation_id": self._own.masked_in(first_of(correlation, *in_headers)),
            "retry_after_s": when(delay_s.between(0, 1e8), delay_s),
            "body_retry_after_s": body_delay,
            "api_version": self._api_version(),
            **advertised_columns(response.value, self._answered_us),
        }

    def _retry_after_s(self) -> Sql:
        header = self._headers["response"].value("retry-after")
        until = ((http_date_us(header) - self._answered_us) / 1e6).shared()
        return first_of(header.try_cast("DOUBLE"), when(until < 0, 0, until))

    def _media_type(self, headers: HeaderReader) -> Sql:
        value = headers.value("content-type")
        # A multipart boundary is random, and would make every value distinct.
        return self._own.masked_in(when(value.starts_with("multipart/"), value.part(";", 1), value))

    def _api_version(self) -> Sql:
        """A version that the client asks for outside the path."""
        asked = self._headers["request"].value(*_VERSION_HEADERS)
        in_url = (
            when(each.contains("api-version="), each.extract(r"(?:^|[?&])api-version=([^& ]+)"))
            for each in map(if_parameters, map(self._text, ("request", "path", "query")))
        )
        return self._own.masked_in(first_of(asked, *in_url).extract(r"^(v?\d[\w.-]{0,23})$"))

    def _probes(self) -> dict[str, Sql]:
        capture = self._capture
        in_query = (e for e in sorted(capture.probes) if e.keep not in ("find", "outline"))
        found = {each.column: self._probe(each) for each in in_query}
        if capture.searches:
            headers = search.doubtful(self._derived, self._response_headers, capture.searches)
            found["doubtful_headers"] = headers.shared()
        if capture.searches or self._bodies:
            in_doubt = first_of(found.get("doubtful_headers"), self._doubtful_body)
            found["own_list"] = when(in_doubt.is_not_null(), self._own.joined)
        return found

    def _probe(self, probe: Probe) -> Sql:
        if probe.part == "response":
            return self._echoed_credential()
        side, _, kind = probe.part.partition("_")
        values = [each.shared() for each in self._probed(side, kind, probe) if not each.is_absent]
        first = first_of(*values).shared()
        if probe.keep in ("test", "digest"):
            verdict = (first if probe.keep == "test" else fingerprint(first)).matches(probe.pattern)
            # A value that the log withholds neither passes nor fails.
            unless_withheld = case([(verdict, True), (~first.matches(REDACTED), False)])
            return unless_withheld if kind == "header" else verdict
        if probe.keep in ("name", "hash") and kind != "body":
            # A placeholder would make one key of everybody.
            first = when(~first.matches(REDACTED), first).shared()
        if probe.keep == "number":
            number = first.try_cast("DOUBLE").shared()
            return when(call("isfinite", number), number)
        if probe.keep == "name":
            is_secret = self._own.masked_in(first).ne(first)
            is_secret |= literal(names_a_secret(probe.names[0]))
            return when(is_secret, fingerprint(first.substitute(SCHEME, r"\1")), first)
        if probe.keep == "hash":
            whole = joined("\x1f", (each.or_else("") for each in values))
            return when(first.is_not_null(), keyed_hash(self._key, whole))
        if probe.keep == "rest" and (body := self._bodies.get(side)):
            return when(first.is_not_null(), keyed_hash(self._key, body.without(probe.names)))
        if probe.keep == "echo":
            return first.eq(self._headers["response"].value(*probe.names))
        return self._own.masked_in(first)

    def _echoed_credential(self) -> Sql:
        body = self._bodies["response"].text if "response" in self._bodies else NULL
        # JSON may write a slash or a plus sign as an escape.
        plain = body.replace("\\/", "/").substitute(r"\\u002[bB]", "+")
        body = when(body.contains("\\"), plain, body).shared()
        places = (body, self._response_headers)
        return when(any_of(map(self._own.are_echoed_in, places)), True)

    def _logged_field(self, name: str) -> Sql:
        side, in_body, path = name.partition("_body.")
        if in_body and side in self._bodies:
            return self._bodies[side].field(path)
        text = self._fields.variable(name)
        return when(text.ne("") & text.ne("-"), text)

    def _probed(self, side: str, kind: str, probe: Probe) -> list[Sql]:
        if side == "field":
            return list(map(self._logged_field, probe.names))
        if side == "jwt":
            claims = when(self._fields.status.eq(401).is_not_true(), self._own.claims).shared()
            return [claim(claims, name) for name in probe.names]
        if kind == "header":
            return [self._headers[side].value(name) for name in probe.names]
        if not (body := self._bodies.get(side)):
            return []
        values = list(map(body.field, probe.names)) or [body.text]
        if side == "response" and probe.keep == "hash":
            # Only changes create resources, so reads are spared a parse and a hash.
            method = first_of(self._text("method"), self._text("request"), "")
            return [when(~method.starts_with("GET"), each) for each in values]
        return values
