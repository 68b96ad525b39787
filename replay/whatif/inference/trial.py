"""The loop of one trial. Like the engine's, it may run through numba."""

from gateaudit.replay.engine import ADMITTED, REFUSED, Ints, Limits, decide


def count_full(
    limits: Limits,
    times: Ints,
    subjects: Ints,
    durations: Ints,
    outcomes: Ints,
    is_open: Ints,
    enough: tuple[int, int],
) -> tuple[int, int]:
    """With state following the log: the open refusals, and the served requests, that are over it.

    It stops once both counts are `enough`. A search may make a hundred thousand trials.
    """
    explained = exceeded = 0
    for i in range(len(times)):
        if decide(limits, subjects[i], times[i], durations[i], outcomes[i])[0] != ADMITTED:
            explained += is_open[i]
            exceeded += outcomes[i] != REFUSED
            if explained >= enough[0] and exceeded >= enough[1]:
                break
    return explained, exceeded
