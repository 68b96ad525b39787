"""What every algorithm provides: a `decide` function, and an `Algorithm` that describes it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from gateaudit.core.units import Rate
from gateaudit.policies.limits import AlgorithmTerms, Limit

State = MutableSequence[int]
Verdict = tuple[bool, int, int, int]
"""Admitted; requests remaining; microseconds until reset; and microseconds to wait, which is the
delay of an admitted request, or the time until a retry of a refused one would be admitted."""

Decide = Callable[[State, int, int, "Parameters", int, int, int], Verdict]
"""Takes state, at, size, parameters, now, duration and charge. Times are in microseconds.

The key's state is `state[at : at + size]`, and starts as zeros. The function may use only integers
and indexing, so that it runs both as plain Python and compiled by numba.
"""

NEVER, IF_ADMITTED, ALWAYS = range(3)
"""When a decision charges the request to the key."""
CLOCK, FIRST_REQUEST, CALENDAR_WEEK, CALENDAR_MONTH = range(4)
TOGETHER, IN_ORDER, ALONE = range(3)
"""How a limit stacks with the others that apply to a request."""
FOREVER_US = 1 << 60
METER_QUOTA = 1 << 39
# Most algorithms multiply requests by microseconds, which must fit 64 bits with room to spare.
_MAX_PRODUCT = 1 << 61


class Parameters(NamedTuple):
    """A limit as the integers that the loops work with."""

    algorithm: int
    """The `code` of its algorithm."""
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
    stacking: int = TOGETHER
    dry_run: int = 0
    tick_us: int = 0
    """Its clock is cut to a multiple of this."""
    offset_us: int = 0
    """Of its time zone from UTC."""
    zone_at: int = 0
    """For a zone whose offset changes: where in the state each change's moment and offset are."""
    penalty_us: int = 0
    penalty_permille: int = 1000
    penalty_max_us: int = 0
    penalty_is_fixed: int = 0
    # The rest is zero in a replay. Bounds use it to allow for what a log leaves open.
    slack_us: int = 0
    """How much longer or shorter a request may have lasted, or a key have been idle."""
    shift_us: int = 0
    """Added to every time."""
    blind_us: int = 0
    """For this long after a window opens, a request may belong to the window before."""
    lag_us: int = 0
    """Taken off the time of a refusal, which was sorted later than it arrived."""
    log_start_us: int = 0
    spent_at_start: int = 0
    """How much of a bucket may have been used before the log began."""
    quiet_us: int = 0
    """A key that was idle for this long is sure to open a new window."""


@dataclass(frozen=True)
class Doubt:
    """How unsure a log leaves the moment at which the gateway made each decision."""

    late_us: int
    """It was made up to this long after the arrival time. Refusals are sorted this much later."""
    log_start_us: int


@dataclass(frozen=True)
class Bounds:
    ceilings: list[Parameters]
    """A faithful gateway never serves a request that one of these would refuse."""
    floor: Parameters
    """A faithful gateway never refuses a request that this would admit."""
    memory_us: int
    """How long requests from before the log's start can still explain a refusal."""
    witnesses: list[Parameters] | None = None
    """For a floor that gives refusals the benefit of a doubt. One counts as judged only if one of
    these, which know nothing but the log's own requests, refuses it too."""
    benefit_us: int = FOREVER_US
    """For how long after the log's start the witnesses are asked."""


def charges(charge: int, admitted: bool) -> bool:
    return charge == ALWAYS or (charge == IF_ADMITTED and admitted)


class Arithmetic(ABC):
    """A way to count that the engine can run."""

    name: ClassVar[str]
    words: ClassVar[int]
    """How many integers of state it keeps for a key."""
    keeps_leases: ClassVar[bool] = False
    """It also keeps one integer for each unit of the quota that is in use."""

    @property
    @abstractmethod
    def decide(self) -> Decide: ...

    @property
    def code(self) -> int:
        """Made from the name, so that a new algorithm needs no place in a list of numbers."""
        return zlib.crc32(self.name.encode())


class Algorithm(AlgorithmTerms, Arithmetic):
    """All that sets one algorithm apart. No other code asks for an algorithm by its name."""

    family: ClassVar[Literal["window", "bucket", "parallel"]] = "window"
    variants: ClassVar[tuple[Mapping[str, Any], ...]] = ({},)
    """The settings with which `infer` searches it."""
    periods_remembered: ClassVar[int] = 1
    frees_all_at_once: ClassVar[bool] = False
    """A key that has used its quota gets none of it back before the reset."""
    guests_share_a_key: ClassVar[bool] = False
    """Otherwise a request without the limit's key skips the limit."""
    least_burst: ClassVar[int] = 1

    @abstractmethod
    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds: ...

    def parameters(self, limit: Limit) -> Parameters:
        counts_refused = int(limit.count_rejected)
        return Parameters(
            self.code, limit.quota or 0, limit.period_us or 1, counts_refused=counts_refused
        )

    def check(self, limit: Limit, rate: Rate) -> None:
        largest = max(rate.count or 0, limit.burst or 0, *(each.cost for each in limit.cost))
        if largest * rate.period_us > _MAX_PRODUCT:
            raise ValueError("this is too large for this algorithm; use fixed_window")

    def memory_us(self, limit: Limit) -> int | None:
        """How far back a request can still change a decision. None if it can for ever."""
        return None

    def meter(self, limit: Limit) -> Parameters:
        """Counts as the limit does but never refuses, so that what remains shows the demand."""
        return self.parameters(limit)._replace(quota=METER_QUOTA)

    def default_burst(self, limit: Limit) -> int:
        return self.least_burst

    def least_quota(self, period_us: int) -> int:
        return 1

    def longest_delay_us(self, limit: Limit) -> int:
        """How long the gateway can hold back a request that it admits."""
        return 0

    def restatements(self, fitted: Limit) -> Iterator[Limit]:
        """Limits of this algorithm that `infer` should try beside one that it has fitted."""
        yield from ()


def algorithm_of(limit: Limit) -> Algorithm:
    assert isinstance(limit.algorithm, Algorithm)
    return limit.algorithm
