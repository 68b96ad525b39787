"""The loop in which clients react to the limiter. Like the engine's, it may run through numba.

Each logged request is evidence of what its client does at that attempt: how long it waits, or that
it gives up. An operation follows its own evidence while there is any, and then its client's habit.
"""

import heapq
from collections.abc import MutableSequence, Sequence

from gateaudit.core.units import SECOND
from gateaudit.replay.engine import ADMITTED, UNDECIDED, Ints, Limits, decide

IGNORES, PAUSES, RETRIES = range(3)
HABIT_WORDS = 7
BEHAVIOUR, HONOURS_DELAY, WAIT_US, JITTER_US, FACTOR_PERMILLE, MAX_WAIT_US, ATTEMPTS = range(
    HABIT_WORDS
)
EVIDENCE_WORDS = 3
SEQUEL, WAITED_US, TOLD_US = range(EVIDENCE_WORDS)
"""Of a logged request. Its sequel is the position of its retry, or one of these:"""
NOT_REFUSED, GAVE_UP, LOG_ENDED = -1, -2, -3
UNFINISHED, FAILED = -1, -2
# After this long without a request, a client that pauses has caught up with its own schedule.
IDLE_US = 60 * SECOND

Operations = tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints]
"""Time, subject, duration, client, first logged request, and for a client that pauses its next
operation and the gap before each. A gap below zero is -1 less the time since the last one began."""


def react(
    limits: Limits,
    operations: Operations,
    evidence: Ints,
    habits: Ints,
    chances: Sequence[float],
    since: int,
    end: int,
    waits: MutableSequence[int],
    refusals: MutableSequence[int],
    sent: MutableSequence[int],
) -> None:
    """Runs operations, sorted by time, until `end`.

    `waits` gets each one's added wait, or FAILED; it starts as UNFINISHED. `refusals` and `sent`
    count by operation. Those from before `since` only fill the limiter.
    """
    times, subjects, durations, clients, firsts, successors, gaps = operations
    # Attempts at the same moment keep the order that they have in the log.
    pending = [(end + 1, 0, 0, 0, 0)]
    upcoming, draws = 0, 0
    started = [False] * (len(habits) // HABIT_WORDS)
    while True:
        if upcoming < len(times) and (times[upcoming], firsts[upcoming]) <= pending[0][:2]:
            now, operation, attempt = times[upcoming], upcoming, 1
            began, logged = now, firsts[operation]
            upcoming += 1
            if now < since:
                decide(limits, subjects[operation], now, durations[operation], UNDECIDED)
                continue
            if habits[clients[operation] * HABIT_WORDS + BEHAVIOUR] == PAUSES:
                if started[clients[operation]]:
                    continue
                started[clients[operation]] = True
        else:
            now, logged, operation, attempt, began = heapq.heappop(pending)
            if now > end:
                return
        habit = clients[operation] * HABIT_WORDS
        behaviour = habits[habit + BEHAVIOUR]
        following = successors[operation] if behaviour == PAUSES else -1
        if following >= 0 and gaps[following] < 0 and attempt == 1:
            start = now - gaps[following] - 1
            heapq.heappush(pending, (start, firsts[following], following, 1, start))
        decision = decide(limits, subjects[operation], now, durations[operation], UNDECIDED)
        sent[operation] += 1
        resume = now
        if decision[0] == ADMITTED:
            waits[operation] = now - began + decision[4]
        else:
            refusals[operation] += 1
            # Retry-After is in whole seconds, rounded up.
            told = max(-(-decision[4] // SECOND), 1) * SECOND
            draws = (draws + 1) % len(chances)
            wait = backoff(habits, habit, attempt, told) + int(
                habits[habit + JITTER_US] * chances[draws]
            )
            goes_on = behaviour != IGNORES and attempt < habits[habit + ATTEMPTS]
            sequel = evidence[logged * EVIDENCE_WORDS + SEQUEL] if logged >= 0 else NOT_REFUSED
            if sequel != NOT_REFUSED:
                waited = evidence[logged * EVIDENCE_WORDS + WAITED_US]
                was_told = evidence[logged * EVIDENCE_WORDS + TOLD_US]
                # Servers round the delay either way, so within a second it is the same one.
                if was_told >= 0 and abs(told - was_told) > SECOND:
                    waited += backoff(habits, habit, attempt, told)
                    waited = max(waited - backoff(habits, habit, attempt, was_told), 1)
                wait = max(wait, waited) if sequel == LOG_ENDED else waited
                goes_on = goes_on if sequel == LOG_ENDED else sequel >= 0
            resume = now + wait
            if goes_on:
                heapq.heappush(pending, (resume, max(sequel, -1), operation, attempt + 1, began))
                continue
            waits[operation] = FAILED
        if following >= 0 and gaps[following] >= 0:
            start = resume + gaps[following]
            if gaps[following] >= IDLE_US:
                start = max(resume, times[following])
            heapq.heappush(pending, (start, firsts[following], following, 1, start))


def backoff(habits: Ints, habit: int, attempt: int, told: int) -> int:
    """How long the client waits after this attempt, before any jitter."""
    base = told if habits[habit + HONOURS_DELAY] else habits[habit + WAIT_US]
    longer = base * (habits[habit + FACTOR_PERMILLE] / 1000) ** min(attempt - 1, 30)
    return int(max(min(longer, habits[habit + MAX_WAIT_US]), base))
