"""How clients retry. `replay/retries.py` says what a retry is."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from gateaudit.audit.rules.base import Check, ClientRule, Fault
from gateaudit.audit.rules.conditions import all_captured, among_repeats, is_change, is_success
from gateaudit.core.sql import FALSE, TRUE, Sql, Table, any_of, call, case, column, concat, when
from gateaudit.core.units import DAY, SECOND, Duration, Status
from gateaudit.core.yaml_document import Many
from gateaudit.policies.match import HeaderName
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.retries import (
    body_identity,
    idempotency_key,
    idempotency_probes,
    is_traceable,
    link_retries,
)
from gateaudit.store.plan import Probe

# Columns of the table that links retries.
_WAIT_S, _TOLD_S, _ATTEMPTS = column("wait_s"), column("earlier_delay_s"), column("attempts")
_WAITED = call("format", "waited {:.1f} s", _WAIT_S)
_ATTEMPT = concat("attempt ", _ATTEMPTS + 1)


def _waited_of(due_s: Sql) -> Sql:
    return concat(_WAITED, call("format", " of {:g} s", due_s))


class RetryRule(ClientRule):
    needs = "the caller, and for requests with a body either that body or an idempotency key"

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return idempotency_probes(policy)


class _AfterRefusal(RetryRule):
    needs = f"Retry-After or the delay in the body; {RetryRule.needs}"

    def _check(
        self, view: View, refused: Sql, fault: Fault, evidence: Sql, *, needs_delay: bool = True
    ) -> Check:
        knows_delay = view["retry_after_s"].is_not_null() | view.logged("response", "retry-after")
        return Check(
            view.where_logged("status", refused),
            is_traceable(view) & (knows_delay if needs_delay else TRUE),
            [fault],
            link_retries(view, refused),
            evidence,
        )


class RetryEarly(_AfterRefusal):
    summary = "A client retried sooner than it was told to"
    fix = "Wait for Retry-After before sending the request again."

    slack: Duration = SECOND

    def check(self, view: View) -> Check:
        fault = _TOLD_S - self.slack / SECOND > _WAIT_S, "a retry before Retry-After"
        # A 503 that says how long to wait binds the client just as a 429 does.
        unavailable = view["status"].eq(503) & view["retry_after_s"].is_not_null()
        # Without any, this rule can share the retries that the others have linked.
        told = view.told_to_wait | (unavailable if view.has_any(unavailable) else FALSE)
        return self._check(view, told, fault, _waited_of(_TOLD_S))


class RetryNoBackoff(_AfterRefusal):
    summary = "A client did not back off after refusals in a row"
    fix = "Double the wait with each further refusal."

    factor: Annotated[float, Field(gt=1, le=10)] = 2
    max_wait: Duration | None = None
    slack: Duration = SECOND

    def check(self, view: View) -> Check:
        slack = self.slack / SECOND
        growth = call("pow", float(self.factor), call("least", _ATTEMPTS - 1, 60))
        due = column("first_delay_s") * growth
        # No client lets its wait grow for ever.
        longest = (DAY if self.max_wait is None else self.max_wait) / SECOND
        due = when(due > longest, longest, due)
        not_early = _TOLD_S.or_else(0) - slack <= _WAIT_S
        fault = (_ATTEMPTS >= 2) & not_early & (due - slack > _WAIT_S), "a wait that did not grow"
        return self._check(view, view.told_to_wait, fault, _waited_of(due))


class RetryExhausted(_AfterRefusal):
    summary = "A client kept trying after too many refusals in a row"
    fix = "Fail the operation and alert an operator."
    needs = RetryRule.needs

    refusals: Annotated[int, Field(ge=1)] = 3

    def check(self, view: View) -> Check:
        fault = self.refusals <= _ATTEMPTS, f"another attempt after {self.refusals} refusals"
        return self._check(view, view.told_to_wait, fault, _ATTEMPT, needs_delay=False)


class RetryNoJitter(_AfterRefusal):
    summary = "Many retries land at the very moment of reset"
    fix = "Add a random delay to Retry-After, so that retries do not arrive as a herd."
    needs = f"times in milliseconds; {_AfterRefusal.needs}"
    splits_by_caller = False

    retries: Annotated[int, Field(ge=2)] = 5
    within: Duration = SECOND // 2

    def check(self, view: View) -> Check:
        plain = self._check(view, view.told_to_wait, (TRUE, "retries with no jitter"), _WAITED)

        def herd(partition: str) -> str:
            over = f"OVER (PARTITION BY {partition})"
            return f"sum(prompt::INT) {over} >= greatest({self.retries}, 0.8 * count(*) {over})"

        # Either one caller always does it, or many callers do it at one reset.
        reset = "(earlier_end_us + earlier_delay_s * 1e6)::BIGINT // 2000000"
        table = view.database.table_of(
            "herds",
            f"""
            SELECT id, wait_s FROM (
                SELECT *, wait_s < earlier_delay_s + {self.within / SECOND} AS prompt
                FROM {plain.joined} JOIN {view} USING (id)
                WHERE wait_s >= earlier_delay_s - 1 AND earlier_delay_s > 1
                    AND resolution_us < {SECOND}
            ) QUALIFY prompt AND ({herd("client")} OR {herd(reset)})
            """,
        )
        return replace(
            plain, checked=plain.checked & (view["resolution_us"] < SECOND), joined=table
        )


class RetryUnsafe(RetryRule):
    summary = "A change was repeated in a way that may apply it twice"
    fix = "Look up the result of the first attempt, or repeat it with the same idempotency key."
    needs = f"request headers; {RetryRule.needs}"

    keys_protect: bool = True
    """False for operations that no idempotency key makes safe."""

    def check(self, view: View) -> Check:
        key, earlier_key = idempotency_key(view), column("earlier_key")
        earlier_status, failed = column("earlier_status"), view["status"] >= 500
        knows_key = TRUE
        faults: list[Fault] = [(earlier_status >= 500, "a change repeated after a server error")]
        if self.keys_protect:
            logged = view.logged("request", view.policy.audit.idempotency_header)
            knows_key = (logged | key.is_not_null()) & all_captured(view, self.probes(view.policy))
            blind = (earlier_status >= 500) & knows_key & key.eq(earlier_key).is_not_true()
            renewed = (earlier_status < 500) & key.ne(earlier_key)
            faults = [
                (blind, "a change repeated after a server error, without the same key"),
                (renewed, "a change repeated under a new key after its replay was refused"),
            ]
            failed |= _is_refused_replay(view)
        earlier = is_change(view) & failed
        return Check(
            view.where_logged("status", earlier),
            is_traceable(view) & knows_key,
            faults,
            link_retries(view, earlier),
            concat("after status ", earlier_status, ", ", _WAITED),
        )


def _is_refused_replay(view: View) -> Sql:
    """The same key and body were sent before, and this time got 403 or 409."""
    if (key := idempotency_key(view)).is_absent:
        return FALSE
    body = body_identity(view)

    def replays() -> Table:
        is_repeated = among_repeats(view, key.is_not_null(), view["client"], key)
        query = f"""
            SELECT id FROM {view} WHERE {is_repeated}
            WINDOW uses AS (PARTITION BY client, {key}, {body} ORDER BY time_us, id)
            QUALIFY status IN (403, 409) AND row_number() OVER uses > 1
        """
        return view.database.table_of("refused_replays", query)

    return view.snapshot.memo.get(
        ("refused replays", view.table, str(key), str(body)), replays
    ).holds(view["id"])


class RetryAfterWarning(RetryRule):
    summary = "A command was repeated after it had succeeded with a warning"
    fix = "The warning is for the administrator: the command went through, so do not send it again."
    needs = f"the warning header; {RetryRule.needs}"
    waits_for = ("headers",)

    headers: Many[HeaderName] = ()

    def check(self, view: View) -> Check:
        has_warning = any_of(view.sent("response", each) for each in self.headers)
        warned = is_change(view) & is_success(view) & has_warning
        faults = [(TRUE, "a command repeated after a warning")]
        return Check(warned, is_traceable(view), faults, link_retries(view, warned), _WAITED)


class RetryHopeless(RetryRule):
    summary = "A client keeps sending a request that cannot succeed"
    fix = "Correct the request before sending it again: repeating it changes nothing."
    waits_for = ("advice",)

    times: Annotated[int, Field(ge=2)] = 5
    advice: dict[Status, str] = {}
    """The statuses that are hopeless, and what to do about each."""

    def check(self, view: View) -> Check:
        # Polling for something to appear is an ordinary use of 404.
        polls = view["status"].eq(404) & view["method"].is_in(["GET", "HEAD"])
        failed = view.has_status(self.advice) & polls.is_not_true()
        advice = case((view.has_status([status]), text) for status, text in self.advice.items())
        text = concat(f"{self.times} or more times ", view["status"], ": ", advice)
        return Check(
            view.where_logged("status", failed),
            is_traceable(view),
            [((self.times <= _ATTEMPTS + 1) & failed, text)],
            link_retries(view, failed),
            _ATTEMPT,
        )
