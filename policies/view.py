"""The stored requests as a policy sees them, with its names for callers, tiers and routes."""

import ipaddress
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from gateaudit.ingest.parse.headers import ALL_LOGGED, Side
from gateaudit.ingest.sql import Steps, case, literal
from gateaudit.ingest.store.schema import STORED_COLUMNS
from gateaudit.ingest.store.snapshot import Snapshot
from gateaudit.policies.match import path_sql

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


NO_NAME = "(unknown)"
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[\w.]+""")
# A policy can fill these in where the log leaves them empty.
_NAMED = ("tier", "caller", "route")


class View:
    """`name` is a SQL view. Beyond the stored columns it has:

    - `caller_id`: the caller as logged, which is what gateways count by; `caller` is for display;
    - `client`: `caller_id`, or a guest's address; NULL when the caller is unknown;
    - `name`: what people call the client: `caller`, or else its address;
    - `end_us`: when the request was answered.
    """

    def __init__(self, snapshot: Snapshot, policy: "Policy", condition: str = "true") -> None:
        self.snapshot, self.policy = snapshot, policy
        self._shared: set[str] = set()
        names = tuple((k, c.name, c.tier) for k, c in policy.callers.items() if c.name or c.tier)
        key = ("view", names, tuple(policy.routes.items()), condition)
        self.name = snapshot.derived(key, lambda: self._create(names, condition))

    def _create(self, names: Sequence[tuple[str, str | None, str | None]], condition: str) -> str:
        routes = [
            (path_sql(pattern), literal(name))
            for name, patterns in self.policy.routes.items()
            for pattern in patterns
        ]
        replaced, joins = [f"{case(routes, 'route')} AS route"], ""
        if names:
            table = self.snapshot.new_name()
            columns = [pa.array(each, pa.string()) for each in zip(*names, strict=True)]
            self.snapshot.store_table(table, pa.table(columns, ["key", "name", "tier"]))
            joins = (
                f"LEFT JOIN {table} a ON a.key = t.caller LEFT JOIN {table} b ON b.key = t.token"
            )
            replaced += [
                "coalesce(a.name, b.name, t.caller) AS caller",
                "coalesce(a.tier, b.tier, t.tier) AS tier",
            ]
        name = self.snapshot.new_name()
        self.snapshot.execute(
            f"""
            CREATE VIEW {name} AS FROM (SELECT *, coalesce(caller, client_ip,
                {literal(NO_NAME)}) AS name FROM (
                SELECT t.* REPLACE ({", ".join(replaced)}), t.caller AS caller_id,
                    CASE WHEN caller_kind = 'guest' THEN client_ip ELSE t.caller END AS client,
                    time_us + coalesce((duration_ms * 1000)::BIGINT, 0) AS end_us
                FROM traffic t {joins}
            )) WHERE {condition}
            """
        )
        return name

    def of_caller(self, name: str) -> "View":
        return View(self.snapshot, self.policy, f"name = {literal(name)}") if name else self

    def remembered(self, sql: str) -> pa.Table:
        """A small result, which is kept for as long as the snapshot."""
        return self.snapshot.derived(sql, lambda: self.snapshot.table(sql))

    @property
    def refused(self) -> str:
        """SQL: whether a limit refused the request, be it one of the policy's or not."""
        return f"status IN ({', '.join(map(str, sorted({429, *self.policy.refusal_statuses})))})"

    def shared(self, condition: str) -> str:
        """Marks a condition that many rules ask, so that `simplified` evaluates it once."""
        if len(condition) > len("(NULL::BOOLEAN)"):
            self._shared.add(condition)
        return condition

    def simplified(self, sql: str, steps: Steps, whole: str = "") -> str:
        """The same expression, cheaper. DuckDB does not see that a column is always NULL."""

        def constant(word: re.Match[str]) -> str:
            absent = word[0] in STORED_COLUMNS and word[0] not in self.snapshot.columns
            return (
                f"(NULL::{STORED_COLUMNS[word[0]]})"
                if absent and word[0] not in _NAMED
                else word[0]
            )

        # A subquery may have columns of its own under the same names.
        if re.search(r"(?i)\b(select|lambda)\b|\(\s*from\b", sql):
            return sql
        for condition in sorted(self._shared, key=len, reverse=True):
            if condition in sql and condition != whole:
                sql = sql.replace(
                    condition, steps.let(self.simplified(condition, steps, condition))
                )
        return _WORD.sub(constant, sql)

    def where_logged(self, column: str, condition: str) -> str:
        """False for the odd request that lacks the column, but unknown if the log never has it."""
        return (
            f"coalesce({condition}, false)" if column in self.snapshot.columns else "NULL::BOOLEAN"
        )

    def logged(self, side: str, header: str) -> str:
        """SQL: whether the log would show this header if it was sent."""
        if header.lower() == "authorization":
            return "auth_scheme IS NOT NULL"
        column = f"{side}_headers_logged"
        if column not in self.snapshot.columns:
            return "false"
        return self.shared(
            f"coalesce({column} = {literal(ALL_LOGGED)} OR {_lists(column, header)}, false)"
        )

    def sent(self, side: Side, header: str) -> str:
        """SQL: whether the header was sent. NULL if the log would not show it."""
        if f"{side}_headers_logged" not in self.snapshot.columns:
            return "NULL::BOOLEAN"
        shown = self.shared(_lists(f"{side}_header_names", header))
        return self.shared(case([(shown, "true"), (self.logged(side, header), "false")]))

    def address_in(self, networks: tuple[str, ...]) -> str:
        def members() -> str:
            ranges = list(map(ipaddress.ip_network, networks))
            found = self.snapshot.table("SELECT DISTINCT client_ip FROM traffic")[0].to_pylist()
            inside = [each for each in found if _is_inside(each, ranges)]
            name = self.snapshot.new_name()
            self.snapshot.store_table(name, pa.table({"ip": pa.array(inside, pa.string())}))
            return name

        table = self.snapshot.derived(("addresses", networks), members)
        return case([("client_ip IS NOT NULL", f"client_ip IN (FROM {table})")])

    def key_refused(self) -> str:
        """SQL: whether the key was not accepted. Only a 401 shows that, or a 429 that follows one.

        This is the one use that the replay has for a status, and it is not the limiter's verdict.
        """
        hidden = """
            WITH answers AS (
                SELECT id, caller, time_us, status FROM traffic
                WHERE caller IN (SELECT caller FROM traffic WHERE status = 401)
            )
            SELECT a.id FROM (FROM answers WHERE status = 429) a
            ASOF JOIN (FROM answers WHERE status <> 429) b
                ON a.caller = b.caller AND a.time_us >= b.time_us
            WHERE b.status = 401
        """
        table = self.snapshot.derived("refused keys", lambda: self.snapshot.materialize(hidden))
        return f"(status IS NOT DISTINCT FROM 401 OR id IN (FROM {table}))"


def _lists(column: str, header: str) -> str:
    return f"contains({column}, {literal(',' + header.lower().replace('_', '-') + ',')})"


def _is_inside(
    text: str | None, ranges: list[ipaddress.IPv4Network | ipaddress.IPv6Network]
) -> bool:
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return False
    return any(address in each for each in ranges)
