"""Idempotency keys: their form, where they are used, and what the server makes of a repeat."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from gateaudit.audit.rules.base import Check, ClientRule, Fault, Rule
from gateaudit.audit.rules.conditions import (
    all_captured,
    among_repeats,
    has_whole_body,
    is_change,
    is_success,
    succeeded,
)
from gateaudit.core.sql import TRUE, Sql, any_of, case, column, concat, first_of, joined
from gateaudit.core.units import HOUR, Duration, format_duration
from gateaudit.core.yaml_document import Many, Section
from gateaudit.policies.match import BodyField, Match
from gateaudit.policies.matching import matching, matching_any
from gateaudit.policies.model import Policy
from gateaudit.policies.patterns import Regex
from gateaudit.policies.view import View
from gateaudit.replay.retries import SAME_URL, body_identity, idempotency_key, idempotency_probes
from gateaudit.store.plan import Probe


def _has_key(view: View) -> Sql:
    in_header = view.sent("request", view.policy.audit.idempotency_header)
    return in_header | idempotency_key(view).is_not_null()


def _keyed_change(view: View) -> Sql:
    return view.where_logged("method", is_change(view)) & _has_key(view)


class IdempotencyKey(ClientRule):
    summary = "An idempotency key is not of the allowed form"
    fix = "Use a stable key of the documented length and characters, such as a UUID."
    needs = "the idempotency key, ingested with this policy"

    pattern: Regex = r"[A-Za-z0-9._:-]{8,128}"

    def probes(self, policy: Policy) -> Iterable[Probe]:
        # The IETF draft quotes the key. Most clients do not.
        either = f'^(?:(?:{self.pattern})|"(?:{self.pattern})")$'
        keys = idempotency_probes(policy)[:2]
        return [*(replace(each, keep="test", pattern=either) for each in keys), *keys]

    def check(self, view: View) -> Check:
        tests = (each for each in self.probes(view.policy) if each.keep == "test")
        valid = first_of(*map(view.snapshot.probe, tests))
        return Check(_has_key(view), valid.is_not_null(), [(~valid, "a malformed key")])


class IdempotencyUnsupported(ClientRule):
    summary = "An idempotency key was sent where it protects nothing"
    fix = "Do not rely on the key here: read the result before repeating the request."
    needs = "the idempotency key"
    waits_for = ("unsupported", "supported")

    unsupported: Many[Match] = ()
    supported: Many[Match] = ()
    """If given, a key on any other change is a hit."""

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return idempotency_probes(policy)

    def check(self, view: View) -> Check:
        useless = matching_any(view, self.unsupported)
        if self.supported:
            useless |= ~matching_any(view, self.supported)
        text = joined(" ", ["a key on", view["method"], view["route"]])
        return Check(_keyed_change(view), useless.is_not_null(), [(useless, text)])


class _KeyReuse(Rule):
    def probes(self, policy: Policy) -> Iterable[Probe]:
        return idempotency_probes(policy)

    def _check(self, view: View, checked: Sql, fault: Fault) -> Check:
        """The server keeps a key's first success, so each later one is compared with that."""
        key, body = idempotency_key(view), body_identity(view)
        knows = view["caller_id"].is_not_null() & key.is_not_null()
        is_use = knows & is_change(view) & is_success(view) & self.scope(view)
        is_reused = among_repeats(view, is_use, view["caller_id"], key)
        reuses = view.database.table_of(
            "reused_keys",
            f"""
            SELECT id,
                {body} <> first_value({body}) OVER uses AS other_body,
                time_us - first_value(end_us) OVER uses AS age_us,
                first_value(file || ':' || line) OVER uses AS first_use
            FROM {view}
            WHERE {is_reused}
            WINDOW uses AS (PARTITION BY caller_id, {key} ORDER BY time_us, id)
            QUALIFY row_number() OVER uses > 1
            """,
        )
        evidence = concat("first used at ", column("first_use"))
        return Check(
            _keyed_change(view) & succeeded(view), knows & checked, [fault], reuses, evidence
        )


class IdempotencyConflict(_KeyReuse):
    summary = "A key that was reused with another body was accepted"
    fix = "Keep a hash of the body with each key, and answer 409 when it differs."
    needs = "the caller, the idempotency key and whole request bodies"

    def check(self, view: View) -> Check:
        fault = column("other_body"), "a key reused with another body"
        return self._check(view, body_identity(view).is_not_null(), fault)


class IdempotencyExpired(_KeyReuse):
    summary = "A key that had expired was accepted"
    fix = "Remember expired keys, and answer 409 so that the client looks for the first result."
    needs = "the caller and the idempotency key"

    lifetime: Duration = 24 * HOUR

    def check(self, view: View) -> Check:
        text = f"a key reused after {format_duration(self.lifetime)}"
        return self._check(
            view, TRUE, (column("age_us") > view["resolution_us"] + self.lifetime, text)
        )


class Operation(Section):
    """What makes two requests to one URL the same operation."""

    match: Match | None = None
    fields: Many[BodyField] = ()
    """Of the request's body. With none, the idempotency key is the key."""
    same_body: bool = True

    @property
    def probe(self) -> Probe | None:
        return Probe("request_body", "hash", self.fields) if self.fields else None


class IdempotencyDuplicate(Rule):
    summary = "One operation created two different resources"
    fix = "Store the key in the same transaction as the resource, and return the first result."
    needs = "the caller, and whole request and response bodies, ingested with this policy"
    waits_for = ("operations",)
    reads_bodies = True

    operations: Many[Operation] = ()
    id_fields: Annotated[Many[BodyField], Field(min_length=1)] = ("id", "data.id")

    def probes(self, policy: Policy) -> Iterable[Probe]:
        own = [each.probe for each in self.operations if each.probe]
        return [Probe("response_body", "hash", self.id_fields), *own, *idempotency_probes(policy)]

    def check(self, view: View) -> Check:
        probes, body = list(self.probes(view.policy)), body_identity(view)
        resource = view.snapshot.probe(probes[0])
        is_one, identities = [], []
        for operation in self.operations:
            key = view.snapshot.probe(operation.probe) if operation.probe else idempotency_key(view)
            changes = view.where_logged("method", is_change(view))
            keyed = changes if operation.fields else _keyed_change(view)
            is_one.append(keyed & matching(view, operation.match))
            identities.append(concat(key, body) if operation.same_body else key)
        has_caller = view["caller_id"].is_not_null()
        identity = case(zip(is_one, identities, strict=True)).cast("VARCHAR")
        creates = resource.is_not_null() & is_success(view) & has_caller & identity.is_not_null()
        is_repeated = among_repeats(view, creates, view["caller_id"], identity)
        repeats = view.database.table_of(
            "repeated_operations",
            f"""
            SELECT id, first_value(file || ':' || line) OVER uses AS first_use
            FROM (SELECT *, {identity} AS operation_key FROM {view} WHERE {is_repeated})
            WINDOW uses AS (PARTITION BY caller_id, {SAME_URL}, operation_key ORDER BY time_us, id)
            QUALIFY {resource} <> first_value({resource}) OVER uses
            """,
        )
        shows_resource = has_whole_body(view) | view["status"].eq(204)
        return Check(
            succeeded(view) & any_of(is_one),
            has_caller & body.is_not_null() & shows_resource & all_captured(view, probes),
            [(TRUE, "a second resource for one operation")],
            repeats,
            concat("first created at ", column("first_use")),
        )
