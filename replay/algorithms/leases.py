"""A ring of expiry times, the earliest first. Each entry holds one unit of a quota."""

from collections.abc import Sequence

from gateaudit.replay.algorithms.interface import Parameters, State, Verdict, charges

WORDS = 2
_HEAD, _LENGTH = range(WORDS)


def lease(
    state: State, at: int, size: int, parameters: Parameters, now: int, until: int, charge: int
) -> Verdict:
    """The ring fills the key's state after `WORDS`. When it is full, the earliest entry goes."""
    ring, room = at + WORDS, size - WORDS
    head, length = state[at + _HEAD], state[at + _LENGTH]
    while length and state[ring + head] <= now:
        head, length = wrapped(head + 1, room), length - 1
    admitted = length + parameters.cost <= parameters.quota
    if charges(charge, admitted):
        for _ in range(min(parameters.cost, room)):
            if length == room:
                if state[ring + head] >= until:
                    break
                head, length = wrapped(head + 1, room), length - 1
            place = length
            while place and state[ring + wrapped(head + place - 1, room)] > until:
                earlier = state[ring + wrapped(head + place - 1, room)]
                state[ring + wrapped(head + place, room)] = earlier
                place -= 1
            state[ring + wrapped(head + place, room)] = until
            length += 1
    state[at + _HEAD], state[at + _LENGTH] = head, length
    reset = state[ring + head] - now if length else 0
    wait = 0
    if not admitted:
        must_expire = length + parameters.cost - parameters.quota
        wait = until - now
        if 0 < must_expire <= length:
            wait = state[ring + wrapped(head + must_expire - 1, room)] - now
    return admitted, max(parameters.quota - length, 0), reset, wait


def wrapped(position: int, room: int) -> int:
    return position - room if position >= room else position


def widened(words: Sequence[int], size: int) -> list[int]:
    """The same entries in a larger ring."""
    head, ring = words[_HEAD], words[WORDS:]
    return [0, words[_LENGTH], *ring[head:], *ring[:head], *[0] * (size - len(words))]
