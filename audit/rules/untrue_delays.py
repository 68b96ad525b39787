"""A `Retry-After` that is well-formed, but not true.

Jitter, penalties and stacked limits all make an honest delay differ from the reset. So each fault
here rests on something that none of them explains.
"""

from functools import partial

from gateaudit.audit.rules.base import Check, Rule
from gateaudit.core.sql import TRUE, Sql, Table, call, column
from gateaudit.core.units import SECOND, Duration
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.delays import is_in_milliseconds
from gateaudit.store.rollups import by_segment_with_neighbours

_TOO_SHORT = "a Retry-After that ends before the reset"
_TOO_LONG = "a Retry-After that ignores the reset"
_REFUSED_AGAIN = "a refusal of a client that obeyed Retry-After"


class HeaderUntrue(Rule):
    summary = "Retry-After does not say when the client will be served"
    fix = "Work it out from the limiter's state: the time until this request would be admitted."
    needs = "Retry-After, and either the reset header or the caller"
    splits_by_caller = False

    severity: Severity = "warning"
    slack: Duration = 2 * SECOND
    jitter: Duration = 30 * SECOND
    """The most that the server adds to a delay on purpose."""

    def check(self, view: View) -> Check:
        sent = view.sent("response", "Retry-After")
        applies = view.where_logged("status", view.told_to_wait) & sent
        is_told = applies & view["retry_after_s"].is_not_null() & ~is_in_milliseconds(view.snapshot)
        can_compare = view["advertised_reset_s"].is_not_null() | view["client"].is_not_null()
        if not view.has_any(is_told):
            return Check(applies, can_compare, [])
        query = partial(_abridged_sql, view, is_told.is_true())
        requests = by_segment_with_neighbours(view.snapshot, query, 0, 0)
        table = view.database.table_of("untrue_delays", self._untrue(view, requests))
        told, reset = view["retry_after_s"], view["advertised_reset_s"]
        evidence = call("format", "told {:g} s, with the reset {:.0f} s away", told, reset)
        return Check(applies, can_compare, [(TRUE, column("fault"))], table, evidence)

    def _untrue(self, view: View, requests: Table | str) -> str:
        limits = view.policy.quota_limits
        has_penalty = any(each.penalty for each in limits)
        is_shared = any(not each.is_by_caller and "ip" not in each.key for each in limits)
        # A bucket or a sliding window admits one more request long before it is whole again.
        frees_gradually = any(not algorithm_of(each).frees_all_at_once for each in limits)
        window_s = max((each.period_us / SECOND for each in limits), default=0)
        slack_s, jitter_s = self.slack / SECOND, self.jitter / SECOND
        return f"""
            WITH abridged AS MATERIALIZED (FROM {requests}), own AS (
                FROM abridged WHERE is_told OR party IN (SELECT party FROM abridged WHERE is_told)
            ), in_order AS (
                SELECT *,
                    max(end_us) FILTER (is_served) OVER earlier AS served_until_us,
                    min(time_us) FILTER (is_served) OVER later AS next_served_us,
                    max(end_us + told_s * 1e6) OVER earlier AS may_retry_us,
                    lag({{'time_us': time_us, 'told_s': told_s, 'quota': advertised_limit,
                        'reset_us': end_us + reset_s * 1e6}}) OVER by_party AS before
                FROM own
                WINDOW by_party AS (PARTITION BY source, coalesce(party, id::VARCHAR)
                        ORDER BY time_us, id),
                    earlier AS (by_party ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
                    later AS (by_party ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
            ), signs AS (
                SELECT *,
                    (next_served_us - end_us) / 1e6 AS served_after_s,
                    is_spent AND told_s < reset_s - {slack_s} AS is_short,
                    is_spent AND told_s > reset_s + {slack_s} AS is_long,
                    coalesce(served_until_us <= before.time_us + resolution_us, true)
                        AND before.told_s IS NOT NULL AS follows_refusal,
                    end_us + reset_s * 1e6 > before.reset_us + {self.slack} AS is_next_window
                FROM in_order
            ), habits AS (
                SELECT source, advertised_limit,
                    bool_or(is_short AND served_after_s < reset_s - {slack_s}) AS serves_early,
                    bool_or(is_told AND follows_refusal AND is_next_window) AS locks_out,
                    max(told_s) FILTER (is_spent) - min(told_s) FILTER (is_spent) <= 1
                        AS is_constant,
                    greatest(max(reset_s), {window_s}) AS window_s
                FROM signs
                GROUP BY ALL
            )
            SELECT id, CASE
                WHEN follows_refusal AND NOT {is_shared}
                    AND time_us >= may_retry_us + if(resolution_us < {SECOND}, 0, resolution_us)
                    AND coalesce(next_served_us > end_us + resolution_us, true)
                    AND before.quota IS NOT DISTINCT FROM s.advertised_limit
                    AND told_s <= before.told_s + 1 AND is_next_window IS NOT true
                    -- A delay that is only rounded down is followed by one of zero.
                    AND (least(before.told_s, told_s) >= 1 OR reset_s > {slack_s})
                    THEN '{_REFUSED_AGAIN}'
                WHEN is_short AND NOT {frees_gradually} AND serves_early IS NOT true
                    AND ({bool(limits)} OR told_s > reset_s / s.advertised_limit + {slack_s})
                    THEN '{_TOO_SHORT}'
                WHEN is_long AND NOT {has_penalty} AND locks_out IS NOT true AND (
                    served_after_s < told_s - {jitter_s}
                    OR is_constant AND told_s BETWEEN window_s - {slack_s} AND window_s * 1.5)
                    THEN '{_TOO_LONG}'
                END AS fault
            FROM signs s JOIN habits h
                ON h.source = s.source
                AND h.advertised_limit IS NOT DISTINCT FROM s.advertised_limit
            WHERE is_told AND fault IS NOT NULL
        """


def _abridged_sql(view: View, is_told: Sql, is_read: Sql) -> str:
    """The requests that were told to wait, and a row for a party's others between two of those."""
    limits = view.policy.quota_limits
    party = "client_ip" if limits and all(e.key == ("ip",) for e in limits) else "client"
    return f"""
        WITH own AS NOT MATERIALIZED (
            SELECT segment, id, source, time_us, end_us, resolution_us, advertised_limit,
                {party} AS party,
                {is_told} AS is_told,
                NOT {view.told_to_wait} AS is_served,
                if({is_told}, retry_after_s, NULL) AS told_s,
                advertised_reset_s AS reset_s,
                -- With quota left, the reset belongs to a limit that did not refuse.
                coalesce(advertised_remaining, 0) = 0 AS is_spent
            FROM {view} WHERE {is_read}
        ), told AS MATERIALIZED (
            FROM own WHERE is_told
        ), runs AS (
            SELECT *, sum(is_told::INT) OVER (
                PARTITION BY source, party ORDER BY time_us, id ROWS UNBOUNDED PRECEDING) AS run
            FROM own SEMI JOIN told USING (party)
            UNION ALL
            -- What is saved must also do for a party that is told to wait only in another segment.
            SELECT *, 0 FROM own ANTI JOIN told USING (party)
            WHERE party IS NOT NULL AND {bool(view.snapshot.saved)}
        )
        FROM told
        UNION ALL BY NAME
        SELECT segment, source, party, is_told, is_served, advertised_limit,
            min(time_us) AS time_us, arg_min(id, time_us) AS id, max(end_us) AS end_us,
            max(reset_s) AS reset_s
        FROM runs WHERE NOT is_told
        GROUP BY segment, source, party, is_told, is_served, advertised_limit, run
    """
