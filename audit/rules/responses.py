"""Promises about one response: its error body, its encoding, its status, and what it accepted."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateaudit.audit.rules.base import Check, Fault, Rule
from gateaudit.audit.rules.conditions import (
    all_captured,
    api_answered,
    asked_for,
    has_body,
    has_read_body,
    is_success,
    may_have_body,
    succeeded,
)
from gateaudit.audit.rules.headers import header_value
from gateaudit.core.sql import TRUE, Sql, any_of, call, case, concat, first_of, when
from gateaudit.core.units import Size, Status
from gateaudit.core.yaml_document import Many, Section
from gateaudit.policies.match import BodyField, Match
from gateaudit.policies.matching import matching, matching_any, unless_masked
from gateaudit.policies.model import Policy
from gateaudit.policies.patterns import wildcards
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe


class Shape(Section):
    match: Match | None = None
    fields: Many[BodyField] = ()
    code: str | None = None
    """The value of `error.code`."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.fields and self.code is None:
            raise ValueError("a shape needs `fields` or a `code`")
        return self


class ErrorShape(Rule):
    summary = "An error body lacks a required field or has the wrong code"
    fix = "Send every error through the one handler that writes the documented body."
    needs = "whole response bodies"
    waits_for = ("shapes",)
    reads_bodies = True

    shapes: Many[Shape] = ()

    def check(self, view: View) -> Check:
        faults: list[Fault] = []
        applies, hidden, code = [], [], view["error_code"]
        for shape in self.shapes:
            matches = self.match, shape.match
            failed = view.where_logged(
                "status", (view["status"] >= 400) | asked_for(view, *matches)
            )
            answered = api_answered(view, *matches) & may_have_body(view, *matches)
            applies.append(own := (failed & answered & matching(view, shape.match)).shared())
            judged = own & has_read_body(view)
            for name in shape.fields:
                pointer = "/" + name.replace(".", "/")
                kind = call("json_extract_string", view["response_shape"], pointer)
                faults.append((judged & kind.eq("NULL").is_not_false(), f"no {name}"))
            if shape.code is not None:
                is_right = unless_masked(code, code.eq(shape.code))
                faults.append((judged & ~is_right, f"error.code is not {shape.code}"))
                hidden.append(judged & is_right.is_null())
        evidence = concat("status ", view["status"])
        return Check(
            any_of(applies), has_read_body(view), faults, evidence=evidence, hidden=any_of(hidden)
        )


class Cap(Section):
    match: Match | None = None
    max: Size


class SizeUnenforced(Rule):
    summary = "A request body over the cap was accepted"
    fix = "Answer 413 before reading such a body, or correct the documented cap."
    needs = "the request's size or its Content-Length"
    waits_for = ("caps",)

    caps: Many[Cap] = ()
    """The first that matches holds."""
    multipart_allowance: Size = 16 << 10
    header_allowance: Size = 8 << 10
    """For formats whose request size includes the headers."""

    def check(self, view: View) -> Check:
        caps = [(matching(view, each.match), each.max) for each in self.caps]
        cap, body_bytes, method = case(caps), view["request_body_bytes"], view["method"]
        size = body_bytes.or_else(view["request_bytes"] - self.header_allowance)
        # Where the type is not logged, a body with a large cap may well be a form.
        untyped = ~view.logged("request", "content-type") & (cap >= 1 << 20)
        is_form = view["request_content_type"].starts_with("multipart/").or_else(untyped)
        over = size > cap + when(is_form, self.multipart_allowance, 0)
        within_every_cap = size <= min(each.max for each in self.caps)
        is_capped = any_of(condition for condition, _ in caps).or_else(when(within_every_cap, True))
        sends_body = ~method.is_in(["GET", "HEAD", "OPTIONS", "DELETE"]) | (body_bytes > 0)
        return Check(
            succeeded(view) & sends_body.or_else(method.is_null()) & is_capped,
            size.is_not_null(),
            [(over, concat("a body over ", call("format_bytes", cap)))],
            evidence=call("format_bytes", size),
        )


class Export(Section):
    match: Match
    charset: Annotated[Many[str], Field(min_length=1)]
    """The spellings of the one that is promised."""
    must_state: bool = False
    delimiter: Literal[","] | None = None


_UTF8 = ("utf-8", "utf8")
# The header row has a semicolon or a tab between its cells, and no comma.
_OTHER_DELIMITER = Probe(
    "response_body",
    "test",
    pattern=r'\A(?:"[^"]*"|[^,;\t"\r\n]*)[;\t](?:"[^"]*"|[^,"\r\n])*(?:[\r\n]|\z)',
)


class EncodingWrong(Rule):
    summary = "A response is not in the promised encoding"
    fix = "Write JSON as UTF-8 without a byte-order mark, and state each export's charset."
    needs = "the response's Content-Type and body"
    reads_bodies = True

    exports: Many[Export] = ()

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [_OTHER_DELIMITER] if any(each.delimiter for each in self.exports) else []

    def check(self, view: View) -> Check:
        exported = [(is_success(view) & matching(view, e.match)).shared() for e in self.exports]
        typed, charset, shape = (
            view.logged("response", "content-type"),
            _charset(view),
            view["response_shape"],
        )
        says_json = view["response_content_type"].lower().contains("json")
        looks_like_json = shape.item(1).is_in(["{", "["]) | shape.eq('"JSON"')
        is_json = first_of(says_json, looks_like_json, when(typed, False)).shared()
        json = (is_json & any_of(exported).is_not_true()).shared()
        faults: list[Fault] = [
            (json & view["response_has_bom"], "JSON with a byte-order mark"),
            (json & ~charset.is_in(_UTF8), concat("JSON stated as ", charset)),
            (json & _has_bad_bytes(view), "JSON that is not UTF-8"),
        ]
        for export, condition in zip(self.exports, exported, strict=True):
            faults += [(condition & test, text) for test, text in _export_faults(export, view)]
        captured = all_captured(view, self.probes(view.policy))
        return Check(
            api_answered(view, self.match)
            & has_body(view, self.match)
            & any_of([is_json, *exported]),
            typed & view["response_body_state"].is_not_null() & captured,
            faults,
        )


def _charset(view: View) -> Sql:
    return view["response_content_type"].lower().extract(r'charset\s*=\s*"?([\w-]+)').shared()


def _has_bad_bytes(view: View) -> Sql:
    return ~view["response_is_utf8"] & view["response_body_state"].ne("binary")


def _export_faults(export: Export, view: View) -> Iterator[Fault]:
    promised, charset = [each.lower() for each in export.charset], _charset(view)
    is_utf8 = bool(set(promised) & set(_UTF8))
    allowed = [*promised, *(_UTF8 if is_utf8 else ())]
    yield ~charset.is_in(allowed), concat("an export stated as ", charset)
    if export.must_state:
        unstated = view.logged("response", "content-type") & charset.is_null()
        yield unstated, f"an export that does not state {promised[0]}"
    if is_utf8:
        yield _has_bad_bytes(view), "an export that is not UTF-8"
    if export.delimiter:
        yield view.snapshot.probe(_OTHER_DELIMITER), "an export that is not separated by commas"


class Expectation(Section):
    match: Match | None = None
    never: Annotated[Many[Status], Field(min_length=1)]
    allowed: Many[Status] = ()
    """Exceptions to `never`."""
    reason: str = ""


class StatusUnexpected(Rule):
    summary = "A route answered outside its promised statuses"
    fix = "Answer as documented: clients branch on the status."
    needs = "statuses, and credentials where a promise is about guests"
    waits_for = ("expect",)

    expect: Many[Expectation] = ()

    def check(self, view: View) -> Check:
        faults = [
            (
                matching(view, each.match)
                & view.has_status(each.never)
                & ~view.has_status(each.allowed),
                concat("status ", view["status"], each.reason and f": {each.reason}"),
            )
            for each in self.expect
        ]
        answered = view.where_logged("status", view["status"].is_not_null())
        return Check(answered & matching_any(view, (e.match for e in self.expect)), TRUE, faults)


class OriginUnlisted(Rule):
    summary = "A request from an origin outside the allow-list was served"
    fix = "Refuse it with 403, or add the origin to the list."
    needs = "the request's Origin header"
    waits_for = ("allowed",)

    allowed: Many[str] = ()

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [header_value("Origin", "request_header")]

    def check(self, view: View) -> Check:
        [probe] = self.probes(view.policy)
        origin = call("rtrim", view.snapshot.probe(probe).lower(), "/")
        listed = wildcards((each.lower().rstrip("/") for each in self.allowed), "[^/]*")
        is_listed = when(
            origin.is_not_null(), unless_masked(origin, origin.matches(f"^(?:{listed})$"))
        )
        is_preflight = view["method"].eq("OPTIONS")
        return Check(
            succeeded(view) & view.sent("request", "Origin") & is_preflight.is_not_true(),
            view.snapshot.captured(probe),
            [(~is_listed, concat("the origin ", origin))],
            hidden=origin.is_not_null() & is_listed.is_null(),
        )
