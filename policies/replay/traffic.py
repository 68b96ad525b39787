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

from gateaudit.ingest.distinct import Codes, columns_of, distinct_rows
from gateaudit.ingest.framing.records import flags
from gateaudit.ingest.sql import case
from gateaudit.policies.limits import Limit
from gateaudit.policies.view import View

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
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


def _attributes(view: View, limits: Sequence[Limit]) -> dict[str, str]:
    keys = {key for limit in limits for key in limit.key}
    found = {name: name for name in ("caller", "caller_id", "caller_kind", "token")}
    # Those without a caller are told apart by address, so that they can be counted as affected.
    found["ip"] = "client_ip" if "ip" in keys else "CASE WHEN caller_id IS NULL THEN client_ip END"
    if "route" in keys:
        found["route"] = "route"
    if any(each.algorithm == "concurrency" for each in limits):
        found["timed"] = "duration_ms IS NOT NULL"
    conditions = {each.match.sql(view) for each in limits} - {"(true)"}
    conditions |= {_cost_sql(view, each) for each in limits if each.cost}
    return found | {sql: sql for sql in sorted(conditions)}


def _cost_sql(view: View, limit: Limit) -> str:
    return case(((each.match.sql(view), str(each.cost)) for each in limit.cost), "1") + "::BIGINT"


class Traffic:
    def __init__(
        self, view: View, attributes: dict[str, str], order_us: str = "time_us", *, keep: bool
    ) -> None:
        """`keep` stores the sorted rows, for traffic that is replayed more than once."""
        self.view, snapshot = view, view.snapshot
        columns = ", ".join(f"{sql} AS a{i}" for i, sql in enumerate(attributes.values()))
        names = ", ".join(f"a{i}" for i in range(len(attributes)))
        rows = (
            f"(SELECT id, {order_us} AS time_us, end_us - time_us AS duration_us, "
            f"status, {columns} "
            f"FROM {view.name})"
        )
        self._table = snapshot.materialize(
            f"SELECT (row_number() OVER (ORDER BY signature) - 1)::INTEGER AS subject, * FROM ("
            f"SELECT {names}, count(*) AS requests, hash({names}) AS signature FROM {rows} "
            f"GROUP BY {names})",
            self,
        )
        table = snapshot.table(f"SELECT {names}, requests FROM {self._table} ORDER BY subject")
        self.subjects = columns_of(table.rename_columns([*attributes, "requests"]))
        self.requests: Integers = self.subjects["requests"].to_numpy()
        self.numbered = (
            f"(SELECT id, time_us, subject, duration_us, coalesce(status, {NO_STATUS})::SMALLINT "
            f"AS status FROM {rows} JOIN (SELECT subject, signature FROM {self._table}) "
            f"ON signature = hash({names}))"
        )
        """A subquery with the columns of a Batch, in no order."""
        self._sorted = f"FROM {self.numbered} ORDER BY time_us, id"
        if keep:
            self._sorted = f"FROM {snapshot.materialize(self._sorted, self)}"
        self._peaks: dict[int, Integers] = {}
        self._keys: dict[tuple[str, ...], Codes] = {}

    @staticmethod
    def for_limits(view: View, limits: Sequence[Limit], **extra: str) -> "Traffic":
        """Sorted once, and shared by every policy whose limits differ only in their numbers."""
        attributes = _attributes(view, limits) | extra
        key = ("traffic", view.name, tuple(attributes.items()))
        return view.snapshot.derived(key, lambda: Traffic(view, attributes, keep=True))

    @staticmethod
    def for_one_pass(view: View, limits: Sequence[Limit], order_us: str, **extra: str) -> "Traffic":
        return Traffic(view, _attributes(view, limits) | extra, order_us, keep=False)

    @property
    def total(self) -> int:
        return int(self.requests.sum())

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[Batch]:
        for batch in self.view.snapshot.batches(self._sorted, rows):
            yield Batch(*(column.to_numpy() for column in batch.columns))

    def peaks(self, period_us: int) -> Integers:
        """Each subject's most requests in one period of the clock."""
        if period_us not in self._peaks:
            self._peaks[period_us] = self.view.snapshot.table(
                f"SELECT max(n) AS peak FROM (SELECT subject, count(*) AS n FROM ({self._sorted}) "
                f"GROUP BY subject, time_us // {period_us}) GROUP BY subject ORDER BY subject"
            )["peak"].to_numpy()
        return self._peaks[period_us]

    def flags(self, name: str) -> Flags:
        return flags(self.subjects[name].cast(pa.bool_()))

    def lacks(self, name: str) -> Flags:
        return flags(self.subjects[name].is_null())

    def matches(self, limit: Limit) -> tuple[Flags, Flags]:
        """The subjects that match, and those of which the log cannot tell."""
        condition = limit.match.sql(self.view)
        if condition == "(true)":
            return np.ones(len(self.requests), bool), np.zeros(len(self.requests), bool)
        return self.flags(condition), self.lacks(condition)

    def costs(self, limit: Limit) -> Integers:
        if not limit.cost:
            return np.ones(len(self.requests), np.int64)
        return np.asarray(self.subjects[_cost_sql(self.view, limit)].to_numpy())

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
