"""The operations that an OpenAPI file lists, against those that the traffic shows."""

import re
from collections.abc import Iterable

import pyarrow as pa

from gateaudit.audit.rules.base import Check, ClientRule
from gateaudit.audit.rules.conditions import api_answered, is_success, succeeded
from gateaudit.audit.rules.operations import (
    OPERATION,
    ContractRule,
    answers,
    api_of,
    is_among,
    named,
)
from gateaudit.core.sql import TRUE, Sql, all_of, any_of, case, concat, null, when
from gateaudit.policies.model import Policy
from gateaudit.policies.openapi.operations import Credential
from gateaudit.policies.paths import query_matches
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe
from gateaudit.store.schema import BACKEND


def _is_preflight(view: View) -> Sql:
    """Browsers send these without credentials, and few files list them."""
    return view["method"].eq("OPTIONS").is_true()


class AuthUnenforced(ContractRule):
    summary = "An operation that requires a credential was served without one"
    fix = "Reject such requests with 401, or correct the operation's `security` in the file."
    needs = "the header, cookie or query that carries the credential"

    def probes(self, policy: Policy) -> Iterable[Probe]:
        credentials = policy.api.credentials if policy.api else ()
        return [_cookie(each.name) for each in credentials if each.place == "cookie"]

    def check(self, view: View) -> Check:
        api = api_of(view)
        sent = {each: _was_sent(view, each).shared() for each in api.credentials}
        requirements = dict.fromkeys(each.security for each in api.operations if each.security)
        has_one = case(
            (
                is_among(view, lambda each, wanted=wanted: each.security == wanted),  # type: ignore[misc]
                any_of(all_of(map(sent.__getitem__, together)) for together in wanted),
            )
            for wanted in requirements
        ).shared()
        is_served = view.where_logged("status", is_success(view) | view["status"].eq(304))
        applies = is_among(view, lambda each: bool(each.security)) & is_served
        faults = [(~has_one, "served without a credential")]
        return Check(
            applies & ~_is_preflight(view), has_one.is_not_null(), faults, evidence=named(view)
        )


def _cookie(name: str) -> Probe:
    return Probe("request_header", "test", ("cookie",), rf"(?:^|;)\s*{re.escape(name)}=[^;\s]")


def _was_sent(view: View, credential: Credential) -> Sql:
    """NULL where the log would not show it."""
    scheme, kind = view["auth_scheme"], view["caller_kind"]
    # The log may have the credential in a field of its own, or only the name that it stood for.
    is_named = kind.eq("name") & view["caller_id"].lower().ne("anonymous")
    stands_in = case(
        [
            (scheme.is_null() & (view["token"].is_not_null() | is_named), True),
            (view["request_headers_logged"].is_null() & kind.eq("guest"), False),
        ]
    )
    if credential.place == "authorization":
        return scheme.ne("none").or_else(stands_in)
    if credential.place == "header":
        shown = view.sent("request", credential.name)
    elif credential.place == "query":
        shown = query_matches(view.snapshot, credential.name, ["*"])
    elif credential.place == "cookie":
        probe = _cookie(credential.name)
        shown = when(~view.sent("request", "cookie"), False, view.snapshot.probe(probe))
    else:
        return null("BOOLEAN")
    return case([(shown, True), (stands_in, True)], shown.or_else(stands_in))


class RouteUndeclared(ContractRule):
    summary = "A request outside the OpenAPI file was served"
    fix = "Add the operation to the file, or stop serving it."
    needs = "the method, the path and the status"

    severity: Severity = "warning"

    def check(self, view: View) -> Check:
        is_known = view["method"].is_not_null() & view["path"].is_not_null()
        faults = [(is_known & OPERATION.is_null(), "an operation that is not in the file")]
        return Check(succeeded(view) & ~_is_preflight(view), is_known, faults)


class StatusUndeclared(ContractRule):
    summary = "An operation answered with a status that it does not list"
    fix = "List the status among the operation's responses, so that clients expect it."
    needs = "the status"

    severity: Severity = "info"

    def check(self, view: View) -> Check:
        status, operations = view["status"], api_of(view).operations
        unlisted = [n * 1000 + e for n, e in answers(view) if not operations[n].response_to(e)]
        table = view.database.table_of(
            "unlisted", pa.table([pa.array(unlisted, pa.int32())], ["key"])
        )
        # What a limiter or a proxy answers in the operation's place is not the operation's.
        is_own = (api_answered(view, self.match) | view["refused_by"].eq(BACKEND).is_true()) & (
            view.refused.is_not_true()
        )
        faults = [(table.holds(OPERATION * 1000 + status), concat("status ", status))]
        applies = is_among(view, lambda _: True) & is_own
        return Check(applies, status.is_not_null(), faults, evidence=named(view))


class RouteDeprecated(ContractRule, ClientRule):
    summary = "A caller still uses a deprecated operation"
    fix = "Tell the caller to move on before the operation is removed."
    needs = "the method and the path"

    severity: Severity = "info"

    def check(self, view: View) -> Check:
        applies = is_among(view, lambda each: each.deprecated) & ~_is_preflight(view)
        text = concat("a call to ", view["method"], " ", view["stated_route"])
        return Check(applies, TRUE, [(TRUE, text)], evidence=named(view))
