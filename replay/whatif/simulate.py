"""Replaying a log against a policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Flags
from gateaudit.core.errors import PolicyError
from gateaudit.core.sql import Row, list_of
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.binding import Binding, bind, refuse_unfit_log, unchecked_subjects
from gateaudit.replay.limiter import Decisions, Limiter
from gateaudit.replay.traffic import UNKNOWN, Batch, Traffic
from gateaudit.store.health import health_of
from gateaudit.store.schema import DRY_RUN
from gateaudit.store.snapshot import Snapshot

_NOTABLE_COLUMNS = {
    "id": "BIGINT",
    "time_us": "BIGINT",
    "limit_position": "INTEGER",
    "wait_us": "BIGINT",
}


@dataclass
class Agreement:
    """The replay beside the logged outcomes. A share alone would flatter one that never refuses."""

    compared: int = 0
    observed: int = 0
    missed: int = 0
    extra: int = 0

    @staticmethod
    def of(batch: Batch, limited: Flags) -> "Agreement":
        found = Agreement()
        found.add(batch, limited)
        return found

    def add(self, batch: Batch, limited: Flags) -> None:
        known, observed = batch.logged != UNKNOWN, batch.observed
        self.compared += int(known.sum())
        self.observed += int(observed.sum())
        self.missed += int((observed & ~limited).sum())
        self.extra += int((limited & ~observed & known).sum())

    @property
    def errors(self) -> int:
        return self.missed + self.extra

    @property
    def share(self) -> float | None:
        return 1 - self.errors / self.compared if self.compared else None


def prepare(snapshot: Snapshot, policy: Policy) -> tuple[Traffic, list[Binding]]:
    traffic = Traffic.for_limits(View(snapshot, policy), policy.active_limits)
    bindings = bind(traffic, policy)
    refuse_unfit_log(traffic, policy, bindings)
    return traffic, bindings


def _unchecked_requests(traffic: Traffic, bindings: list[Binding]) -> int:
    return int(traffic.counted[unchecked_subjects(traffic, bindings)].sum())


class Simulation:
    """Totals are counted during the replay. Breakdowns are queried when they are asked for."""

    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self.snapshot, self.policy = snapshot, policy
        self.view = View(snapshot, policy)
        self.traffic, self.bindings = prepare(snapshot, policy)
        self.requests = self.traffic.total
        self.unchecked = _unchecked_requests(self.traffic, self.bindings)
        """Requests that a limit may apply to, but whose caller, address or duration is unknown."""
        self.agreement = Agreement()
        self.notable = snapshot.database.empty_table("refused_or_delayed", _NOTABLE_COLUMNS)
        """A table of the refused and the delayed requests. `limit_position` is NULL for a delay."""
        self._tallies = np.zeros((3, len(self.traffic.requests)), np.int64)
        for batch, decisions in self._replay():
            self._record(batch, decisions)
        self.limited, self.delayed, _ = self._tallies.sum(axis=1).tolist()

    @cached_property
    def _unseen_dry_runs(self) -> list[int]:
        """Their refusals cannot agree with a log that does not mark them."""
        positions = [each.position for each in self.bindings if each.limit.dry_run]
        marked = f"FROM {self.view} WHERE {self.view['refused_by'].eq(DRY_RUN)} LIMIT 1"
        return positions if positions and not self.snapshot.database.arrow(marked) else []

    def _replay(self) -> Iterator[tuple[Batch, Decisions]]:
        limiter = Limiter.bound(self.bindings, self.traffic.requests)
        return ((batch, limiter.decide(batch)) for batch in self.traffic.batches())

    def _record(self, batch: Batch, decisions: Decisions) -> None:
        reported = self.traffic.reported[batch.subject]
        limited = decisions.limited & reported
        delayed = ~limited & (decisions.wait_us > 0) & reported
        self.agreement.add(batch, limited & ~np.isin(decisions.limit, self._unseen_dry_runs))
        for tally, rows in zip(self._tallies, (limited, delayed, batch.observed), strict=True):
            np.add.at(tally, batch.subject[rows], 1)
        if (rows := limited | delayed).any():
            limits = pa.array(decisions.limit[rows], mask=delayed[rows])
            columns = [batch.id[rows], batch.time_us[rows], limits, decisions.wait_us[rows]]
            self.notable.append(pa.table(columns, list(_NOTABLE_COLUMNS)))

    @property
    def limited_share(self) -> float:
        return self.limited / self.requests if self.requests else 0.0

    @cached_property
    def clients(self) -> pa.Table:
        """Callers, and the addresses of requests without one, in the order of `traffic.clients`."""
        table = self.traffic.clients[1]
        counts = (self.traffic.requests, *self._tallies)
        for name, values in zip(
            ("requests", "limited", "delayed", "observed_limited"), counts, strict=True
        ):
            table = table.append_column(name, pa.array(self.traffic.by_client(values)))
        return table

    @property
    def limited_clients(self) -> int:
        return int(np.count_nonzero(self.clients["limited"].to_numpy()))

    def by_limit(self) -> list[Row]:
        counts = self.snapshot.database.rows(
            f"SELECT limit_position, count(*) AS limited FROM {self.notable} GROUP BY ALL"
        )
        limited = {each["limit_position"]: each["limited"] for each in counts}
        return [
            {
                "limit": each.limit.name,
                "settings": each.limit.describe(),
                "requests": int(self.traffic.counted[each.applies].sum()),
                "limited": limited.get(each.position, 0),
            }
            for each in self.bindings
        ]

    def by_route(self, most: int = 100) -> list[Row]:
        """The routes with refusals or delays, the worst first."""
        if not self.limited + self.delayed:
            return []
        return self.snapshot.database.rows(
            f"""
            SELECT route, count(*) AS requests, count(limit_position) AS limited,
                count(wait_us) - count(limit_position) AS delayed
            FROM {self.view} LEFT JOIN {self.notable} USING (id) GROUP BY route
            HAVING count(wait_us) > 0 ORDER BY limited DESC, delayed DESC, route LIMIT {most}
            """
        )

    def by_time(self, buckets: int = 60) -> list[Row]:
        """The spans of time with refusals or delays."""
        width = self.snapshot.extent.bucket_us(buckets)
        return self.snapshot.database.rows(
            f"""
            SELECT make_timestamptz(time_us // {width} * {width}) AS time,
                count(limit_position) AS limited, count(*) - count(limit_position) AS delayed
            FROM {self.notable} GROUP BY 1 ORDER BY 1
            """
        )

    def delays(self) -> Row:
        return self.snapshot.database.rows(
            "SELECT median(wait_us) / 1000 AS median_ms, max(wait_us) / 1000 AS max_ms "
            f"FROM {self.notable} WHERE limit_position IS NULL"
        )[0]

    def decisions(self) -> pa.RecordBatchReader:
        names = list_of(each.name for each in self.policy.active_limits)
        query = f"""
            SELECT file, line, status, limit_position IS NOT NULL AS limited,
                {names}[limit_position + 1] AS "limit"
            FROM {self.view} LEFT JOIN {self.notable} USING (id)
            ORDER BY id
        """
        return self.snapshot.database.stream(query)

    @property
    def problems(self) -> list[str]:
        """Why these figures prove nothing."""
        return replay_problems(self.snapshot, self.policy)


def simulate(snapshot: Snapshot, policy: Policy) -> Simulation:
    require_limits(policy)
    return Simulation(snapshot, policy)


def remembered_simulation(snapshot: Snapshot, policy: Policy) -> Simulation:
    """For today's policy, which one candidate after another is compared with."""
    key = ("simulation", policy.name, policy.model_dump_json(exclude={"rules"}))
    return snapshot.memo.get(key, lambda: Simulation(snapshot, policy))


def busiest_limit(snapshot: Snapshot, policy: Policy) -> str | None:
    """The limit that applies to the most requests."""
    traffic = Traffic.for_limits(View(snapshot, policy), policy.active_limits)
    requests = traffic.counted
    busiest = max(
        bind(traffic, policy), key=lambda each: requests[each.applies].sum(), default=None
    )
    return busiest.limit.name if busiest else None


def require_limits(policy: Policy) -> None:
    if not policy.active_limits:
        hint = (
            ", as the notes above explain"
            if policy.notes
            else ""
            if policy.gateway
            else ": give --policy"
        )
        raise PolicyError(f"the policy {policy.name} has no limits to replay{hint}")


def replay_problems(snapshot: Snapshot, policy: Policy) -> list[str]:
    traffic, bindings = prepare(snapshot, policy)
    unchecked = _unchecked_requests(traffic, bindings)
    # What the limiters remember from before the range must be whole, too.
    problems = [*health_of(snapshot).problems, *health_of(traffic.view.snapshot).damage]
    problems = list(dict.fromkeys(problems))
    if unchecked <= (1 - policy.audit.min_coverage) * traffic.total:
        return problems
    problem = f"{unchecked:,} of {traffic.total:,} requests could not be replayed"
    return [*problems, f"{problem}: their caller, address or duration is not logged"]
