"""The loop in which clients react to the limiter. Like the engine's, it may run through numba."""

import heapq
from collections.abc import MutableSequence, Sequence

from gateaudit.core.units import SECOND
from gateaudit.replay.engine import ADMITTED, UNDECIDED, Ints, Limits, decide

IGNORES, PAUSES, RETRIES = range(3)
HABIT_WORDS = 7
BEHAVIOUR, HONOURS_DELAY, WAIT_US, JITTER_US, FACTOR_PERMILLE, MAX_WAIT_US, ATTEMPTS = range(
    HABIT_WORDS
)
UNFINISHED, FAILED = -1, -2
# After this long without a request, a client that pauses has caught up with its own schedule.
IDLE_US = 60 * SECOND


def react(
    limits: Limits,
    times: Ints,
    subjects: Ints,
    durations: Ints,
    clients: Ints,
    successors: Ints,
    gaps: Ints,
    habits: Ints,
    chances: Sequence[float],
    end: int,
    waits: MutableSequence[int],
    refusals: MutableSequence[int],
    sent: MutableSequence[int],
) -> None:
    """Runs operations, sorted by time, until `end`.

    `waits` gets each one's added wait, or FAILED; it starts as UNFINISHED. `refusals` and `sent`
    count by client. A client that pauses starts each operation `gaps` after the one before it.
    """
    pending = [(end + 1, 0, 0, 0)]
    upcoming, draws = 0, 0
    started = [False] * len(sent)
    while True:
        if upcoming < len(times) and times[upcoming] <= pending[0][0]:
            now, operation, attempt, began = times[upcoming], upcoming, 1, times[upcoming]
            upcoming += 1
            if habits[clients[operation] * HABIT_WORDS + BEHAVIOUR] == PAUSES:
                if started[clients[operation]]:
                    continue
                started[clients[operation]] = True
        else:
            now, operation, attempt, began = heapq.heappop(pending)
            if now > end:
                return
        client = clients[operation]
        habit = client * HABIT_WORDS
        behaviour = habits[habit + BEHAVIOUR]
        refuser, _, _, delay = decide(
            limits, subjects[operation], now, durations[operation], UNDECIDED
        )
        sent[client] += 1
        resume = now
        if refuser == ADMITTED:
            waits[operation] = now - began + delay
        else:
            refusals[client] += 1
            # Retry-After is in whole seconds, rounded up.
            told = max(-(-delay // SECOND), 1) * SECOND
            base = told if habits[habit + HONOURS_DELAY] else habits[habit + WAIT_US]
            longer = base * (habits[habit + FACTOR_PERMILLE] / 1000) ** min(attempt - 1, 30)
            draws = (draws + 1) % len(chances)
            jitter = habits[habit + JITTER_US] * chances[draws]
            resume = now + int(max(min(longer, habits[habit + MAX_WAIT_US]), base) + jitter)
            if behaviour != IGNORES and attempt < habits[habit + ATTEMPTS]:
                heapq.heappush(pending, (resume, operation, attempt + 1, began))
                continue
            waits[operation] = FAILED
        following = successors[operation]
        if behaviour == PAUSES and following >= 0:
            start = resume + gaps[following]
            if gaps[following] >= IDLE_US:
                start = max(resume, times[following])
            heapq.heappush(pending, (start, following, 1, start))
