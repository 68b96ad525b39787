"""How clients retry. `policies/retries.py` says what a retry is."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import all_of, any_of, case, literal
from gateaudit.policies.match import Many
from gateaudit.policies.retries import (
    body_sql,
    idempotency_key,
    is_traceable,
    key_sql,
    link_retries,
)
from gateaudit.policies.rules.base import CHANGES, SUCCESS, Check, ClientRule
from gateaudit.policies.rules.headers import HeaderName
from gateaudit.policies.units import SECOND, Duration, Status, status_sql
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy

_WAITED = "format('waited {:.1f} s', wait_s)"


class RetryRule(ClientRule):
    needs = "the caller, and for requests with a body either that body or an idempotency key"

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [idempotency_key(policy.audit.idempotency_header)]


class _AfterRefusal(RetryRule):
    needs = f"Retry-After or the delay in the body; {RetryRule.needs}"

    def _check(
        self,
        view: View,
        fault: str,
        text: str,
        evidence: str,
        *,
        refused: str = "",
        delay: bool = True,
    ) -> Check:
        refused = refused or view.refused
        knows_delay = f"retry_after_s IS NOT NULL OR {view.logged('response', 'retry-after')}"
        return Check(
            view.where_logged("status", refused),
            all_of([is_traceable(view), knows_delay if delay else "true"]),
            [(fault, literal(text))],
            link_retries(view, refused),
            evidence,
        )


class RetryEarly(_AfterRefusal):
    summary = "A client retried sooner than it was told to"
    fix = "Wait for Retry-After before sending the request again."

    slack: Duration = SECOND

    def check(self, view: View) -> Check:
        early = f"wait_s < earlier_delay_s - {self.slack / SECOND}"
        evidence = f"{_WAITED} || format(' of {{:g}} s', earlier_delay_s)"
        # A 503 that says how long to wait binds the client just as a 429 does.
        unavailable = "status = 503 AND retry_after_s IS NOT NULL"
        some = view.snapshot.has_rows(f"{view.name} WHERE {unavailable}")
        told = f"({view.refused} OR {unavailable})" if some else view.refused
        return self._check(view, early, "a retry before Retry-After", evidence, refused=told)


class RetryNoBackoff(_AfterRefusal):
    summary = "A client did not back off after refusals in a row"
    fix = "Double the wait with each further refusal."

    factor: Annotated[float, Field(gt=1, le=10)] = 2
    max_wait: Duration | None = None
    slack: Duration = SECOND

    def check(self, view: View) -> Check:
        slack = self.slack / SECOND
        due = f"first_delay_s * pow({self.factor}, least(attempts - 1, 60))"
        if self.max_wait is not None:
            most = str(self.max_wait / SECOND)
            due = case([(f"{due} > {most}", most)], due)
        not_early = f"wait_s >= coalesce(earlier_delay_s, 0) - {slack}"
        fault = f"attempts >= 2 AND {not_early} AND wait_s < {due} - {slack}"
        evidence = f"{_WAITED} || format(' of {{:g}} s', {due})"
        return self._check(view, fault, "a wait that did not grow", evidence)


class RetryExhausted(_AfterRefusal):
    summary = "A client kept trying after too many refusals in a row"
    fix = "Fail the operation and alert an operator."
    needs = RetryRule.needs

    refusals: Annotated[int, Field(ge=1)] = 3

    def check(self, view: View) -> Check:
        text = f"another attempt after {self.refusals} refusals"
        evidence = "'attempt ' || (attempts + 1)"
        return self._check(view, f"attempts >= {self.refusals}", text, evidence, delay=False)


class RetryNoJitter(_AfterRefusal):
    summary = "Many retries land at the very moment of reset"
    fix = "Add a random delay to Retry-After, so that retries do not arrive as a herd."
    needs = f"times in milliseconds; {_AfterRefusal.needs}"
    splits_by_caller = False

    retries: Annotated[int, Field(ge=2)] = 5
    within: Duration = SECOND // 2

    def check(self, view: View) -> Check:
        plain = self._check(view, "true", "retries with no jitter", _WAITED)

        def herd(partition: str) -> str:
            over = f"OVER (PARTITION BY {partition})"
            return f"sum(prompt::INT) {over} >= greatest({self.retries}, 0.8 * count(*) {over})"

        # Either one caller always does it, or many callers do it at one reset.
        reset = "(earlier_end_us + earlier_delay_s * 1e6)::BIGINT // 2000000"
        table = view.snapshot.materialize(
            f"""
            SELECT id, wait_s FROM (
                SELECT *, wait_s < earlier_delay_s + {self.within / SECOND} AS prompt
                FROM {plain.joined} JOIN {view.name} USING (id)
                WHERE wait_s >= earlier_delay_s - 1 AND earlier_delay_s > 1
                    AND resolution_us < {SECOND}
            ) QUALIFY prompt AND ({herd("client")} OR {herd(reset)})
            """
        )
        checked = f"{plain.checked} AND resolution_us < {SECOND}"
        return Check(plain.applies, checked, plain.faults, table, plain.evidence)


class RetryUnsafe(RetryRule):
    summary = "A change was repeated in a way that may apply it twice"
    fix = "Look up the result of the first attempt, or repeat it with the same idempotency key."
    needs = f"request headers; {RetryRule.needs}"

    keys_protect: bool = True
    """False for operations that no idempotency key makes safe."""

    def check(self, view: View) -> Check:
        key = key_sql(view)
        header = view.policy.audit.idempotency_header
        knows_key = (
            f"{view.logged('request', header)} AND "
            f"{view.snapshot.captured(idempotency_key(header))}"
        )
        failed = "status >= 500"
        faults = [("earlier_status >= 500", "'a change repeated after a server error'")]
        if self.keys_protect:
            blind = f"{faults[0][0]} AND {knows_key} AND NOT coalesce({key} = earlier_key, false)"
            faults = [(blind, "'a change repeated after a server error, without the same key'")]
            if not key.startswith("NULL"):
                replays = view.snapshot.materialize(
                    f"SELECT id FROM {view.name} WHERE {key} IS NOT NULL "
                    "QUALIFY status IN (403, 409) AND "
                    f"row_number() OVER (PARTITION BY client, {key}, {body_sql()} "
                    "ORDER BY time_us, id) > 1"
                )
                failed = f"({failed} OR id IN (FROM {replays}))"
                renewed = f"earlier_status < 500 AND {key} <> earlier_key"
                faults.append(
                    (renewed, "'a change repeated under a new key after its replay was refused'")
                )
        earlier = f"{CHANGES} AND {failed}"
        return Check(
            view.where_logged("status", earlier),
            all_of([is_traceable(view), knows_key if self.keys_protect else "true"]),
            faults,
            link_retries(view, earlier),
            f"'after status ' || earlier_status || ', ' || {_WAITED}",
        )


class RetryAfterWarning(RetryRule):
    summary = "A command was repeated after it had succeeded with a warning"
    fix = "The warning is for the administrator: the command went through, so do not send it again."
    needs = f"the warning header; {RetryRule.needs}"
    waits_for = ("headers",)

    headers: Many[HeaderName] = ()

    def check(self, view: View) -> Check:
        warned = (
            f"{CHANGES} AND {SUCCESS} AND {any_of(view.sent('response', h) for h in self.headers)}"
        )
        faults = [("true", "'a command repeated after a warning'")]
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
        polls = "coalesce(status = 404 AND method IN ('GET', 'HEAD'), false)"
        failed = f"{status_sql(tuple(self.advice))} AND NOT {polls}"
        advice = case(
            (status_sql((status,)), literal(text)) for status, text in self.advice.items()
        )
        text = f"'{self.times} or more times ' || status || ': ' || {advice}"
        return Check(
            view.where_logged("status", failed),
            is_traceable(view),
            [(f"attempts + 1 >= {self.times} AND {failed}", text)],
            link_retries(view, failed),
            "'attempt ' || (attempts + 1)",
        )
