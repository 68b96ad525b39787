"""Telling a change from chance. Each test allows for how many things are being compared."""

import math
from collections.abc import Sequence
from statistics import NormalDist

FALSE_ALARMS = 0.002
"""The chance that one kind of change is reported anywhere between two halves of steady traffic."""
_LEAST_EVENTS, _MANY_SLICES = 5, 10
_CAUTION = 1.5
"""A variance that is taken from so few slices is often too low."""

Counts = Sequence[tuple[int, int]]
"""For each slice of time, in order: the requests of some kind, and all of them."""


def is_one_sided(events: int, own: int, other: int, comparisons: int) -> bool:
    """Whether chance would hardly put them all among `own` requests, and none among `other`."""
    events = min(events, own)
    chance = _log_ways(own, events) - _log_ways(own + other, events)
    return chance < math.log(FALSE_ALARMS / max(comparisons, 1))


def _log_ways(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(total - chosen + 1)


def has_risen(before: Counts, after: Counts, comparisons: int) -> bool:
    """A likelihood-ratio test of two shares, in which a burst counts for little more than one."""
    if min(len(before), len(after)) >= _MANY_SLICES:
        # One incident on either side would drown a rise that holds all the time.
        before, after = _without_worst(before), _without_worst(after)
    (few, old), (many, new) = _totals(before), _totals(after)
    if many < _LEAST_EVENTS or not old or many * old <= few * new:
        return False
    gain = _fit(few, old) + _fit(many, new) - _fit(few + many, old + new)
    # A burst before the change only raises the share that must be beaten.
    independent = many * (new - many) / new**3
    # Bursts may be shorter or longer than a slice.
    variance = max(_variance(after), _variance(_paired(after)))
    clumping = _CAUTION * variance / independent if independent else 1
    least = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(comparisons, 1))
    return 2 * gain / max(clumping, 1) >= least**2


def _totals(counts: Counts) -> tuple[int, int]:
    return sum(events for events, _ in counts), sum(total for _, total in counts)


def _without_worst(counts: Counts) -> Counts:
    events, total = _totals(counts)
    excess = [own - events / total * requests for own, requests in counts]
    worst = excess.index(max(excess))
    return [*counts[:worst], *counts[worst + 1 :]]


def _paired(counts: Counts) -> Counts:
    return [_totals(counts[first : first + 2]) for first in range(0, len(counts), 2)]


def _fit(events: int, total: int) -> float:
    return sum(each * math.log(each / total) for each in (events, total - events) if each)


def _variance(counts: Counts) -> float:
    """Of the share, from how much it differs between the slices."""
    events, total = _totals(counts)
    squares = sum((own - events / total * requests) ** 2 for own, requests in counts)
    return squares / total**2 * len(counts) / max(len(counts) - 1, 1)
