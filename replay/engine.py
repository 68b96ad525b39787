"""The loops that decide requests: stacked limits, penalties and nodes around the algorithms.

Everything here runs as plain Python on small inputs and is compiled by numba for large ones.
"""

from collections.abc import MutableSequence, Sequence

from gateaudit.replay.algorithms import fixed_window
from gateaudit.replay.algorithms.interface import (
    ALWAYS,
    IF_ADMITTED,
    IN_ORDER,
    NEVER,
    TOGETHER,
    Parameters,
    State,
    Verdict,
)
from gateaudit.replay.algorithms.registry import BY_CODE

_DECIDERS = {code: each.decide for code, each in BY_CODE.items()}

# A key's state starts with these words, followed by the algorithm's own for each node.
HEADER_WORDS = 4
NODE_WORDS, _TURN, _LOCKED_UNTIL, _LOCK_US = range(HEADER_WORDS)

# A replay decides each request. To judge a log, state follows the logged outcome instead.
UNDECIDED, SERVED, REFUSED = range(3)
ADMITTED = -1
UNLIMITED = 1 << 40

Ints = Sequence[int]
Limits = tuple[State, Sequence[Parameters], Ints, Ints, Ints]
"""State; parameters; where each subject's entries start; and each entry's parameters and state."""
Decision = tuple[int, int, int, int, int]
"""The limit that refuses, or ADMITTED; that with the least left; then the rest of a Verdict."""


def dispatch(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    """numba cannot look a function up, so `compiler.py` gives it another body for this one."""
    return _DECIDERS[parameters.algorithm](state, at, size, parameters, now, duration, charge)


def apply_limit(
    state: State,
    key: int,
    parameters: Parameters,
    now: int,
    duration: int,
    outcome: int,
    charge: int,
) -> Verdict:
    """One limit's verdict, on the node whose turn it is."""
    now += parameters.shift_us
    offset = zone_offset(state, parameters, now)
    if (
        parameters.blind_us
        and outcome != SERVED
        and fixed_window.window_end(parameters, now + offset - parameters.blind_us) <= now + offset
    ):
        # The log cannot tell which window this request fell into, so the logged outcome stands.
        return outcome == UNDECIDED, UNLIMITED, 0, 0
    if outcome == REFUSED:
        now -= parameters.lag_us
    if now < state[key + _LOCKED_UNTIL] and outcome != SERVED:
        return False, 0, state[key + _LOCKED_UNTIL] - now, state[key + _LOCKED_UNTIL] - now
    size = state[key + NODE_WORDS]
    at = key + HEADER_WORDS + state[key + _TURN] * size
    tick = parameters.tick_us
    unseen = now % tick if tick else 0
    admitted, left, reset, wait = dispatch(
        state, at, size, parameters, now + offset - unseen, duration, charge
    )
    if tick and not admitted:
        wait = -(-wait // tick) * tick - unseen
    return admitted, left, max(reset - unseen, 0), wait


def zone_offset(state: State, parameters: Parameters, now: int) -> int:
    offset, at = parameters.offset_us, parameters.zone_at
    while at and state[at] <= now:
        offset, at = state[at + 1], at + 2
    return offset


def decide(limits: Limits, subject: int, now: int, duration: int, outcome: int) -> Decision:
    state, table, starts, rows, keys = limits
    first, last = starts[subject], starts[subject + 1]
    refuser, tightest, remaining, reset, wait = ADMITTED, ADMITTED, UNLIMITED, 0, 0
    # First every limit is asked, and then charged. A lone one checks and charges in one step.
    alone = last - first == 1 and outcome == UNDECIDED
    stopped_at, is_vetoed, delayed = last, False, 0
    if not alone:
        for entry in range(first, last):
            parameters = table[rows[entry]]
            if entry > stopped_at and parameters.stacking == IN_ORDER:
                continue
            verdict = apply_limit(state, keys[entry], parameters, now, duration, outcome, NEVER)
            if verdict[0]:
                delayed = max(delayed, 0 if parameters.dry_run else verdict[3])
                continue
            is_vetoed = is_vetoed or parameters.stacking != IN_ORDER
            # A dry run's refusal stands only if no later limit really refuses.
            if stopped_at == last and not parameters.dry_run:
                refuser, stopped_at = parameters.limit, entry
            elif refuser == ADMITTED:
                refuser = parameters.limit
    served = refuser == ADMITTED if outcome == UNDECIDED else outcome == SERVED
    if outcome == UNDECIDED:
        # A request takes a place among those in progress only once its delay is over.
        duration = max(duration - delayed, 0)
    for entry in range(first, last):
        parameters, key = table[rows[entry]], keys[entry]
        if not served and entry > stopped_at and parameters.stacking == IN_ORDER:
            continue
        charge = IF_ADMITTED
        if not alone and (served or parameters.stacking == TOGETHER):
            # What a later `in_order` limit refuses has already got past these.
            got_past = not is_vetoed and entry < stopped_at < last
            charge = ALWAYS if served or got_past else NEVER
        if parameters.counts_refused:
            charge = ALWAYS
        admitted, left, until_reset, own_wait = apply_limit(
            state, key, parameters, now, duration, outcome, charge
        )
        if alone and not admitted:
            refuser = parameters.limit
        if parameters.penalty_us and (not admitted if outcome == UNDECIDED else not served):
            own_wait = max(own_wait, lock_out(state, key, parameters, now))
        if parameters.nodes > 1:
            state[key + _TURN] = (state[key + _TURN] + 1) % parameters.nodes
        if admitted == (refuser == ADMITTED):
            wait = max(wait, own_wait)
        if left < remaining:
            tightest, remaining, reset = parameters.limit, left, until_reset
    return refuser, tightest, remaining, reset, wait


def lock_out(state: State, key: int, parameters: Parameters, now: int) -> int:
    length = parameters.penalty_us
    if parameters.penalty_is_fixed:
        if now < state[key + _LOCKED_UNTIL]:
            return state[key + _LOCKED_UNTIL] - now
        # Such a lock takes the counter's place, so the key starts afresh after it.
        for word in range(state[key + NODE_WORDS] * parameters.nodes):
            state[key + HEADER_WORDS + word] = 0
    if now < state[key + _LOCKED_UNTIL]:
        longer = state[key + _LOCK_US] // 1000 * parameters.penalty_permille
        length = max(min(longer, parameters.penalty_max_us), length)
    state[key + _LOCKED_UNTIL], state[key + _LOCK_US] = now + length, length
    return length


def decide_all(
    limits: Limits,
    times: Ints,
    subjects: Ints,
    durations: Ints,
    outcomes: Ints,
    refusers: MutableSequence[int],
    tightest: MutableSequence[int],
    remaining: MutableSequence[int],
    resets: MutableSequence[int],
    waits: MutableSequence[int],
) -> None:
    for i in range(len(times)):
        decision = decide(limits, subjects[i], times[i], durations[i], outcomes[i])
        refusers[i], tightest[i], remaining[i], resets[i], waits[i] = decision


def count_refusals(
    limits: Limits, times: Ints, subjects: Ints, durations: Ints, refusals: MutableSequence[int]
) -> None:
    """Adds to each subject's count. With nothing else to work out, it is several times quicker."""
    for i in range(len(times)):
        refuser = decide(limits, subjects[i], times[i], durations[i], UNDECIDED)[0]
        refusals[subjects[i]] += refuser != ADMITTED
