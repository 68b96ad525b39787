"""What every algorithm provides.

An algorithm is a module with:

- `WORDS`: how many integers of state it keeps for a key. They start as zero.
- `settings(limit)`: the limit as `Settings`.
- `decide(state, at, size, settings, now_us, duration_us, charge)`: a `Verdict`. The key's state
  is `state[at : at + size]`. It uses only integers and indexing, so that it runs both as plain
  Python and compiled by numba.
- `bounds(limit, doubt)`: the `Bounds` that the audit's limit rules judge a log by.
"""

from collections.abc import MutableSequence
from dataclasses import dataclass
from typing import NamedTuple

from gateaudit.policies.limits import Limit

State = MutableSequence[int]
Verdict = tuple[bool, int, int, int]
"""Admitted; requests remaining; microseconds until reset; and microseconds to wait, which is the
delay of an admitted request, or the time until a retry of a refused one would be admitted."""

(
    FIXED_WINDOW,
    SLIDING_LOG,
    SLIDING_COUNTER,
    TOKEN_BUCKET,
    NGINX,
    TRAEFIK,
    HAPROXY,
    CONCURRENCY,
    UNPHASED_WINDOW,
) = range(9)
NEVER, IF_ADMITTED, ALWAYS = range(3)
CLOCK, FIRST_REQUEST, CALENDAR_WEEK, CALENDAR_MONTH = range(4)
FOREVER_US = 1 << 60


class Settings(NamedTuple):
    algorithm: int
    quota: int
    period_us: int = 1
    anchor: int = CLOCK
    capacity: int = 0
    """Of a bucket, in that algorithm's own units."""
    free: int = 0
    """How much of the capacity is served without delay."""
    expire_us: int = FOREVER_US
    counts_refused: int = 0
    cost: int = 1
    limit: int = 0
    """The position of the limit in its policy."""
    nodes: int = 1
    penalty_us: int = 0
    penalty_permille: int = 1000
    penalty_max_us: int = 0
    # The rest is zero in a replay. Bounds use it to allow for what a log leaves open.
    slack_us: int = 0
    shift_us: int = 0
    blind_us: int = 0
    lag_us: int = 0
    log_start_us: int = 0
    quiet_us: int = 0


@dataclass(frozen=True)
class Doubt:
    """What a log leaves open about the moment of each decision."""

    late_us: int
    """It was made up to this long after the arrival time. Refusals are sorted this much later."""
    log_start_us: int


@dataclass(frozen=True)
class Bounds:
    ceilings: list[Settings]
    """A faithful gateway never serves a request that one of these would refuse."""
    floor: Settings
    """A faithful gateway never refuses a request that this would admit."""
    memory_us: int
    """How long requests from before the log's start can still explain a refusal."""


def charges(charge: int, admitted: bool) -> bool:
    return charge == ALWAYS or (charge == IF_ADMITTED and admitted)


def base_settings(algorithm: int, limit: Limit) -> Settings:
    return Settings(
        algorithm, limit.quota or 0, limit.period_us or 1, counts_refused=int(limit.count_rejected)
    )
