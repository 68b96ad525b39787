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
"""Of a logged refusal, or in row 0 of any other request. A sequel is a retry's position, or:"""
NOT_REFUSED, GAVE_UP, LOG_ENDED = -1, -2, -3
# After this long without a request, a client that pauses has caught up with its own schedule.
IDLE_US = 60 * SECOND

COUNTS = 6
UPCOMING, DRAWS, SENT, SERVED, FAILED, WAITED = range(COUNTS)
"""How far the loop has come. The last is the number of `waits` that it has filled in."""

Requests = tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints]
"""Of each logged one: time, subject, duration, row of the evidence, and whether it is a retry.

The others each begin an operation. These have their client's next one, or 0, and the gap before
them. A gap below zero is -1 less the time since the last one began.
"""
Subjects = tuple[Ints, Ints]
"""The client of each, and whether it is reported."""
Progress = tuple[MutableSequence[int], MutableSequence[int], MutableSequence[int]]
"""The counts; and for each client, whether it has started, and its refusals."""
Attempt = tuple[int, int, int, int, int]
"""When it is due, its logged request or -1, its operation, its number, and when the first was."""


def react(
    limits: Limits,
    requests: Requests,
    of_subjects: Subjects,
    evidence: Ints,
    habits: Ints,
    chances: Sequence[float],
    as_logged: bool,
    since: int,
    end: int,
    progress: Progress,
    heap: Ints,
    waits: MutableSequence[int],
) -> list[Attempt]:
    """Takes a step for each place in `waits`, and returns the attempts that are then pending.

    Those are the next call's `heap`, flattened, until there are none. The first call's has one, due
    after `end`. `waits` gets the added wait of each operation that had one. Those from before
    `since` only fill the limiter.
    """
    times, subjects, durations, rows, is_retry, successors, gaps = requests
    clients, reported = of_subjects
    counts, started, refusals = progress
    # Attempts at the same moment keep the order that they have in the log.
    pending = [
        (heap[n], heap[n + 1], heap[n + 2], heap[n + 3], heap[n + 4])
        for n in range(0, len(heap), 5)
    ]
    counts[WAITED] = 0
    for _ in range(len(waits)):
        operation = counts[UPCOMING]
        logged = operation if as_logged else -1
        if operation < len(times) and (times[operation], logged) <= pending[0][:2]:
            now, began, attempt = times[operation], times[operation], 1
            counts[UPCOMING] += 1
            if is_retry[operation]:
                continue
            if now < since:
                decide(limits, subjects[operation], now, durations[operation], UNDECIDED)
                continue
            client = clients[subjects[operation]]
            if habits[client * HABIT_WORDS + BEHAVIOUR] == PAUSES:
                if started[client]:
                    continue
                started[client] = 1
        else:
            now, logged, operation, attempt, began = heapq.heappop(pending)
            if now > end:
                return pending[:0]
        subject = subjects[operation]
        habit, counted = clients[subject] * HABIT_WORDS, reported[subject]
        behaviour = habits[habit + BEHAVIOUR]
        following = successors[operation] if behaviour == PAUSES else 0
        logged_next = following if as_logged else -1
        if following and gaps[following] < 0 and attempt == 1:
            start = now - gaps[following] - 1
            heapq.heappush(pending, (start, logged_next, following, 1, start))
        decision = decide(limits, subject, now, durations[operation], UNDECIDED)
        counts[SENT] += counted
        resume = now
        if decision[0] == ADMITTED:
            counts[SERVED] += counted
            if counted and now - began + decision[4] > 0:
                waits[counts[WAITED]] = now - began + decision[4]
                counts[WAITED] += 1
        else:
            refusals[clients[subject]] += counted
            # Retry-After is in whole seconds, rounded up.
            told = max(-(-decision[4] // SECOND), 1) * SECOND
            counts[DRAWS] = (counts[DRAWS] + 1) % len(chances)
            wait = backoff(habits, habit, attempt, told) + int(
                habits[habit + JITTER_US] * chances[counts[DRAWS]]
            )
            goes_on = behaviour != IGNORES and attempt < habits[habit + ATTEMPTS]
            row = rows[logged] * EVIDENCE_WORDS if logged >= 0 else 0
            sequel = evidence[row + SEQUEL]
            if sequel != NOT_REFUSED:
                waited, was_told = evidence[row + WAITED_US], evidence[row + TOLD_US]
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
            counts[FAILED] += counted
        if following and gaps[following] >= 0:
            start = resume + gaps[following]
            if gaps[following] >= IDLE_US:
                start = max(resume, times[following])
            heapq.heappush(pending, (start, logged_next, following, 1, start))
    return pending


def backoff(habits: Ints, habit: int, attempt: int, told: int) -> int:
    """How long the client waits after this attempt, before any jitter."""
    base = told if habits[habit + HONOURS_DELAY] else habits[habit + WAIT_US]
    longer = base * (habits[habit + FACTOR_PERMILLE] / 1000) ** min(attempt - 1, 30)
    return int(max(min(longer, habits[habit + MAX_WAIT_US]), base))
