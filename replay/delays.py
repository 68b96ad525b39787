"""How long each response told its client to wait, even where the server got the unit wrong."""

from gateaudit.core.sql import FALSE, Sql, call, column, when
from gateaudit.store.rollups import rolled_up
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.source_facts import from_sources

_DELAY, _RESET = column("retry_after_s"), column("advertised_reset_s")
# A reset is in whole seconds, and was worked out a moment before the response left.
_FITS_THE_RESET = call("abs", _DELAY / 1000 - _RESET) <= 1.5


def told_delay_s(snapshot: Snapshot) -> Sql:
    delay = snapshot["retry_after_s"]
    return when(is_in_milliseconds(snapshot), delay / 1000, delay)


def is_in_milliseconds(snapshot: Snapshot) -> Sql:
    """A small number alone could be seconds, so its whole log must show the mistake."""
    if snapshot["retry_after_s"].is_absent:
        return FALSE
    sources = snapshot.memo.get("logs with delays in milliseconds", lambda: _sources(snapshot))
    fits = _FITS_THE_RESET & (_DELAY > _RESET + 1.5)
    return (from_sources(sources) & fits.or_else(_DELAY > 0)).is_true()


def _sources(snapshot: Snapshot) -> list[int]:
    """Those whose delays are a thousand times their reset, or fall by a thousand a second."""
    longest = rolled_up(snapshot, "max(retry_after_s) AS delay_s", "traffic")
    if not snapshot.database.has_rows(longest, column("delay_s") >= 1000):
        return []
    found = snapshot.database.rows(
        f"""
        WITH delays AS (
            SELECT source, {_FITS_THE_RESET} AS fits_the_reset,
                (time_us - lag(time_us) OVER own) / 1e6 AS later_s,
                lag(retry_after_s) OVER own - retry_after_s AS fell,
                resolution_us / 1e6 + 0.1 AS doubt_s
            FROM traffic
            WHERE retry_after_s >= 1000
            WINDOW own AS (PARTITION BY source, coalesce(caller, client_ip) ORDER BY time_us, id)
        )
        SELECT source FROM delays GROUP BY source
        HAVING avg(fits_the_reset::INT) >= 0.8 OR (
            count_if(fell >= 100 AND abs(fell / 1000 - later_s) <= doubt_s)
            >= 3 + count_if(later_s >= 1 AND abs(fell - later_s) <= 1 + doubt_s))
        """
    )
    return [each["source"] for each in found]
