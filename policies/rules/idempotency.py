"""Idempotency keys: their form, where they are used, and what the server makes of a repeat."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import all_of, any_of, case, literal
from gateaudit.ingest.yaml_document import Settings
from gateaudit.policies.match import Many, Match
from gateaudit.policies.retries import SAME_URL, body_sql, idempotency_key, key_sql
from gateaudit.policies.rules.base import (
    CHANGES,
    SUCCESS,
    WHOLE_BODY,
    Check,
    ClientRule,
    Rule,
    succeeded,
    when,
)
from gateaudit.policies.rules.leaks import Regex
from gateaudit.policies.units import HOUR, Duration, format_duration
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


def _has_key(view: View) -> str:
    return view.sent("request", view.policy.audit.idempotency_header)


def _keyed_change(view: View) -> str:
    return f"{view.where_logged('method', CHANGES)} AND {_has_key(view)}"


class IdempotencyKey(ClientRule):
    summary = "An idempotency key is not of the allowed form"
    fix = "Use a stable key of the documented length and characters, such as a UUID."
    needs = "the idempotency key header, ingested with this policy"

    pattern: Regex = r"[A-Za-z0-9._:-]{8,128}"

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        # The IETF draft quotes the key. Most clients do not.
        either = f'^(?:(?:{self.pattern})|"(?:{self.pattern})")$'
        return [Probe("request_header", "test", (policy.audit.idempotency_header.lower(),), either)]

    def check(self, view: View) -> Check:
        [probe] = self.probes(view.policy)
        valid = view.snapshot.probe(probe)
        return Check(
            _has_key(view), f"{valid} IS NOT NULL", [(f"NOT {valid}", "'a malformed key'")]
        )


class IdempotencyUnsupported(ClientRule):
    summary = "An idempotency key was sent where it protects nothing"
    fix = "Do not rely on the key here: read the result before repeating the request."
    needs = "the idempotency key header"
    waits_for = ("unsupported", "supported")

    unsupported: Many[Match] = ()
    supported: Many[Match] = ()
    """If given, a key on any other change is a hit."""

    def check(self, view: View) -> Check:
        useless = any_of(each.sql(view) for each in self.unsupported)
        if self.supported:
            useless = f"NOT {any_of(each.sql(view) for each in self.supported)}"
        text = "concat_ws(' ', 'a key on', method, route)"
        return Check(_keyed_change(view), f"{useless} IS NOT NULL", [(useless, text)])


class _KeyReuse(Rule):
    lifetime: Duration = 24 * HOUR

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [idempotency_key(policy.audit.idempotency_header)]

    def _check(self, view: View, checked: str, fault: str, text: str) -> Check:
        """The server keeps the first response that succeeded. Later successes are set beside it."""
        key = key_sql(view)
        applies = f"{_keyed_change(view)} AND {succeeded(view)}"
        knows = f"caller_id IS NOT NULL AND {key} IS NOT NULL"
        reuses = view.snapshot.materialize(
            f"""
            SELECT id, {body_sql()} <> first_value({body_sql()}) OVER uses AS other_body,
                time_us - first_value(end_us) OVER uses AS age_us,
                first_value(file || ':' || line) OVER uses AS first_use
            FROM {view.name} WHERE {knows} AND {CHANGES} AND {SUCCESS} AND {self.scope(view)}
            WINDOW uses AS (PARTITION BY caller_id, {key} ORDER BY time_us, id)
            QUALIFY row_number() OVER uses > 1
            """
        )
        faults = [(fault, literal(text))]
        return Check(
            applies, f"{knows} AND {checked}", faults, reuses, "'first used at ' || first_use"
        )


class IdempotencyConflict(_KeyReuse):
    summary = "A key that was reused with another body was accepted"
    fix = "Keep a hash of the body with each key, and answer 409 when it differs."
    needs = "the caller, the idempotency key header and whole request bodies"

    def check(self, view: View) -> Check:
        text = "a key reused with another body"
        return self._check(view, f"{body_sql()} IS NOT NULL", "other_body", text)


class IdempotencyExpired(_KeyReuse):
    summary = "A key that had expired was accepted"
    fix = "Remember expired keys, and answer 409 so that the client looks for the first result."
    needs = "the caller and the idempotency key header"

    def check(self, view: View) -> Check:
        text = f"a key reused after {format_duration(self.lifetime)}"
        return self._check(view, "true", f"age_us > {self.lifetime} + resolution_us", text)


class Operation(Settings):
    """What makes two requests to one URL the same operation."""

    match: Match | None = None
    fields: Many[str] = ()
    """Of the request's body. With none, the idempotency key header is the key."""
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
    id_fields: Many[str] = ("id", "data.id")

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        keys = [
            each.probe or idempotency_key(policy.audit.idempotency_header)
            for each in self.operations
        ]
        return [Probe("response_body", "hash", self.id_fields), *keys]

    def check(self, view: View) -> Check:
        snapshot = view.snapshot
        resource, *keys = map(snapshot.probe, self.probes(view.policy))
        matching, identities = [], []
        for operation, key in zip(self.operations, keys, strict=True):
            keyed = (
                view.where_logged("method", CHANGES) if operation.fields else _keyed_change(view)
            )
            matching.append(f"{keyed} AND {when(operation.match, view)}")
            identities.append(f"{key} || {body_sql()}" if operation.same_body else key)
        repeats = snapshot.materialize(
            f"""
            SELECT id, first_value(file || ':' || line) OVER uses AS first_use FROM (
                SELECT *, {case(zip(matching, identities, strict=True))}::VARCHAR AS operation
                FROM {view.name} WHERE {resource} IS NOT NULL AND {SUCCESS}
                    AND caller_id IS NOT NULL
            ) WHERE operation IS NOT NULL
            WINDOW uses AS (PARTITION BY caller_id, {SAME_URL}, operation ORDER BY time_us, id)
            QUALIFY {resource} <> first_value({resource}) OVER uses
            """
        )
        known = [
            "caller_id IS NOT NULL",
            f"{body_sql()} IS NOT NULL",
            f"{WHOLE_BODY} OR status = 204",
        ]
        return Check(
            f"{succeeded(view)} AND {any_of(matching)}",
            all_of([*known, *map(snapshot.captured, self.probes(view.policy))]),
            [("true", "'a second resource for one operation'")],
            repeats,
            "'first created at ' || first_use",
        )
