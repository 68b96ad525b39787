"""Requests in order of arrival, as arrays.

Requests that every limit treats alike share a *subject*. Matching and keys are worked out once for
each subject, so changing a rate or an algorithm needs no new query and no new sort.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers, columns_of, flags
from gateaudit.core.distinct import Codes, distinct_rows
from gateaudit.core.sql import TRUE, Sql, case, column, literal, select, sql, when
from gateaudit.policies.limits import Cost, Limit
from gateaudit.policies.match import Match
from gateaudit.policies.matching import matching
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of

BATCH_ROWS = 1 << 17
NO_STATUS = 0


@dataclass(frozen=True)
class Batch:
    id: Integers
    time_us: Integers
    subject: NDArray[np.int32]
    duration_us: Integers
    status: NDArray[np.int16]

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch(*(getattr(self, each.name)[rows] for each in fields(self)))

    @staticmethod
    def concat(batches: Iterable["Batch"]) -> "Batch":
        columns = zip(
            *([getattr(b, each.name) for each in fields(b)] for b in batches), strict=True
        )
        return Batch(*map(np.concatenate, columns))


def _attributes(view: View, limits: Sequence[Limit]) -> dict[str, Sql]:
    """What tells subjects apart. A limit's match and cost are named by their settings."""
    keys = {key for limit in limits for key in limit.key}
    found = {name: column(name) for name in ("caller", "caller_id", "caller_kind", "token")}
    # Those without a caller are told apart by address, so that they can be counted as affected.
    found["ip"] = when(TRUE if "ip" in keys else view["caller_id"].is_null(), column("client_ip"))
    if "route" in keys:
        found["route"] = view["route"]
    if any(algorithm_of(each).family == "parallel" for each in limits):
        found["timed"] = view["duration_ms"].is_not_null()
    stated = {_name_of(each.match): matching(view, each.match).cast("BOOLEAN") for each in limits}
    stated |= {_name_of(each.cost): _cost(view, each) for each in limits if each.cost}
    return found | dict(sorted(stated.items()))


def _name_of(setting: Match | tuple[Cost, ...]) -> str:
    return repr(setting)


def _cost(view: View, limit: Limit) -> Sql:
    return case(((matching(view, each.match), each.cost) for each in limit.cost), 1).cast("BIGINT")


class Traffic:
    def __init__(
        self, view: View, attributes: dict[str, Sql], order_us: Sql, *, keep: bool
    ) -> None:
        """`keep` stores the sorted rows, for traffic that is replayed more than once."""
        self.view, database = view, view.database
        columns = {f"a{position}": each for position, each in enumerate(attributes.values())}
        names = ", ".join(columns)
        of_request = {
            "id": view["id"],
            "time_us": order_us,
            "duration_us": view["end_us"] - view["time_us"],
            "status": view["status"].or_else(NO_STATUS).cast("SMALLINT"),
        }
        rows = select(of_request | columns, view)
        subjects = database.table_of(
            "subjects",
            f"""
            SELECT (row_number() OVER (ORDER BY signature) - 1)::INTEGER AS subject, *
            FROM (
                SELECT {names}, count(*) AS requests, hash({names}) AS signature
                FROM ({rows})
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
        self.numbered = database.view_of(
            "numbered_requests",
            f"""
            SELECT id, time_us, subject, duration_us, status
            FROM ({rows})
            JOIN (SELECT subject, signature FROM {subjects}) ON signature = hash({names})
            """,
            view,
            subjects,
            attributes,
        )
        """The columns of a Batch, in no order."""
        in_order = f"FROM {self.numbered} ORDER BY time_us, id"
        self._sorted = (database.table_of if keep else database.view_of)("arrivals", in_order)
        self._peaks: dict[int, Integers] = {}
        self._keys: dict[tuple[str, ...], Codes] = {}

    @staticmethod
    def for_limits(view: View, limits: Sequence[Limit]) -> "Traffic":
        """Sorted once, and shared by every policy whose limits differ only in their numbers."""
        attributes = _attributes(view, limits)
        key = ("traffic", view.table, tuple(attributes))
        return view.snapshot.memo.get(
            key, lambda: Traffic(view, attributes, view["time_us"], keep=True)
        )

    @staticmethod
    def for_one_pass(view: View, limits: Sequence[Limit], order_us: Sql, **extra: Sql) -> "Traffic":
        return Traffic(view, _attributes(view, limits) | extra, order_us, keep=False)

    @property
    def total(self) -> int:
        return int(self.requests.sum())

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[Batch]:
        for batch in self.view.database.stream(f"FROM {self._sorted}", rows):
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

    def is_among(self, subjects: Flags) -> Sql:
        """Whether a request of the view is one of these subjects'."""
        if subjects.all() or not subjects.any():
            return literal(bool(subjects.any()))
        signatures = pa.table({"signature": self.subjects["signature"].filter(subjects)})
        table = self.view.database.table_of("chosen_subjects", signatures)
        return table.holds(self._signature.shared()).shared()

    def flags(self, name: str) -> Flags:
        return flags(self.subjects[name].cast(pa.bool_()))

    def lacks(self, name: str) -> Flags:
        return flags(self.subjects[name].is_null())

    def matches(self, limit: Limit) -> tuple[Flags, Flags]:
        """The subjects that match, and those of which the log cannot tell."""
        return self.flags(_name_of(limit.match)), self.lacks(_name_of(limit.match))

    def costs(self, limit: Limit) -> Integers:
        if not limit.cost:
            return np.ones(len(self.requests), np.int64)
        return np.asarray(self.subjects[_name_of(limit.cost)].to_numpy())

    def keys(self, names: tuple[str, ...]) -> Codes:
        """A number for each subject's value of a limit's key."""
        if names not in self._keys:
            columns = [
                self.subjects["caller_id" if n == "caller" else n] for n in names if n != "global"
            ]
            nothing = np.zeros(len(self.requests), np.int32)
            self._keys[names] = distinct_rows(columns)[0] if columns else nothing
        return self._keys[names]

    @cached_property
    def is_guest(self) -> Flags:
        return flags(pc.equal(self.subjects["caller_kind"], "guest"))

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
        return np.bincount(codes, per_subject, len(table)).astype(np.int64)
