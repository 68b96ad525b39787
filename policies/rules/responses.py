"""Promises about one response: its error body, its encoding, its status, and what it accepted."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import all_of, any_of, case, extract, literal, literals, matches
from gateaudit.ingest.yaml_document import Settings
from gateaudit.policies.match import Many, Match
from gateaudit.policies.rules.base import (
    SUCCESS,
    WHOLE_BODY,
    Check,
    Fault,
    Rule,
    api_answered,
    has_body,
    succeeded,
    when,
)
from gateaudit.policies.rules.headers import header_value
from gateaudit.policies.units import Size, Status, status_sql
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


class Shape(Settings):
    match: Match | None = None
    fields: Many[str] = ()
    code: str | None = None
    """The value of `error.code`."""


class ErrorShape(Rule):
    summary = "An error body lacks a required field or has the wrong code"
    fix = "Send every error through the one handler that writes the documented body."
    needs = "whole response bodies"
    waits_for = ("shapes",)
    reads_bodies = True

    shapes: Many[Shape] = ()

    def check(self, view: View) -> Check:
        faults: list[Fault] = []
        for shape in self.shapes:
            judged = f"{WHOLE_BODY} AND {when(shape.match, view)}"
            for field in shape.fields:
                kind = (
                    f"json_extract_string(response_shape, {literal('/' + field.replace('.', '/'))})"
                )
                faults.append(
                    (f"{judged} AND coalesce({kind}, 'NULL') = 'NULL'", literal(f"no {field}"))
                )
            if shape.code is not None:
                wrong = f"{judged} AND error_code IS DISTINCT FROM {literal(shape.code)}"
                faults.append((wrong, literal(f"error.code is not {shape.code}")))
        failed = view.where_logged("status", "status >= 400")
        shaped = any_of(when(each.match, view) for each in self.shapes)
        applies = all_of([failed, api_answered(view), has_body(view), shaped])
        return Check(applies, WHOLE_BODY, faults, evidence="'status ' || status")


class Cap(Settings):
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
        matching = [(when(each.match, view), each.max) for each in self.caps]
        size = f"coalesce(request_body_bytes, request_bytes - {self.header_allowance})"
        cap = case((condition, str(most)) for condition, most in matching)
        # Where the type is not logged, a body with a large cap may well be a form.
        untyped = f"NOT {view.logged('request', 'content-type')} AND {cap} >= {1 << 20}"
        is_form = f"coalesce(request_content_type ^@ 'multipart/', {untyped})"
        over = f"{size} > {cap} + if({is_form}, {self.multipart_allowance}, 0)"
        may_apply = any_of(condition for condition, _ in matching)
        small = f"{size} <= {min(most for _, most in matching)}"
        sends_body = (
            "coalesce(method NOT IN ('GET', 'HEAD', 'OPTIONS', 'DELETE') "
            "OR request_body_bytes > 0, method IS NULL)"
        )
        return Check(
            all_of(
                [succeeded(view), sends_body, f"coalesce({may_apply}, {case([(small, 'true')])})"]
            ),
            f"{size} IS NOT NULL",
            [(over, f"'a body over ' || format_bytes({cap})")],
            evidence=f"format_bytes({size})",
        )


class Export(Settings):
    match: Match
    charset: Many[str]
    """The spellings of the one that is promised."""
    must_state: bool = False
    delimiter: Literal[","] | None = None


_CHARSET = extract("lower(response_content_type)", r'charset\s*=\s*"?([\w-]+)')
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

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [_OTHER_DELIMITER] if any(each.delimiter for each in self.exports) else []

    def check(self, view: View) -> Check:
        exported = [view.shared(f"({SUCCESS} AND {each.match.sql(view)})") for each in self.exports]
        typed = view.logged("response", "content-type")
        view.shared(_CHARSET)
        says_json = "contains(lower(response_content_type), 'json')"
        is_json = (
            f"coalesce({says_json}, response_shape[1] IN ('{{', '[') "
            f"OR response_shape = '\"JSON\"', {case([(typed, 'false')])})"
        )
        json = view.shared(f"({view.shared(is_json)} AND {any_of(exported)} IS NOT TRUE)")
        faults = [
            (f"{json} AND response_has_bom", "'JSON with a byte-order mark'"),
            (
                f"{json} AND {_CHARSET} NOT IN ({literals(_UTF8)})",
                f"'JSON stated as ' || {_CHARSET}",
            ),
            (
                f"{json} AND NOT response_is_utf8 AND response_body_state <> 'binary'",
                "'JSON that is not UTF-8'",
            ),
        ]
        for export, condition in zip(self.exports, exported, strict=True):
            faults += [
                (f"{condition} AND {test}", text) for test, text in _export_faults(export, view)
            ]
        captured = all_of(map(view.snapshot.captured, self.probes(view.policy)))
        return Check(
            all_of([api_answered(view), has_body(view), any_of([is_json, *exported])]),
            f"{typed} AND response_body_state IS NOT NULL AND {captured}",
            faults,
        )


def _export_faults(export: Export, view: View) -> Iterator[Fault]:
    promised = [each.lower() for each in export.charset]
    is_utf8 = bool(set(promised) & set(_UTF8))
    allowed = literals([*promised, *(_UTF8 if is_utf8 else ())])
    yield f"{_CHARSET} NOT IN ({allowed})", f"'an export stated as ' || {_CHARSET}"
    if export.must_state:
        unstated = f"{view.logged('response', 'content-type')} AND {_CHARSET} IS NULL"
        yield unstated, literal(f"an export that does not state {promised[0]}")
    if is_utf8:
        yield (
            "NOT response_is_utf8 AND response_body_state <> 'binary'",
            "'an export that is not UTF-8'",
        )
    if export.delimiter:
        yield view.snapshot.probe(_OTHER_DELIMITER), "'an export that is not separated by commas'"


class Expectation(Settings):
    match: Match | None = None
    never: Many[Status]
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
                f"{when(each.match, view)} AND {status_sql(each.never)} "
                f"AND NOT {status_sql(each.allowed)}",
                f"'status ' || status || {literal(each.reason and ': ' + each.reason)}",
            )
            for each in self.expect
        ]
        answered = view.where_logged("status", "status IS NOT NULL")
        return Check(
            f"{answered} AND {any_of(when(e.match, view) for e in self.expect)}", "true", faults
        )


class OriginUnlisted(Rule):
    summary = "A request from an origin outside the allow-list was served"
    fix = "Refuse it with 403, or add the origin to the list."
    needs = "the request's Origin header"
    waits_for = ("allowed",)

    allowed: Many[str] = ()

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [header_value("Origin", "request_header")]

    def check(self, view: View) -> Check:
        [probe] = self.probes(view.policy)
        origin = f"rtrim(lower({view.snapshot.probe(probe)}), '/')"
        listed = "|".join(
            re.escape(each.lower().rstrip("/")).replace(r"\*", "[^/]*") for each in self.allowed
        )
        return Check(
            all_of(
                [
                    succeeded(view),
                    view.sent("request", "Origin"),
                    "method IS DISTINCT FROM 'OPTIONS'",
                ]
            ),
            view.snapshot.captured(probe),
            [(f"NOT {matches(origin, f'^(?:{listed})$')}", f"'the origin ' || {origin}")],
        )
