"""A limit's time zone as the integers that the engine works with."""

import bisect
import itertools
from functools import lru_cache

from gateaudit.core.times import utc_offset_us
from gateaudit.core.units import DAY, SECOND, WEEK


@lru_cache(64)
def zone_steps(zone: str, period_us: int, first_us: int, last_us: int) -> tuple[int, ...]:
    """Its offset at the start, then the moment and the new offset of each change."""

    def offset(second: int) -> int:
        # Summer time moves no window of an hour or less, and must not merge two of them.
        found = utc_offset_us(zone, second * SECOND)
        return found % period_us if period_us < DAY else found

    weeks = range(first_us // SECOND - 1, (last_us + 2 * WEEK) // SECOND, WEEK // SECOND)
    steps = [offset(weeks[0])]
    for start, end in itertools.pairwise(weeks):
        if (later := offset(end)) != steps[-1]:
            change = start + bisect.bisect(
                range(start, end), False, key=lambda s: offset(s) == later
            )
            steps += [change * SECOND, later]
    return tuple(steps)
