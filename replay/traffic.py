"""Requests in order of arrival, as arrays.

Requests that every limit treats alike share a *subject*. Matching and keys are worked out once for
each subject, so changing a rate or an algorithm needs no new query and no new sort.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers, columns_of, flags
from gateaudit.core.dictionaries import Codes
from gateaudit.core.distinct import distinct_rows
from gateaudit.core.sql import (
    TRUE,
    Sql,
    Table,
    Value,
    call,
    case,
    literal,
    select,
    sql,
    when,
)
from gateaudit.policies.limits import Cost, Limit
from gateaudit.policies.match import Match
from gateaudit.policies.matching import matching
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.keys import Key, key_attributes
from gateaudit.store.dependencies import digest
from gateaudit.store.schema import DRY_RUN, LIMITER

BATCH_ROWS = 1 << 17
UNKNOWN, SERVED, REFUSED, WOULD_REFUSE, UNSERVED = range(5)
"""What the log says of a request. The last two are a dry run's refusal, and a request that passed
the limiter but perhaps not the backend."""
_CLIENT_LEFT = 499
_MOST_COST = 10**9


@dataclass(frozen=True)
class Batch:
    id: Integers
    time_us: Integers
    subject: NDArray[np.int32]
    duration_us: Integers
    logged: NDArray[np.int8]

    @property
    def observed(self) -> Flags:
        """Whether the real limiter decided against the request."""
        return np.asarray((self.logged == REFUSED) | (self.logged == WOULD_REFUSE))

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch(*(getattr(self, each.name)[rows] for each in fields(self)))

    @staticmethod
    def empty() -> "Batch":
        none = np.empty(0, np.int64)
        return Batch(none, none, none.astype(np.int32), none, none.astype(np.int8))

    @staticmethod
    def concat(batches: Iterable["Batch"]) -> "Batch":
        columns = zip(
            *([getattr(b, each.name) for each in fields(b)] for b in batches), strict=True
        )
        return Batch(*map(np.concatenate, columns))


def _attributes(view: View, limits: Sequence[Limit]) -> dict[str, Sql]:
    """What tells subjects apart. A limit's match and cost are named by their settings."""
    found = key_attributes(view, limits)
    if any(algorithm_of(each).family == "parallel" for each in limits):
        found["timed"] = view["duration_ms"].is_not_null()
    matches = [e for limit in limits for e in (limit.match, limit.refusable) if e is not None]
    stated = {
        _name_of(e): (matching(view, e) & ~view.is_malformed).cast("BOOLEAN") for e in matches
    }
    stated |= {
        _counted_by(each): matching(view, each.match).cast("BOOLEAN")
        for each in limits
        if each.counts_malformed
    }
    stated |= {_name_of(each.cost): _cost(view, each) for each in limits if each.cost}
    return found | dict(sorted(stated.items()))


def _name_of(setting: Match | tuple[Cost, ...]) -> str:
    return repr(setting)


def _counted_by(limit: Limit) -> str:
    return _name_of(limit.match) + " or malformed" * limit.counts_malformed


def _cost(view: View, limit: Limit) -> Sql:
    """NULL if it is in a field that the log does not have."""

    def amount(cost: Cost) -> Value:
        if cost.probe is None:
            return cost.cost
        logged = view.snapshot.probe(cost.probe)
        whole = call("ceil", when(logged.between(0, _MOST_COST), logged))
        return whole.or_else(when(view.surely_lacks(cost.probe), cost.cost))

    return case(((matching(view, e.match), amount(e)) for e in limit.cost), 1).cast("BIGINT")


def _logged(view: View) -> Sql:
    status, by = view["status"], view["refused_by"]
    is_unserved = status.is_in([_CLIENT_LEFT, *view.policy.refusal_statuses])
    branches = [
        (view.refused, REFUSED),
        (by.eq(DRY_RUN), WOULD_REFUSE),
        (status.is_null() | by.eq(LIMITER) | view.is_denied_anyway, UNKNOWN),
        (is_unserved, UNSERVED),
    ]
    return case(branches, SERVED)


def with_past(view: View) -> View:
    """A range or a caller narrows what is reported, never what a limiter remembers."""
    limits = view.policy.active_limits
    memories = [None if each.penalty else algorithm_of(each).memory_us(each) for each in limits]
    overridden = any(each.rate or each.limits for each in view.policy.callers.values())
    known = [each for each in memories if each is not None]
    longest = max(known, default=0) if len(known) == len(memories) and not overridden else None
    wider = view.snapshot.with_past(longest) if limits else view.snapshot
    return view if wider is view.snapshot else View(wider, view.policy)


class Traffic:
    def __init__(
        self,
        view: View,
        attributes: dict[str, Sql],
        order_us: Sql,
        *,
        keep: bool,
        is_reported: Sql = TRUE,
    ) -> None:
        """`keep` stores the sorted rows, for traffic that is replayed more than once.

        Requests that are not `is_reported` are replayed, but left out of every figure.
        """
        attributes = attributes | {"reported": is_reported}
        self.view, database = view, view.database
        columns = {f"a{position}": each for position, each in enumerate(attributes.values())}
        names = ", ".join(columns)
        of_request = {
            "id": view["id"],
            "time_us": order_us,
            "duration_us": view["end_us"] - view["time_us"],
            "logged": when(is_reported, _logged(view), UNKNOWN).cast("TINYINT"),
        }
        counts = view.rolled_up_from(
            columns, f"{names}, count(*) AS requests", adding={"requests": "sum"}
        )
        subjects = database.table_of(
            "subjects",
            f"""
            SELECT (row_number() OVER (ORDER BY signature) - 1)::INTEGER AS subject, *
            FROM (
                SELECT {names}, sum(requests)::BIGINT AS requests, hash({names}) AS signature
                FROM {counts}
                GROUP BY {names}
            )
            """,
        )
        table = database.arrow(
            f"SELECT {names}, requests, signature FROM {subjects} ORDER BY subject"
        )
        self.subjects = columns_of(table.rename_columns([*attributes, "requests", "signature"]))
        self._signature = sql(f"hash({', '.join(['{}'] * len(columns))})", *columns.values())
        self.requests: Integers = self.subjects["requests"].to_numpy()
        self.reported = self.flags("reported")
        self.counted: Integers = self.requests * self.reported
        """Each subject's requests within the range."""
        self._columns, self._subjects = (of_request, columns), subjects
        self.numbered = database.view_of(
            "numbered_requests", self._numbered_sql(TRUE), view, subjects, attributes
        )
        """The columns of a Batch, in no order."""
        self._keeps = keep
        self._peaks: dict[int, Integers] = {}
        self._keys: dict[object, tuple[Key, Codes]] = {}

    @cached_property
    def _sorted(self) -> Table:
        create = self.view.database.table_of if self._keeps else self.view.database.view_of
        return create("arrivals", f"FROM {self.numbered} ORDER BY time_us, id")

    def rows_sql(self, where: Sql = TRUE) -> str:
        """All that the replay reads of each request."""
        of_request, attributes = self._columns
        return select(of_request | attributes, f"(FROM {self.view} WHERE {where})")

    def _numbered_sql(self, where: Sql) -> str:
        return f"""
            SELECT id, time_us, subject, duration_us, logged
            FROM ({self.rows_sql(where)}) JOIN (SELECT subject, signature FROM {self._subjects})
                ON signature = hash({", ".join(self._columns[1])})
        """

    @staticmethod
    def for_limits(
        view: View,
        limits: Sequence[Limit],
        extra: Mapping[str, Sql] | None = None,
        *,
        past: bool = True,
    ) -> "Traffic":
        """Sorted once, and shared by every policy whose limits differ only in their numbers."""
        wide = with_past(view) if past else view
        own = view.snapshot.holds_in(wide.snapshot)
        attributes = _attributes(wide, limits) | dict(extra or {})
        key = ("traffic", wide.table, tuple(attributes), str(attributes["ip"]), str(_logged(wide)))
        return view.snapshot.memo.get(
            key, lambda: Traffic(wide, attributes, wide["time_us"], keep=True, is_reported=own)
        )

    @staticmethod
    def for_one_pass(view: View, limits: Sequence[Limit], order_us: Sql, **extra: Sql) -> "Traffic":
        return Traffic(view, _attributes(view, limits) | extra, order_us, keep=False)

    @property
    def total(self) -> int:
        return int(self.counted.sum())

    def whole(self, subjects: Flags | None = None) -> Batch:
        """For work that holds all requests in memory, or all of these subjects."""
        own = (e if subjects is None else e[subjects[e.subject]] for e in self.batches())
        return Batch.concat([Batch.empty(), *own])

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[Batch]:
        return self._batches(f"FROM {self._sorted}", rows)

    def batches_where(self, condition: Sql) -> Iterator[Batch]:
        """The condition is on the view's columns."""
        return self._batches(f"{self._numbered_sql(condition)} ORDER BY time_us, id", BATCH_ROWS)

    def _batches(self, query: str, rows: int) -> Iterator[Batch]:
        for batch in self.view.database.stream(query, rows):
            yield Batch(*(each.to_numpy() for each in batch.columns))

    def peaks(self, period_us: int) -> Integers:
        """Each subject's most requests in one period of the clock."""
        if period_us not in self._peaks:
            self._peaks[period_us] = self.view.database.arrow(
                f"""
                SELECT max(requests) AS peak
                FROM (
                    SELECT subject, count(*) AS requests
                    FROM {self._sorted}
                    GROUP BY subject, time_us // {period_us}
                )
                GROUP BY subject
                ORDER BY subject
                """
            )["peak"].to_numpy()
        return self._peaks[period_us]

    def is_among(self, subjects: Flags, *meaning: object) -> Sql:
        """Whether a request of the view is one of these subjects'. `meaning` is what chose them."""
        if subjects.all() or not subjects.any():
            return literal(bool(subjects.any()))
        signatures = pa.table({"signature": self.subjects["signature"].filter(subjects)})
        table = self.view.database.table_of("chosen_subjects", signatures).standing_for(
            digest(*meaning)
        )
        return table.holds(self._signature.shared()).shared()

    def flags(self, name: str) -> Flags:
        return flags(self.subjects[name].cast(pa.bool_()))

    def lacks(self, name: str) -> Flags:
        return flags(self.subjects[name].is_null())

    def matches(self, limit: Limit) -> tuple[Flags, Flags]:
        """The subjects that match, and those of which the log cannot tell."""
        return self.flags(_counted_by(limit)), self.lacks(_counted_by(limit))

    def spared(self, limit: Limit) -> tuple[Flags, Flags]:
        """The subjects that it only counts, and those of which the log cannot tell."""
        name = _name_of(limit.refusable or Match())
        return ~self.flags(name) & ~self.lacks(name), self.lacks(name)

    def costs(self, limit: Limit) -> tuple[Integers, Flags]:
        """Each subject's, and the subjects of which the log cannot tell."""
        if not limit.cost:
            return np.ones(len(self.requests), np.int64), np.zeros(len(self.requests), bool)
        name = _name_of(limit.cost)
        return np.asarray(self.subjects[name].fill_null(1).to_numpy()), self.lacks(name)

    def key(self, limit: Limit) -> tuple[Key, Codes]:
        """The limit's key, and a number for each subject's value of it."""
        shares = algorithm_of(limit).guests_share_a_key
        name = limit.key, limit.without_key, limit.ipv4_prefix, limit.ipv6_prefix, shares
        if name not in self._keys:
            key, nothing = Key(self.subjects, limit), np.zeros(len(self.requests), np.int32)
            self._keys[name] = key, distinct_rows(key.columns)[0] if key.columns else nothing
        return self._keys[name]

    def with_addresses(self, attribute: str) -> "Traffic":
        """As if the gateway took another of each request's addresses for the client's."""
        other = copy.copy(self)
        addresses = pc.coalesce(self.subjects[attribute], self.subjects["ip"])
        other.subjects, other._keys = self.subjects | {"ip": addresses}, {}
        return other

    @cached_property
    def clients(self) -> tuple[Codes, pa.Table]:
        """Each subject's client, and a table of them: callers, and the addresses of the rest."""
        subjects = self.subjects
        address = pc.if_else(subjects["caller_id"].is_null(), subjects["ip"], None)
        columns = {name: subjects[name] for name in ("caller", "caller_id", "caller_kind")}
        codes, examples = distinct_rows([columns["caller_id"], columns["caller_kind"], address])
        return codes, pa.table(columns | {"client_ip": address}).take(examples)

    def by_client(self, per_subject: NDArray[Any]) -> Integers:
        codes, table = self.clients
        return np.bincount(codes, per_subject * self.reported, len(table)).astype(np.int64)
