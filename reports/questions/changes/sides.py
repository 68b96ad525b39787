"""The traffic before a release and after it."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.core.sql import Row, Sql, call, column
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.reports.questions.traffic import may_be_refused, outcomes
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.stretches import usual_spans

SLICES = 20
LEAST_REQUESTS = 10
"""Of one route on one side. Fewer can show next to nothing."""


class Side:
    def __init__(self, snapshot: Snapshot, view: View, *, by_status: bool) -> None:
        """With `by_status`, what the log says about who refused a request is left aside."""
        self.snapshot, self.view, policy = snapshot, view, view.policy
        _, first, last = snapshot.extent
        times = [
            min(max(time, first), last)
            for span in usual_spans(view.snapshot).values()
            if span[0] <= last and span[1] >= first
            for time in span
        ] or [first, last]
        width = (max(times) - min(times)) // SLICES + 1
        position = (column("time_us") - min(times)) // width
        self.slice: Sql = call("least", call("greatest", position, 0), SLICES - 1)
        """Which twentieth of the time a request is in."""
        kinds = outcomes(view, view["status"].is_in(policy.refusal_statuses) if by_status else None)
        self.is_timed = kinds["served"] & (view["status"] >= 200) & (view["duration_ms"] >= 0)
        kinds["missing"] = view["status"].is_in([404, 405, 410, 501]) & ~kinds["refused"]
        kinds["answered"] = view["status"].is_not_null()
        self.cells = view.database.table_of(
            "route_slices",
            f"""
            SELECT {ROUTE} AS route, {self.slice} AS slice, count(*) AS requests,
                {", ".join(f"count(*) FILTER ({each}) AS {name}" for name, each in kinds.items())}
            FROM {view} GROUP BY 1, 2
            """,
        )
        self._sums = ", ".join(f"sum({each})::BIGINT AS {each}" for each in ("requests", *kinds))
        self.whole = view.database.rows(
            f"SELECT {self._sums} FROM {self.cells} GROUP BY slice ORDER BY slice"
        )
        """The counts of all routes together, for each slice."""
        hosts = view.database.arrow(f"SELECT DISTINCT {view['host']} FROM {view}")
        self.hosts = set(hosts[0].to_pylist())

    def busy_routes(self) -> list[str]:
        query = f"""
            SELECT route FROM {self.cells} WHERE route <> ''
            GROUP BY route HAVING sum(requests) >= {LEAST_REQUESTS // 2}
        """
        return list(self.view.database.arrow(query)[0].to_pylist())

    def slices_of(self, routes: list[str]) -> Mapping[str, list[Row]]:
        """A route that it lacks has none."""
        found = defaultdict(list)
        for row in self.view.database.rows(
            f"FROM {self.cells} SEMI JOIN wanted USING (route) ORDER BY slice",
            wanted=pa.table({"route": pa.array(routes, pa.string())}),
        ):
            found[row["route"]].append(row)
        return found

    def route_count(self) -> int:
        return int(
            self.view.database.row(f"SELECT count(DISTINCT route) AS n FROM {self.cells}")["n"]
        )


def sides_of(
    old: Snapshot, new: Snapshot, policy: Policy, whole: Snapshot | None = None
) -> tuple[Side, Side]:
    """`whole` is what both are parts of."""
    views = {each: _view_of(each, policy, whole) for each in (old, new)}
    # A log that begins to name its limiter does not refuse more than it did.
    silent = [views[each] for each in (old, new) if "refused_by" not in each.columns]
    by_status = len(silent) == 1 and silent[0].database.has_rows(
        silent[0], may_be_refused(silent[0])
    )
    return Side(old, views[old], by_status=by_status), Side(new, views[new], by_status=by_status)


def _view_of(part: Snapshot, policy: Policy, whole: Snapshot | None) -> View:
    """The whole has its requests loaded and its routes named. A large part has saved results."""
    if whole is None or whole.saved:
        return View(part, policy)
    since_us, until_us = part.time_range.span
    return View(whole, policy, column("time_us").between(since_us, until_us - 1))


def total(slices: list[Row], name: str = "requests") -> int:
    return sum(each[name] for each in slices)
