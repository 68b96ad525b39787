"""Learning from the log how each caller reacts to a refusal."""

import statistics
from dataclasses import dataclass, replace

from gateaudit.core.sql import Row, Sql, column, sql
from gateaudit.core.units import SECOND
from gateaudit.policies.model import Behaviour, Client
from gateaudit.policies.view import View
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.retries import SAME_URL, link_retries

_MOSTLY = 0.8
_ENDLESS = 1000
_SHARE_REQUESTS = 1_000_000


@dataclass(frozen=True)
class Habit:
    behaviour: Behaviour
    honours_delay: bool
    """It waits as long as the refusal says. Otherwise it waits `wait_us`."""
    wait_us: int
    jitter_us: int
    factor: float
    max_wait_us: int
    attempts: int

    @staticmethod
    def documented(client: Client, behaviour: Behaviour | None = None) -> "Habit":
        return Habit(
            behaviour or client.behaviour,
            True,
            client.wait,
            client.jitter,
            client.factor,
            client.max_wait,
            client.attempts,
        )


def learn_habits(view: View) -> dict[str, Habit]:
    """For each client that the log shows refused."""
    # Each client's requests are held at once, so a large log is taken some clients at a time.
    count = view.snapshot.requests // _SHARE_REQUESTS + 1
    share = sql("hash({})", column("client")) % count
    evidence = [row for each in range(count) for row in _evidence(view, share.eq(each))]
    documented = Habit.documented(view.policy.client)
    # A caller that was never refused twice in a row most likely backs off as the log's others do.
    multiples = [e["least_multiple"] for e in evidence if e["least_multiple"] and _is_patient(e)]
    if multiples and "factor" not in view.policy.client.model_fields_set:
        documented = replace(documented, factor=max(round(statistics.median(multiples)), 1))
    habits = {row["client"]: _habit(row, documented) for row in evidence}
    return {client: habit for client, habit in habits.items() if habit}


def _evidence(view: View, is_wanted: Sql) -> list[Row]:
    refused = view.refused
    links = link_retries(view, refused)
    end_us = view.snapshot.extent.last_us
    return view.database.rows(
        f"""
        WITH own AS (
            SELECT id, client, end_us, {told_delay_s(view.snapshot)} AS delay_s,
                {refused.is_true()} AS refused,
                (lead(time_us) OVER client_order - end_us) / 1e6 AS silence_s,
                lead(time_us) OVER same_url - end_us < 600e6 AS repeated
            FROM {view}
            WHERE client IN (SELECT client FROM {view} WHERE {refused & is_wanted})
            WINDOW client_order AS (PARTITION BY client ORDER BY time_us, id),
                same_url AS (PARTITION BY client, {SAME_URL}, request_body_hash
                    ORDER BY time_us, id)
        ), facts AS (
            SELECT own.*, after.wait_s, coalesce(before.attempts, 0) + 1 AS attempt,
                coalesce(before.first_delay_s, delay_s) AS first_delay_s,
                before.wait_s AS last_wait_s,
                -- A refusal near the end of the log may have been retried after it.
                refused AND (after.id IS NOT NULL
                    OR end_us + (2 * coalesce(delay_s, 30) + 10) * 1e6 < {end_us}) AS judged,
                median(silence_s) FILTER (NOT refused) OVER (PARTITION BY client) AS usual_s
            FROM own
            LEFT JOIN {links} after ON after.earlier_id = own.id
            LEFT JOIN {links} before ON before.id = own.id
        )
        SELECT client,
            avg((wait_s IS NOT NULL)::INT) FILTER (judged AND attempt = 1) AS retried,
            avg(coalesce(repeated, false)::INT) FILTER (NOT refused) AS repeats_anyway,
            avg((silence_s >= coalesce(delay_s - 1, 0) AND silence_s > 2 * usual_s)::INT)
                FILTER (refused AND silence_s >= 0 AND coalesce(delay_s, 1e9) > 1 + 2 * usual_s)
                AS silent,
            avg((wait_s >= delay_s - 1)::INT) FILTER (attempt = 1 AND delay_s > 2) AS patient,
            quantile_cont(wait_s - delay_s, [0.05, 0.95]) FILTER (attempt = 1) AS beyond_s,
            quantile_cont(silence_s - delay_s, [0.05, 0.95])
                FILTER (refused AND silence_s >= 0) AS pause_beyond_s,
            quantile_cont(wait_s, [0.05, 0.95]) FILTER (attempt = 1) AS waits_s,
            quantile_cont(silence_s, [0.05, 0.95]) FILTER (refused AND silence_s >= 0) AS pauses_s,
            median(wait_s / nullif(last_wait_s, 0)) FILTER (attempt = 2) AS growth,
            min(wait_s / delay_s) FILTER (attempt = 2 AND delay_s > 5) AS least_multiple,
            max(attempt) FILTER (refused) AS longest,
            mode(attempt) FILTER (judged AND wait_s IS NULL) AS gave_up_at,
            max(attempt) FILTER (wait_s IS NOT NULL) AS last_retried
        FROM facts GROUP BY client
        """
    )


def _is_patient(row: Row) -> bool:
    return bool((row["patient"] or 0) >= _MOSTLY)


def _habit(row: Row, documented: Habit) -> Habit | None:
    if (row["silent"] or 0) >= _MOSTLY:
        paused = replace(documented, behaviour="pauses", factor=1, attempts=_ENDLESS)
        paused = replace(paused, attempts=1) if row["retried"] == 0 else paused
        return _with_waits(paused, row["pause_beyond_s"], row["pauses_s"])
    if row["retried"] is None:
        return None
    patient = _is_patient(row)
    # A client that polls one URL repeats it whatever the answer was.
    by_chance = (row["repeats_anyway"] or 0) > row["retried"] - 0.3
    if row["retried"] < 0.5 or (by_chance and not patient):
        return replace(documented, behaviour="ignores")
    habit = replace(documented, behaviour="retries", attempts=_attempts(row, documented))
    if patient:
        multiple = row["least_multiple"]
        habit = replace(habit, factor=max(round(multiple), 1)) if multiple else habit
        return _with_waits(habit, row["beyond_s"], row["waits_s"])
    growth = row["growth"] or 1
    return _with_waits(replace(habit, factor=growth if growth > 1.3 else 1), None, row["waits_s"])


def _attempts(row: Row, documented: Habit) -> int:
    if row["gave_up_at"] and row["gave_up_at"] > (row["last_retried"] or 0):
        return int(row["gave_up_at"])
    # It was never seen to give up. A client that tried ten times probably has no limit at all.
    return _ENDLESS if row["longest"] >= 10 else max(row["longest"] + 1, documented.attempts)


def _with_waits(habit: Habit, beyond_s: list[float] | None, waits_s: list[float]) -> Habit:
    """The 5th and 95th percentile stand for the ends of an even spread."""
    low, high = beyond_s or waits_s
    spread = (high - low) / 0.9
    least = max(low - 0.05 * spread, 0)
    if beyond_s:
        return replace(habit, jitter_us=round((2 * least + spread) * SECOND))
    return replace(
        habit,
        honours_delay=False,
        wait_us=max(round(least * SECOND), 1000),
        jitter_us=round(spread * SECOND),
    )
